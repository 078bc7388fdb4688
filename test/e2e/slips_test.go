package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func awaitQueued(s *rig.Stack, pattern string, count uint64) {
	s.AwaitRow(pattern, fmt.Sprintf("has %d queued", count), func(row rig.Row) bool { return row.Counters.Queued == count })
}

func TestALiveRowInErrorParksUntilItIsMended(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		meant := []string{"value", "pattern/#", `{"pattern": "bridge", "bridge": "main"}`, `{"pattern": "urgent", "priority": "high"}`, "well"}
		topics := []string{"value", "pattern/x", "bridge", "urgent"}
		s := rig.StartStack(t, o, meant...)
		samples, device := listen(s), s.Device()
		send := func(first, end int) {
			for _, topic := range append(topics, "well") {
				device.Count(topic, 1, first, end)
			}
		}
		s.Edit(`{"pattern": "value", "ros2": [{"type": "sensor_msgs/msg/BatterySate"}]}`, "pattern#",
			`{"pattern": "bridge", "bridge": "mian"}`, `{"pattern": "urgent", "priority": "hihg"}`, "well")
		send(0, 10)
		for pattern, parked := range map[string]string{"value": "value", "pattern#": "pattern/#", "bridge": "bridge", "urgent": "urgent"} {
			s.AwaitStatus(pattern, policy.Error, "messages of "+parked+" are parked")
			awaitQueued(s, pattern, 10)
		}
		s.Settled("well", 10)
		s.Stop()
		send(10, 20)
		s.Start()
		send(20, 30)
		awaitSpool(t, s.Sluice, 120)
		numbered(t, samples, "well", 30)
		equal(t, "the samples while the rows are in error", len(samples.All()), 30)
		contains(t, "explain", s.Run("explain", "value").Stdout, "parked")

		s.SetPolicies(meant...)
		send(30, 40)
		for _, topic := range topics {
			equal(t, "repeats on "+topic, numbered(t, samples, topic, 40), 0)
		}
	})
}

func TestTheSpoolOfABridgeThatIsRenamedParksAndSaysSo(t *testing.T) {
	t.Parallel()
	o := options{Top: quickReplay}
	s := rig.StartStack(t, o, "a")
	samples := listen(s)
	s.MeshLink.Silence()
	s.Device().Count("a", 1, 0, 10)
	awaitSpool(t, s.Sluice, 10)
	s.Stop()
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Configure("%s", s.Configuration(options{Top: quickReplay, Bridge: `name = "mian"`}))
	s.Start()
	rig.Until(t, "the status shows parked messages", func() bool { return s.Status().Spool.Parked > 0 })
	s.Stop()
	s.Configure("%s", s.Configuration(o))
	s.Start()
	equal(t, "repeats", numbered(t, samples, "a", 10), 0)
	equal(t, "the parked bytes", s.Status().Spool.Parked, 0)
}

