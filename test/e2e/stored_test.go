package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/test/rig"
)

// The folder was left by a node that had these rows and no router: "n", "stop" at high
// priority, and "slow" under max_hz. It must open in every later release.
func TestAStateFolderOfFormat1Opens(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay})
	unpackFormat1(t, s)
	rig.Write(t, s.Folder, "policies.json", "so that the rows can only be the last good set")
	samples := listen(s)
	s.Start()
	equal(t, "the samples", slices.Sorted(slices.Values(samples.Lines(4))), []string{"n first", "n second", "slow held", "stop now"})
	for _, sample := range samples.All() {
		if sample.Payload == "second" {
			equal(t, "its properties", render.ReadAttachment([]byte(sample.Attachment)), [][2]string{{"mqtt.retain", "true"}, {"unit", "mm"}})
		}
	}
}

func TestADamagedRecordIsReportedAndKeptAndTheRestGoOn(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "n")
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	device.Send("n", strings.Repeat("doomed", 10))
	awaitSpool(t, s.Sluice, 1)
	device.Send("n", "sound")
	awaitSpool(t, s.Sluice, 2)
	s.Stop()
	path := filepath.Join(s.Folder, "sluice-state", "spool.db")
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte("doomed"), []byte("DOOMED")), 0o600))
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Start()
	equal(t, "the samples", samples.Lines(1), []string{"n sound"})
	s.AwaitHealth(report.Disk, "fails its checksum")
	awaitSpool(t, s.Sluice, 1)
}

// The broker's sessions are made here as the first release made them, under the ids that its folder records.
func TestTheSpoolAndTheBrokersBacklogOfFormat1AreDeliveredWhole(t *testing.T) {
	t.Parallel()
	const count = 500
	s := rig.NewStack(t, options{Top: quickReplay}, "n", `{"pattern": "stop", "priority": "high"}`, `{"pattern": "slow", "max_hz": 0.001}`)
	unpackFormat1(t, s)
	for clientID, filter := range map[string]bridge.Filter{
		"sluice-local:main:ingress:1:1000:1": {Text: "$share/sluice-local/n", QoS: 1, ID: bridge.SubscriptionID("n"), KeepFlag: true},
		"sluice-local:main:ingress:1:1002:2": {Text: "$share/sluice-local/stop", QoS: 1, ID: bridge.SubscriptionID("stop"), KeepFlag: true},
	} {
		conn, err := bridge.Connect(t.Context(), rig.Settings(t, s.Broker.Address), bridge.Session{ClientID: clientID, Expiry: time.Hour}, nil)
		rig.Must(t, err)
		_, err = conn.Subscribe(t.Context(), filter)
		rig.Must(t, err)
		conn.Close()
	}
	device, samples := s.Device(), listen(s)
	want := map[string][]string{"n": {"first", "second"}, "stop": {"now"}, "slow": {"held"}}
	for n := range count {
		for _, topic := range []string{"n", "stop"} {
			device.Send(topic, strconv.Itoa(n))
			want[topic] = append(want[topic], strconv.Itoa(n))
		}
	}
	s.Start()
	got := map[string][]string{}
	for _, sample := range samples.Await(2*count + 4) {
		got[sample.Key] = append(got[sample.Key], sample.Payload)
	}
	equal(t, "the payloads of each key", got, want)
}

func unpackFormat1(t *testing.T, s *rig.Stack) {
	t.Helper()
	rig.Must(t, exec.Command("tar", "-xzf", filepath.Join(rig.Root(), "testdata", "state-format-1.tar.gz"), "-C", s.Folder).Run())
}
