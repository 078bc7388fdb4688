package main

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/sluice-bridge/sluice/test/rig"
)

// A guarantee's try returns nothing if it holds, and what Sluice says if it does not. If Sluice says nothing, it fails.
type guarantee struct {
	name string
	try  func(*trial) (said string)
}

// The slowest come first.
var guarantees = []guarantee{
	{"a long backlog", longBacklog},
	{"cache of a wildcard row", wildcardCache},
	{"cache of an exact row", exactCache},
	{"two nodes", twoNodes},
	{"shared subscriptions", sharing},
	{"order, and overlapping rows", overlap},
	{"edits under traffic", edits},
	{"a restart and a kill", restart},
	{"a lost session is noticed", lostSession},
	{"QoS 2", exactlyOnce},
	{"single_connection", single},
}

const cached = `"retained": "cache"`

func overlap(t *trial) string {
	t.start(t.row("#"), t.row("+/pose"))
	t.count("r1/pose", 1, 0, 500)
	t.count("r1/mode", 1, 0, 100)
	t.expect("r1/mode", 100, false)
	t.expect("r1/pose", 500, false)
	return ""
}

func edits(t *trial) string {
	s := t.start(t.row("+/pose"), t.row("#")) // so that it is ready only once the narrow row has settled
	s.Edit(t.row("+/pose"))
	sent := t.stream("r1/pose", func() {
		for range 3 {
			s.Edit(t.row("+/pose"), t.row("#"))
			s.Edit(t.row("+/pose"))
		}
	})
	t.expect("r1/pose", sent, false)
	return ""
}

func restart(t *trial) string {
	s := t.start(t.row("#"))
	s.Stop()
	t.count("stopped", 1, 0, 300)
	s.Start()
	t.expect("stopped", 300, false)
	sent := t.stream("killed", func() {
		rig.Until(t, "messages flow", func() bool { return t.arrived("killed").distinct > 20 })
		s.Kill()
	})
	s.Start()
	t.expect("killed", sent, true)
	if said := t.warning("lost a session"); said != "" {
		t.Fatalf("nothing was lost, and yet: %s", said)
	}
	return ""
}

func longBacklog(t *trial) string {
	s := t.start(t.row("#"))
	s.Stop()
	rig.Must(t, each(t.backlog, func(n int) error { return t.publish("n", fmt.Sprintf("%0200d", n), 1, false) }))
	s.Start()
	t.flush("n")
	if got := t.arrived("n").distinct; got < t.backlog {
		return t.awaitWarning("the broker has lately", fmt.Sprintf("%d of %d arrived", got, t.backlog))
	}
	return ""
}

func lostSession(t *trial) string {
	s := t.start(t.row("#"))
	s.Stop()
	t.endSessions()
	s.Start()
	t.awaitWarning("lost a session", "the session was ended")
	t.count("n", 1, 0, 10)
	t.expect("n", 10, false)
	return ""
}

func exactlyOnce(t *trial) string {
	s := t.start(t.row("#", `"qos": "0/1/2"`))
	t.count("n", t.device.MaxQoS, 0, 100)
	s.Stop()
	t.count("n", t.device.MaxQoS, 100, 200)
	s.Start()
	t.expect("n", 200, false)
	if t.device.MaxQoS < 2 {
		return t.awaitWarning("granted only QoS", "it has no QoS 2")
	}
	return t.warning("granted only QoS")
}

func wildcardCache(t *trial) string {
	t.retain("v", t.retained)
	s := t.node(1, t.row("v/#", cached))
	s.Launch()
	// EMQX replays 1,000 values a second, and a load has two passes.
	if !within(rig.Patience+time.Duration(t.retained)*5*time.Millisecond, s.Ready) {
		t.Fatalf("the load of %d values has not ended", t.retained)
	}
	if said := t.warning("retained value"); said != "" {
		// What it learns live, a load that proves nothing must not take away.
		t.retain("v/live", 1)
		rig.Until(t, "a live value is cached", func() bool { return len(t.peer.Values(t.root+"/v/live/0")) == 1 })
		s.Stop()
		s.Start()
		rig.Until(t, "it is still cached after another load", func() bool { return len(t.peer.Values(t.root+"/v/live/0")) == 1 })
		return said
	}
	rig.Until(t, "a get gives every value", func() bool { return len(t.peer.Values(t.root+"/v/**")) == t.retained })
	return ""
}

func exactCache(t *trial) string {
	t.retain("v", 2)
	// At QoS 0 only a load can bring what changes while Sluice is away.
	s := t.start(t.row("v/0", cached, `"qos": "0"`), t.row("v/1", cached, `"qos": "0"`))
	rig.Until(t, "a get gives both values", func() bool { return len(t.peer.Values(t.root+"/v/*")) == 2 })
	s.Stop()
	// RabbitMQ refuses a message while it deletes the queue of a subscriber that has left.
	rig.Until(t, "the broker takes two changes", func() bool { return cmp.Or(t.publish("v/0", "", 1, true), t.publish("v/1", "changed", 1, true)) == nil })
	s.Start()
	var values map[string]string
	if !within(countWait, func() bool { // which leaves time for a second load
		values = t.peer.Values(t.root + "/v/*")
		return maps.Equal(values, map[string]string{t.root + "/v/1": "changed"})
	}) {
		t.Fatalf("after one value was cleared and one changed, a get gives %v, and the rows say %q", values, t.warning("cached values"))
	}
	return ""
}

func sharing(t *trial) string {
	row := t.row("#", `"ordered": false`)
	first, second := t.start(row), t.node(2, row)
	second.Start()
	t.flush("first")
	for n := range 200 { // on many topics, since some brokers deal by topic
		t.count(strconv.Itoa(n), 1, 0, 1)
	}
	rig.Until(t, "every message has arrived", func() bool {
		for n := range 200 {
			if t.arrived(strconv.Itoa(n)).distinct == 0 {
				return false
			}
		}
		return true
	})
	if said := t.warning("shared subscriptions"); said != "" {
		return said
	}
	if first.Rows()[0].Counters.Received == 0 || second.Rows()[0].Counters.Received == 0 {
		t.Fatalf("one of two nodes got every message, and no row says so")
	}
	return ""
}

func twoNodes(t *trial) string {
	first, second := t.start(t.row("#")), t.node(2, t.row("#"))
	second.Start()
	sent := t.stream("n", func() {
		for _, s := range []*rig.Sluice{first, second} {
			rig.Until(t, "the nodes see each other", func() bool { return first.Peers()["2"] == "running" && second.Peers()["1"] == "running" })
			s.Stop()
			s.Start()
		}
	})
	t.expect("n", sent, true)
	return ""
}

func single(t *trial) string {
	t.retain("v", 1)
	s := t.node(1, t.row("#"), t.row("+/pose"), t.row("v/0", cached))
	s.Env = append(s.Env, "SLUICE_BRIDGES_0_SINGLE_CONNECTION=true")
	s.Start()
	t.count("r1/pose", 1, 0, 100)
	s.Stop()
	t.count("r1/pose", 1, 100, 200)
	s.Start()
	t.expect("r1/pose", 200, false)
	if len(t.peer.Values(t.root+"/v/0")) == 0 {
		return t.awaitWarning("retained value", "a stored value is not cached")
	}
	return ""
}