func TestAHeldValueOutlastsAnError(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "slow", "max_hz": 0.001}`)
	samples, device := listen(s), s.Device()
	device.Send("slow", "first")
	device.Send("slow", "held")
	samples.Await(1)
	awaitQueued(s, "slow", 1)
	s.Edit(`{"pattern": "slow#", "max_hz": 0.001}`)
	s.Edit(`{"pattern": "slow", "max_hz": 100}`)
	equal(t, "the samples", samples.Lines(2), []string{"slow first", "slow held"})
}

func TestAnEntryInErrorParksUntilItIsMended(t *testing.T) {
	t.Parallel()
	o := options{Top: quickReplay, Bridge: "[[bridges.entries]]\nremote = {topic = 'a/#', qos = 1}\nlocal = {topic = 'renamed'}"}
	s := rig.StartStack(t, o)
	samples, device := listen(s), s.Device()
	s.SetPolicies(`{"pattern": "a/#", "action": "deny", "bridge": "mian"}`)
	s.AwaitStatus("a/#", policy.Error, "mian")
	device.Count("a/n", 1, 0, 10)
	awaitSpool(t, s.Sluice, 10)
	s.Stop()

	s.SetPolicies()
	broken := o
	broken.Zenoh, broken.Sections = "subscriber_acl = 'external'", "[acl]\nsubscribers = ['al']"
	s.Configure("%s", s.Configuration(broken))
	s.Start()
	s.AwaitStatus("a/#", policy.Error, "are parked")
	device.Count("a/n", 1, 10, 20)
	awaitSpool(t, s.Sluice, 20)
	s.Stop()
	equal(t, "the samples while it is in error", len(samples.All()), 0)

	s.Configure("%s", s.Configuration(o))
	s.Start()
	equal(t, "repeats", numbered(t, samples, "renamed", 20), 0)
}

func TestADenyThatCannotBeReadOpensNothing(t *testing.T) {
	t.Parallel()
	const deny, slip = `{"pattern": "+/+/audio", "action": "deny"}`, `{"pattern": "+/+audio", "action": "deny"}`
	s := rig.StartStack(t, options{Top: quickReplay}, "cam/#", deny)
	samples, device := listen(s), s.Device()
	s.AwaitStatus("cam/#", policy.Active, "it crosses +/+/audio, which wins")
	s.AwaitStatus("+/+/audio", policy.Active, "it crosses cam/#, and wins")
	sent := 0
	send := func() {
		device.Send("cam/1/audio", "private")
		device.Count("cam/1/video", 1, sent, sent+1)
		sent++
	}

	s.SetPolicies("cam/#", slip, "new")
	for range 2 { // the second time, the last good set is the stored one
		s.AwaitStatus("+/+audio", policy.Error, "the last good set stays in force")
		s.AwaitStatus("new", policy.Pending, `waiting for the row "+/+audio"`)
		s.AwaitStatus("cam/#", policy.Active, "")
		s.AwaitHealth(report.Store, `the row "+/+audio" may be a restriction`)
		send()
		s.Settled("cam/#", 1)
		s.Stop()
		s.Start()
	}
	contains(t, "the export", s.Run("acl", "export").Stderr, "could leave topics unguarded")

	s.Stop()
	rig.Must(t, os.RemoveAll(filepath.Join(s.Folder, "sluice-state")))
	send()
	s.Launch()
	s.AwaitStatus("cam/#", policy.Pending, "nothing is forwarded")
	send()
	equal(t, "ready with no last good set", s.Ready(), false)
	equal(t, "the samples with no last good set", len(samples.All()), 2)
	s.Edit("cam/#", deny)
	equal(t, "repeats", numbered(t, samples, "cam/1/video", sent), 0)
	equal(t, "the private samples", countOn(samples.All(), "cam/1/audio"), 0)
}

func TestARowForAnotherNodesBridgeShadowsOnlyWhileThatIsUnknown(t *testing.T) {
	t.Parallel()
	redis := fmt.Sprintf("[redis]\nurl = %q", rig.StartRedis(t).URL)
	rows := []string{"cam/#", `{"pattern": "cam/+/audio", "action": "deny", "bridge": "yard"}`}
	s := rig.StartStack(t, options{Top: quickReplay, Sections: redis}, rows...)
	samples, device := listen(s), s.Device()
	device.Count("cam/1/audio", 1, 0, 5)
	awaitQueued(s, "cam/+/audio", 5)
	s.AwaitStatus("cam/+/audio", policy.Error, "are parked")

	other := rig.NewSluice(t, "node_id = 2\nbridges = [{name = 'yard', server = %q}]\nzenoh.connect = ['tcp/%s']\n%s", rig.StartMosquitto(t).Address, s.Router.Address, redis)
	other.SetPolicies(rows...)
	other.Start()
	s.Settled("cam/+/audio", 5)
	numbered(t, samples, "cam/1/audio", 5)

	other.Stop()
	s.Stop()
	s.Start()
	device.Count("cam/1/audio", 1, 5, 10)
	numbered(t, samples, "cam/1/audio", 10)
}
