package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

func serverAt(address string) string { return fmt.Sprintf("server = %q\n", address) }

// publish has some clients send stamped messages, each with a gap between its own, until the scope ends.
func publish(t rig.T, broker string, clients int, qos byte, gap time.Duration) {
	for client := range clients {
		device, name := rig.NewDevice(t, broker), fleetTopic(client)
		go pace(gap, func() error {
			return device.Publish(context.Background(), bridge.Publication{Topic: name, Payload: stamp(), QoS: qos})
		})
	}
}

// pace sends with a gap, until that fails.
func pace(gap time.Duration, send func() error) {
	for due := time.Now(); send() == nil; {
		// Go's own sleep rounds up to a millisecond, which would send in bursts.
		due = due.Add(gap)
		if time.Until(due) > 0 {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(time.Until(due)))), nil)
		}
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
