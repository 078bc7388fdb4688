package main

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

// gaps finds the longest time between two messages of any one topic.
type gaps struct {
	mutex   sync.Mutex
	last    map[string]time.Time
	longest time.Duration
}

func (g *gaps) add(sample zenoh.Received) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if last, seen := g.last[string(sample.Key)]; seen {
		g.longest = max(g.longest, time.Since(last))
	}
	g.last[string(sample.Key)] = time.Now()
}

// across returns the longest gap, in milliseconds, from the start of a fault until every topic flows again.
func (g *gaps) across(t rig.T, fault func()) float64 {
	g.mutex.Lock()
	g.longest = 0
	g.mutex.Unlock()
	fault()
	time.Sleep(100 * time.Millisecond)
	since := time.Now()
	rig.Until(t, "every topic flows", func() bool {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		return !slices.ContainsFunc(slices.Collect(maps.Values(g.last)), since.After)
	})
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.longest.Seconds() * 1000
}

// nodes has three nodes on a stock Mosquitto, and 16 ordered rows with 200 messages a second each.
func nodes(r *results) {
	scoped(func(t rig.T) {
		const rows = 16
		var patterns []string
		for n := range rows {
			patterns = append(patterns, fleetTopic(n))
		}
		options := rig.StackOptions{Broker: []string{"log_dest none"}}
		all := []*rig.Stack{rig.NewStack(t, options, patterns...)}
		all = append(all, all[0].AddNode(2, options, patterns...), all[0].AddNode(3, options, patterns...))
		seen := &gaps{last: map[string]time.Time{}}
		rig.Must(t, all[0].Peer().Session.Subscribe("fleet/**", zenoh.Live, seen.add))
		start := func(node *rig.Stack) {
			node.Start()
			time.Sleep(time.Second) // in which it is given its sessions
		}
		for _, node := range all {
			start(node)
		}
		publish(t, all[0].Broker.Address, rows, 1, 5*time.Millisecond)
		time.Sleep(warmUp)

		var restarts, kills series
		for _, node := range all {
			restarts = append(restarts, seen.across(t, func() { node.Stop(); start(node) }))
		}
		r.add("the longest gap on any topic in a node's restart", "**%s**; at most %s", restarts.in("ms"), round(slices.Max(restarts)))
		for _, node := range all {
			kills = append(kills, seen.across(t, node.Kill))
			start(node)
		}
		r.add("time to cover after SIGKILL", "**%s**", kills.in("ms"))
		r.add("time to cover after SIGSTOP", "%s s", round(seen.across(t, all[0].Freeze)/1000))
	})

	var one, two throughput
	unordered := with(usual(1), func(c *trial) { c.rows = []string{`{"pattern": "fleet/#", "ordered": false}`} })
	for range peerRounds {
		result, _ := unordered.viaSluice()
		one.add(result)
		result, _ = with(unordered, func(c *trial) { c.nodes = 2 }).viaSluice()
		two.add(result)
	}
	r.add("an unordered row on one node, flat out", "%s", one)
	r.add("on two nodes", "%s; **%.0f%%** of one's messages for each CPU second", two, 100*one.cpu.median()/two.cpu.median())
}
