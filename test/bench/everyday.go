package main

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A stream is real publishers at a steady rate, through a real Mosquitto.
type stream struct {
	qos  byte
	rate int
}

// service is what a stream cost on one way to a receiver, and how late it came.
type service struct {
	throughput
	p50, p99 series
}

// A way starts a stream and what stands between it and a receiver, and returns the process to measure.
type way func(t rig.T, broker *rig.Mosquitto, s stream, receive func(payload []byte)) *rig.Process

// everydayRounds is how often each way is started. They take turns, so that a slow minute hits them all.
const everydayRounds = 2

func (s stream) through(ways ...way) []service {
	results := make([]service, len(ways))
	for range everydayRounds {
		for i, start := range ways {
			scoped(func(t rig.T) { results[i].measure(t, s, start) })
		}
	}
	return results
}

func (r *service) measure(t rig.T, s stream, start way) {
	broker, ages := rig.StartMosquitto(t, rig.Roomy, "log_dest none"), &latencies{}
	var delivered atomic.Uint64
	process := start(t, broker, s, func(payload []byte) {
		delivered.Add(1)
		ages.add(payload)
	})
	var p50, p99 series
	sampled := make(chan struct{})
	go func() {
		defer close(sampled)
		p50, p99 = ages.sample(sampleTime)
	}()
	time.Sleep(sampleTime - warmUp)
	r.add(watch(t, delivered.Load, cmp.Or(process, broker.Process)))
	<-sampled
	r.p50, r.p99 = append(r.p50, p50...), append(r.p99, p99...)
}

func (s stream) publish(t rig.T, broker *rig.Mosquitto) {
	clients := 1 + int(s.qos)*s.rate/2500 // each waits for its acks
	publish(t, broker.Address, clients, s.qos, time.Duration(clients)*time.Second/time.Duration(s.rate))
}

func (s stream) subscribe(t rig.T, broker *rig.Mosquitto, receive func([]byte)) {
	subscribe(t, broker.Address, s.qos, func(batch *message.Batch) {
		for _, m := range batch.Messages {
			receive(m.Payload)
		}
	})
}

func direct(t rig.T, broker *rig.Mosquitto, s stream, receive func([]byte)) *rig.Process {
	s.subscribe(t, broker, receive)
	s.publish(t, broker)
	return nil
}

func mosquittoBridge(t rig.T, broker *rig.Mosquitto, s stream, receive func([]byte)) *rig.Process {
	bridge := startMosquittoBridge(t, broker.Address)
	s.subscribe(t, bridge, receive)
	s.publish(t, broker)
	return bridge.Process
}

func routerFor(t rig.T, receive func([]byte)) (endpoint string) {
	router, endpoint := openRouter(t)
	rig.Must(t, router.Subscribe("**", zenoh.Live, func(sample zenoh.Received) { receive(sample.Payload) }))
	return endpoint
}

func sluiceWith(row string) way {
	return func(t rig.T, broker *rig.Mosquitto, s stream, receive func([]byte)) *rig.Process {
		defer s.publish(t, broker)
		return trial{rows: []string{row}}.startNode(t, 1, serverAt(broker.Address), connectTo(routerFor(t, receive))).Process
	}
}

func bareLoop(t rig.T, broker *rig.Mosquitto, s stream, receive func([]byte)) *rig.Process {
	process := startSelf(t, "loop", routerFor(t, receive), broker.Address)
	rig.Until(t, "the loop has subscribed", func() bool { return strings.Contains(process.Output(), "subscribed") })
	s.publish(t, broker)
	return process
}

// describe sets a service against one with nothing in between.
func (r *service) describe(m service) string {
	return fmt.Sprintf("%s; adds %s ms at p50 and %s at p99", m.cpu.in("µs CPU"), round((m.p50.median()-r.p50.median())/1000), round((m.p99.median()-r.p99.median())/1000))
}

// everyday measures the rates that fleets really send, where the cost is wake-ups.
func everyday(r *results) {
	for _, s := range []stream{{0, 1000}, {1, 1000}, {0, 10_000}, {1, 10_000}} {
		name := fmt.Sprintf("QoS %d at %s msg/s: ", s.qos, humanize.Comma(int64(s.rate)))
		if !strings.Contains(name, *caseName) {
			continue
		}
		promptName, promptRow := "a `qos: \"0\"` row", `{"pattern": "fleet/#", "qos": "0"}`
		if s.qos > 0 {
			promptName, promptRow = "a `high` row", `{"pattern": "fleet/#", "priority": "high"}`
		}
		all := s.through(direct, mosquittoBridge, sluiceWith("fleet/#"), bareLoop, sluiceWith(promptRow))
		base, peer, usual, loop, prompt := all[0], all[1], all[2], all[3], all[4]
		describe := base.describe
		r.add(name+"Sluice", "**%s**; **%.2fx** Mosquitto's messages for each CPU second; ran at %s",
			describe(usual), peer.cpu.median()/usual.cpu.median(), usual.rate.in("msg/s"))
		r.add(name+"Mosquitto's bridge to a subscriber", "%s", describe(peer))
		r.add(name+promptName, "%s; %.2fx the bare loop's CPU", describe(prompt), prompt.cpu.median()/loop.cpu.median())
		r.add(name+"bare loop of read and z_put", "%s", describe(loop))
	}
}
