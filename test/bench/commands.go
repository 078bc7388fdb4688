package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

const commandRow = `{"pattern": "fleet/#", "direction": "out"}`

func bridgeOutTo(broker string) []string {
	return []string{"connection sink", "address " + broker, "topic fleet/# out 1", "bridge_protocol_version mqttv50", "try_private false", "notifications false"}
}

// untilCleanup returns a function that fails once the scope has ended, and is waited for.
func untilCleanup(t rig.T, send func() error) func() error {
	var sending sync.Mutex
	over := false
	t.Cleanup(func() {
		sending.Lock()
		defer sending.Unlock()
		over = true
	})
	return func() error {
		sending.Lock()
		defer sending.Unlock()
		if over {
			return context.Canceled
		}
		return send()
	}
}

// commandsViaSluice has the router put as fast as its messages are taken. It stays a little ahead of the
// broker, as a broker's window holds a publisher back, since more would only go to the spool.
func (c trial) commandsViaSluice(samples *mesh.Samples) (result throughput) {
	scoped(func(t rig.T) {
		broker, keys := c.openSource(t)
		router, endpoint := openRouter(t)
		sluice := c.startNode(t, 1, keys, connectTo(endpoint))
		put := uint64(0)
		go pace(0, untilCleanup(t, func() error {
			if put > broker.taken.Load()+4*uint64(c.topics) {
				time.Sleep(time.Millisecond)
				return nil
			}
			put += uint64(c.topics)
			return router.Put(samples, blocking, new(uint32))
		}))
		result = watch(t, broker.taken.Load, sluice.Process)
	})
	return result
}

func (c trial) commandsViaMosquitto() (result throughput) {
	scoped(func(t rig.T) {
		source, _ := c.openSource(t)
		sink, _ := c.openSource(t)
		broker := startMosquittoBridge(t, source.listener.Addr().String(), bridgeOutTo(sink.listener.Addr().String())...)
		time.Sleep(warmUp)
		source.start()
		result = watch(t, sink.taken.Load, broker.Process)
	})
	return result
}

// putStamps sends stamped commands at a rate, until the scope ends.
func putStamps(t rig.T, router *zenoh.Session, key string, high bool, rate int) {
	go pace(time.Second/time.Duration(rate), untilCleanup(t, func() error { return router.Send(zenoh.Command{Key: key, Payload: stamp(), High: high}) }))
}

func commandsWith(row string) way {
	return func(t rig.T, broker *rig.Mosquitto, s stream, receive func([]byte)) *rig.Process {
		router, endpoint := openRouter(t)
		s.subscribe(t, broker, receive)
		defer putStamps(t, router, fleetTopic(0), strings.Contains(row, "high"), s.rate)
		return trial{rows: []string{row}}.startNode(t, 1, serverAt(broker.Address), connectTo(endpoint)).Process
	}
}

func mosquittoBridgeOut(t rig.T, broker *rig.Mosquitto, s stream, receive func([]byte)) *rig.Process {
	bridge := rig.StartMosquitto(t, append([]string{rig.Roomy, "log_dest none"}, bridgeOutTo(broker.Address)...)...)
	s.subscribe(t, broker, receive)
	s.publish(t, bridge)
	return bridge.Process
}

func commands(r *results) {
	if strings.Contains("flat out", *caseName) {
		c := with(usual(1), func(c *trial) { c.rows = []string{commandRow} })
		var sluice, peer throughput
		for range peerRounds {
			sluice.add(c.commandsViaSluice(fleetSamples(c.topics, c.payload)))
			peer.add(c.commandsViaMosquitto())
		}
		r.add("flat out: Sluice", "**%s**; %s MiB at most", sluice, round(sluice.peak))
		r.add("flat out: Mosquitto's bridge from one broker to another", "%s; Sluice has %.2fx its rate and %.2fx for each CPU second",
			peer, sluice.rate.median()/peer.rate.median(), peer.cpu.median()/sluice.cpu.median())
		r.chart = append(r.chart, bar{"Commands: Sluice", sluice}, bar{"Commands: Mosquitto's bridge", peer})
	}
	for _, s := range []stream{{1, 1000}, {1, 10_000}} {
		name := fmt.Sprintf("at %s msg/s: ", humanize.Comma(int64(s.rate)))
		if !strings.Contains(name, *caseName) {
			continue
		}
		all := s.through(direct, mosquittoBridgeOut, commandsWith(commandRow), commandsWith(`{"pattern": "fleet/#", "direction": "out", "priority": "high"}`))
		base, peer, usual, high := all[0], all[1], all[2], all[3]
		r.add(name+"Sluice", "**%s**; **%.2fx** Mosquitto's messages for each CPU second; ran at %s",
			base.describe(usual), peer.cpu.median()/usual.cpu.median(), usual.rate.in("msg/s"))
		r.add(name+"Mosquitto's bridge", "%s", base.describe(peer))
		r.add(name+"a `high` row", "%s", base.describe(high))
	}
	const saturated = "a `high` command while telemetry saturates the bridge"
	if !strings.Contains(saturated, *caseName) {
		return
	}
	scoped(func(t rig.T) {
		c := usual(1)
		c.rows = append(c.rows, `{"pattern": "`+urgentCommand+`", "direction": "out", "priority": "high"}`)
		source, keys := c.openSource(t)
		router, endpoint := openRouter(t)
		delivered, sluice := count(t, router), c.startNode(t, 1, keys, connectTo(endpoint))
		source.start()
		putStamps(t, router, urgentCommand, true, 500)
		telemetry := watch(t, delivered, sluice.Process)
		p50, p99 := source.urgent.sample(2 * time.Second)
		r.add(saturated, "p50 %s, **p99 %s**, beside %s", p50.in("µs"), p99.in("µs"), telemetry.rate.in("msg/s"))
	})
}
