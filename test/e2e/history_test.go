package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestAReloadPublishesWhatChangedWhileSluiceWasDown(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay}, cachedRobots)
	samples, device := listen(s), s.Device()
	atQoS0 := func(topic, payload string) {
		device.Post(bridge.Publication{Topic: topic, Payload: []byte(payload), Retain: true})
	}
	device.Retain("robots/same", "stored")
	device.Retain("robots/gone", "stored")
	s.Start()
	device.Retain("robots/lamp", "ON")
	equal(t, "the samples, after a first load", samples.Lines(1), []string{"robots/lamp ON"})

	s.Stop()
	device.Retain("robots/door", "opening") // this one waits at the broker, and must not follow the newer value
	atQoS0("robots/door", "open")
	atQoS0("robots/lamp", "OFF")
	atQoS0("robots/gone", "")
	device.Send("flush", "")
	s.Start()
	want := map[string]string{"robots/same": "stored", "robots/lamp": "OFF", "robots/door": "open"}
	awaitValues(t, s.Peer(), "**", want)
	lines := samples.Lines(5)
	equal(t, "the first sample after the restart", lines[1], "robots/door opening")
	equal(t, "the rest", slices.Sorted(slices.Values(lines[2:])), []string{"robots/door open", "robots/gone ", "robots/lamp OFF"})

	// A crash may have lost the record of what was sent last, so everything is sent again.
	s.Kill()
	s.Start()
	samples.Await(5 + len(want))
}

func TestACachedValueIsTheSameLiveAndInHistory(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "mode", "retained": "cache", "ros2": [{"type": "std_msgs/msg/String", "format": "text"}]}`)
	live, device := listen(s), s.Device()
	for n := range 3 {
		device.Retain("mode", strconv.Itoa(n))
	}
	newest := live.Await(6)[4:]
	for _, sample := range newest {
		awaitValues(t, s.Peer(), sample.Key, map[string]string{sample.Key: sample.Payload})
		equal(t, "the history of "+sample.Key, s.Peer().Collect(sample.Key, zenoh.WithHistory).Await(1), []rig.Sample{sample})
	}
	if newest[0].Time == 0 {
		t.Error("the sample has no timestamp")
	}

	s.Stop()
	s.Start()
	awaitValues(t, s.Peer(), "mode", map[string]string{"mode": "2"})
	equal(t, "the history after a restart", s.Peer().Collect("mode", zenoh.WithHistory).Await(1), newest[:1])
}

func TestSubscribersThatJoinInAStreamGetEachValueOnceAndEndOnTheNewest(t *testing.T) {
	t.Parallel()
	const topics, values = 40, 3
	s := rig.StartStack(t, options{}, `{"pattern": "r/+", "retained": "cache", "raw": false, "ros2": [{"type": "std_msgs/msg/String", "format": "text"}]}`)
	peer, device := s.Peer(), s.Device()
	var joined []*rig.Samples
	for topic := range topics {
		for value := range values {
			device.Retain(fmt.Sprint("r/t", topic), strconv.Itoa(value))
			if value == topic%values {
				joined = append(joined, peer.Subscribe(fmt.Sprintf("0/r/t%d/*/*", topic), zenoh.WithHistory))
			}
		}
	}
	s.Settled("r/+", topics*values)
	valuesOf := func(samples *rig.Samples) (all []byte) {
		for _, sample := range samples.All() {
			all = append(all, sample.Payload[8]-'0') // past the CDR header and the string's length
		}
		return all
	}
	for topic, samples := range joined {
		rig.Until(t, fmt.Sprint("subscriber ", topic, " has the newest value"), func() bool { return slices.Contains(valuesOf(samples), values-1) })
	}
	all := s.Peer().Collect("0/**", zenoh.WithHistory)
	all.Await(topics)
	for topic, samples := range joined {
		if got := valuesOf(samples); !slices.IsSorted(got) || len(slices.Compact(slices.Clone(got))) < len(got) {
			t.Errorf("subscriber %d got %v", topic, got)
		}
	}
	equal(t, "the history under a wildcard", valuesOf(all), slices.Repeat([]byte{values - 1}, topics))
}

func TestALastRowKeepsEveryMessageAcrossARestart(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay}, `{"pattern": "sp/#", "retained": "last"}`)
	samples, peer, device := listen(s), s.Peer(), s.Device()
	device.Retain("sp/state", "stored")
	s.Start()
	device.Post(bridge.Publication{Topic: "sp/birth", Payload: []byte("metrics")})
	device.Send("sp/state", "newer, and not retained")
	want := map[string]string{"sp/birth": "metrics", "sp/state": "newer, and not retained"}
	awaitValues(t, peer, "**", want)

	s.Stop()
	s.Start()
	s.AwaitStatus("sp/#", policy.Active, "")
	awaitValues(t, peer, "**", want)
	device.Send("sp/end", "")
	equal(t, "the samples", samples.Lines(3), []string{"sp/birth metrics", "sp/state newer, and not retained", "sp/end "})
}

func TestEachNodeCachesWhatTheOtherForwarded(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "robots/#", "retained": "cache", "ordered": false}`)
	other := rig.NewSluice(t, "%s", s.Configuration(options{Top: "node_id = 2"}))
	other.SetPolicies(`{"pattern": "robots/#", "retained": "cache", "ordered": false}`)
	other.Start()
	device, want := s.Device(), map[string]string{}
	for n := range 16 {
		want[fmt.Sprint("robots/", n)] = "x"
		device.Retain(fmt.Sprint("robots/", n), "x")
	}
	rig.Until(t, "the other node has forwarded its share", func() bool { return other.Rows()[0].Counters.Forwarded > 0 })
	other.Kill()
	awaitValues(t, s.Peer(), "**", want)
}
