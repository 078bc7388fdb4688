package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/test/rig"
)

// The folder was left by a node that had these rows and no router: "n", "stop" at high
// priority, and "slow" under max_hz. It must open in every later release.
func TestAStateFolderOfFormat1Opens(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay})
	rig.Must(t, exec.Command("tar", "-xzf", filepath.Join(rig.Root(), "testdata", "state-format-1.tar.gz"), "-C", s.Folder).Run())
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
