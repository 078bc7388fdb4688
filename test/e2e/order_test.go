package e2e

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestAHeldValueLeavesAfterTheSpoolOfTheLastProcess(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, `{"pattern": "slow", "max_hz": 0.5}`)
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	device.Send("slow", "old")
	device.Send("slow", "new")
	s.AwaitRow("slow", "has both", func(row rig.Row) bool { return row.Counters.Queued == 2 })
	equal(t, "the exit code", s.Stop(), 0)
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Start()
	s.Settled("slow", 2)
	equal(t, "the samples", samples.Lines(2), []string{"slow old", "slow new"})
}

func TestATopicKeepsItsOrderAcrossQoSLevels(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "#")
	samples, device := listen(s), s.Device()
	const pairs = 300
	for n := range pairs { // on a new topic each, in both orders
		for i := range 2 {
			device.Post(bridge.Publication{Topic: fmt.Sprint("t", n), Payload: []byte(strconv.Itoa(i)), QoS: byte((n + i) % 2)})
		}
	}
	samples.Await(2 * pairs)
	for n := range pairs {
		numbered(t, samples, fmt.Sprint("t", n), 2)
	}
}

func TestQoS0IsKeptBehindAQueuedMessageOrWhenRetained(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: `replay_delay = "2s"`}, "#")
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	device.Send("will", "Offline")
	device.Post(bridge.Publication{Topic: "mode", Payload: []byte("retained"), Retain: true})
	awaitSpool(t, s.Sluice, 2)
	s.AwaitHealth(report.Mesh, "stopped answering")
	s.MeshLink.Cut()
	s.AwaitHealth(report.Mesh, "no Zenoh router answers")
	s.MeshLink.Restore()
	s.AwaitHealth(report.Mesh, "") // best effort flows now, while confirmed delivery waits for subscribers
	device.Post(bridge.Publication{Topic: "will", Payload: []byte("Online")})
	equal(t, "the samples", samples.Lines(3), []string{"will Offline", "mode retained", "will Online"})
}

func TestAnEntryKeepsItsBacklogWhenAnEarlierOneIsRemoved(t *testing.T) {
	t.Parallel()
	entry := func(name string) string {
		return fmt.Sprintf("[[bridges.entries]]\nremote = {topic = '%s/#', qos = 1}\n", name)
	}
	s := rig.StartStack(t, options{Top: quickReplay, Bridge: entry("a") + entry("b")})
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	device.Count("b/n", 1, 0, 20)
	awaitSpool(t, s.Sluice, 20)
	s.Stop()
	device.Count("b/n", 1, 20, 40)
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Configure("%s", s.Configuration(options{Top: quickReplay, Bridge: entry("b") + entry("c")}))
	s.Start()
	device.Count("c/n", 1, 0, 5)
	equal(t, "repeats", numbered(t, samples, "b/n", 40)+numbered(t, samples, "c/n", 5), 0)
	equal(t, "what the entry has forwarded", s.Settled("b/#", 40).Forwarded, 40)
}

func TestAPausedProcessWaitsForTheSubscribersOfItsRouter(t *testing.T) {
	t.Parallel()
	broker, address := rig.StartMosquitto(t), rig.FreeAddress(t)
	sluice := rig.NewSluice(t, "replay_delay = '3s'\nbridges = [{server = %q}]\nzenoh.listen = ['tcp/%s']", broker.Address, address)
	sluice.SetPolicies("n")
	sluice.Start()
	device := rig.NewDevice(t, broker.Address)
	sluice.Freeze()
	device.Count("n", 1, 0, 100)
	time.Sleep(6 * time.Second)
	sluice.Thaw()
	sluice.AwaitRow("n", "has the backlog", func(row rig.Row) bool { return row.Counters.Received == 100 })
	// It stands for a subscriber that lost its lease in the pause, and returns only now.
	samples := rig.Join(t, address).Collect("n", zenoh.Live)
	numbered(t, samples, "n", 100)
}
