package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

func serverAt(address string) string { return fmt.Sprintf("server = %q\n", address) }

// publish has some clients send stamped messages, each with a gap between its own, until the scope ends.
func publish(t rig.T, broker string, clients int, qos byte, gap time.Duration) {
	for client := range clients {
		device, name := rig.NewDevice(t, broker), fleetTopic(client)
		go func() {
			for due := time.Now(); device.Publish(context.Background(), bridge.Publication{Topic: name, Payload: stamp(), QoS: qos}) == nil; {
				// Go's own sleep rounds up to a millisecond, which would send in bursts.
				due = due.Add(gap)
				if time.Until(due) > 0 {
					_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(time.Until(due)))), nil)
				}
			}
		}()
	}
}

// realBroker has real publishers and a real Mosquitto, which share the machine's cores with Sluice.
func realBroker(r *results) {
	start := func(t rig.T) *rig.Mosquitto { return rig.StartMosquitto(t, rig.Roomy, "log_dest none") }
	for qos := range byte(2) {
		scoped(func(t rig.T) {
			broker := start(t)
			router, endpoint := openRouter(t)
			sluice := usual(qos).startNode(t, 1, serverAt(broker.Address), connectTo(endpoint))
			publish(t, broker.Address, 32, qos, 0)
			r.add(fmt.Sprintf("QoS %d, 32 publishers at full speed", qos), "%s", watch(t, count(t, router), sluice.Process))
		})
	}
	for _, c := range []struct {
		qos     byte
		rate    int
		clients int
	}{{0, 1000, 1}, {1, 1000, 1}, {0, 20_000, 1}, {1, 20_000, 8}} {
		gap := time.Duration(c.clients) * time.Second / time.Duration(c.rate)
		var direct, bridged [2]series
		var reached throughput
		scoped(func(t rig.T) {
			broker, ages := start(t), &latencies{}
			subscribe(t, broker.Address, c.qos, func(batch *message.Batch) {
				for _, m := range batch.Messages {
					ages.add(m.Payload)
				}
			})
			publish(t, broker.Address, c.clients, c.qos, gap)
			direct[0], direct[1] = ages.sample(sampleTime)
		})
		scoped(func(t rig.T) {
			broker, ages := start(t), &latencies{}
			router, endpoint := openRouter(t)
			rig.Must(t, router.Subscribe("**", zenoh.Live, func(sample zenoh.Received) { ages.add(sample.Payload) }))
			sluice := usual(c.qos).startNode(t, 1, serverAt(broker.Address), connectTo(endpoint))
			publish(t, broker.Address, c.clients, c.qos, gap)
			bridged[0], bridged[1] = ages.sample(sampleTime)
			reached = watch(t, count(t, router), sluice.Process)
		})
		r.add(fmt.Sprintf("QoS %d latency at %s msg/s", c.qos, humanize.Comma(int64(c.rate))),
			"adds **%s µs at p50 and %s µs at p99**: p99 is %s, and %s to an MQTT subscriber; ran at %s",
			round(bridged[0].median()-direct[0].median()), round(bridged[1].median()-direct[1].median()), bridged[1].in("µs"), direct[1].in("µs"), reached)
	}
}

func priority(r *results) {
	scoped(func(t rig.T) {
		c, ages := usual(1), &latencies{}
		c.rows = append(c.rows, `{"pattern": "`+urgentTopic+`", "priority": "high"}`)
		source, keys := c.openSource(t)
		router, endpoint := openRouter(t)
		rig.Must(t, router.Subscribe(urgentTopic, zenoh.Live, func(sample zenoh.Received) { ages.add(sample.Payload) }))
		delivered, sluice := count(t, router), c.startNode(t, 1, keys, connectTo(endpoint))
		source.start()
		telemetry := watch(t, delivered, sluice.Process)
		p50, p99 := ages.sample(2 * time.Second)
		r.add("a high row while telemetry saturates the bridge", "p50 %s, **p99 %s**, beside %s", p50.in("µs"), p99.in("µs"), telemetry.rate.in("msg/s"))
	})
}
