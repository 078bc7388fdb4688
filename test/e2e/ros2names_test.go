package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

const (
	asROSString = `"raw": false, "ros2": [{"type": "std_msgs/msg/String", "format": "text"}]`
	botsRow     = `{"pattern": "bots/+", ` + asROSString + `}`
)

// rosStrings returns the text of each std_msgs/String.
func rosStrings(samples []rig.Sample) (texts []string) {
	for _, sample := range samples {
		texts = append(texts, sample.Payload[8:len(sample.Payload)-1])
	}
	return texts
}

func TestAROSNameKeepsItsOwnerUntilThatIsDenied(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, botsRow)
	samples, device := s.Peer().Collect("0/bots/r_1/"+rosString, zenoh.Live), s.Device()
	device.Send("bots/r-1", "first")
	s.Settled("bots/+", 1)

	s.Stop()
	s.Start()
	s.Edit(`{"pattern": "bots/+", "ros2": [{"type": "std_msgs/msg/Strnig"}]}`)
	s.Edit(`{"pattern": "bots/#", ` + asROSString + `}`)
	device.Send("bots/r.1", "a twin, after a restart, a typo and another pattern")
	device.Send("bots/r-1", "second")
	samples.Await(2) // until the earlier pattern is unsubscribed, a message may come twice
	equal(t, "the reasons for drops", slices.Collect(maps.Keys(s.Settled("bots/#", 2).Dropped)), []string{"name_collision"})
	contains(t, "the advice", s.Status().Drops[0].Detail, `deny "bots/r-1"`)

	s.Edit(`{"pattern": "bots/#", `+asROSString+`}`, `{"pattern": "bots/r-1", "action": "deny"}`)
	device.Send("bots/r.1", "the heir")
	rig.Until(t, "the heir has come", func() bool { return slices.Contains(rosStrings(samples.All()), "the heir") })
	equal(t, "the samples", slices.Compact(rosStrings(samples.All())), []string{"first", "second", "the heir"})
}

// Each node has a broker of its own, so that the test chooses which of them sees a topic.
func TestNodesAgreeOnWhoOwnsAROSName(t *testing.T) {
	t.Parallel()
	first := rig.StartStack(t, options{Top: quickReplay}, botsRow)
	samples := first.Peer().Collect("0/bots/**", zenoh.Live)
	const others = 1200 // more than one query carries
	for n, device := 0, first.Device(); n < others; n++ {
		device.Send(fmt.Sprint("bots/other", n), "other")
	}
	first.Device().Send("bots/r-1", "r-1 on the first")
	samples.Await(others + 1)

	broker := rig.StartMosquitto(t)
	second := rig.NewSluice(t, "node_id = 2\n%s\n[[bridges]]\nname = \"yard\"\nserver = %q\n[zenoh]\nconnect = [\"tcp/%s\"]", quickReplay, broker.Address, first.Router.Address)
	second.SetPolicies(botsRow)
	second.Start()
	device := rig.NewDevice(t, broker.Address)
	device.Send("bots/r.1", "a twin on a node that has just come")
	device.Send("bots/r.2", "r.2 on the second")
	equal(t, "the drops", second.Settled("bots/+", 2).Dropped, map[string]uint64{"name_collision": 1})

	// What a node is told while it runs, it keeps: the second is gone when the twin comes.
	rig.Until(t, "the first has stored the second's claim", func() bool { return strings.Contains(stateFile(t, first.Sluice, "names.db"), "bots/r.2") })
	second.Stop()
	first.Kill()
	first.Start()
	first.Device().Send("bots/r-2", "a twin after a crash")
	first.AwaitStatus("bots/+", policy.Active, "ROS name another topic has")
	equal(t, "the samples", slices.Compact(slices.Sorted(slices.Values(rosStrings(samples.All())))), []string{"other", "r-1 on the first", "r.2 on the second"})
}

// The subscribers are zenoh-c's advanced ones, which rmw_zenoh uses: they order by timestamp, and remove repeats by it.
func TestATransientLocalSubscriberGetsEachValueOnceAndEndsOnTheNewest(t *testing.T) {
	t.Parallel()
	const topics, values = 40, 5
	s := rig.StartStack(t, options{Top: quickReplay}, `{"pattern": "mode/+", "retained": "cache", `+asROSString+`}`)
	peer, device := s.Peer(), s.Device()
	subscribe := func(topic int) *rig.Samples {
		return peer.Subscribe(fmt.Sprint("0/mode/r", topic, "/", rosString), zenoh.WithHistory)
	}
	var subscribers []*rig.Samples
	for topic := range topics {
		for value := range values {
			if value == topic%values { // before, between and behind the messages
				subscribers = append(subscribers, subscribe(topic))
			}
			device.Retain(fmt.Sprint("mode/r", topic), strconv.Itoa(value))
		}
	}
	check := func(newest int) {
		t.Helper()
		for topic, subscriber := range subscribers {
			rig.Until(t, "a subscriber has the newest", func() bool { return slices.Contains(rosStrings(subscriber.All()), strconv.Itoa(newest)) })
			if got := rosStrings(subscriber.All()); !slices.IsSorted(got) || len(slices.Compact(slices.Clone(got))) < len(got) {
				t.Errorf("subscriber %d got %q", topic, got)
			}
		}
	}
	check(values - 1)

	// After a restart each sees a new cache, and asks it again.
	s.Settled("mode/+", topics*values)
	s.Stop()
	waiting, caches := subscribe(0), peer.Collect("0/**/@adv/pub/**", zenoh.Tokens)
	s.Start()
	awaitTokens(t, caches, topics)
	equal(t, "what a subscriber gets that came while Sluice was away", rosStrings(waiting.Await(1)), []string{strconv.Itoa(values - 1)})
	for topic := range topics {
		device.Retain(fmt.Sprint("mode/r", topic), strconv.Itoa(values))
	}
	check(values)
}

func TestAROSNameAndItsValueMoveWithTheirRow(t *testing.T) {
	t.Parallel()
	const row, key = `{"pattern": "bots/+", "retained": "last", ` + asROSString + `}`, "0/bots/r_1/" + rosString
	first := rig.StartStack(t, options{Top: quickReplay}, row)
	early, device := first.Peer().Collect(key, zenoh.WithHistory), first.Device()
	device.Send("bots/r-1", "1")
	early.Await(1)
	second := first.AddNode(2, options{Top: quickReplay}, row)
	second.Start()
	first.Stop()
	late := first.Peer().Collect(key, zenoh.WithHistory)
	late.Await(1)
	device.Send("bots/r.1", "a twin")
	device.Send("bots/r-1", "2")
	for _, subscriber := range []*rig.Samples{early, late} {
		equal(t, "the values", rosStrings(subscriber.Await(2)), []string{"1", "2"})
	}
}

func stateFile(t *testing.T, s *rig.Sluice, name string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(s.Folder, "*", name))
	equal(t, "the number of files named "+name, len(paths), 1)
	data, err := os.ReadFile(paths[0])
	rig.Must(t, err)
	return string(data)
}
