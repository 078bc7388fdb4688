package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

// strain measures a slow link and the largest messages.
func strain(r *results) {
	scoped(func(t rig.T) {
		const size, rate = 2 << 20, 125_000
		s := rig.StartStack(t, rig.StackOptions{}, "#")
		samples := s.Peer().Collect("**", zenoh.Live)
		s.MeshLink.Throttle(rate)
		took := timed(1, func() {
			s.Device().Send("large", string(payload(size)))
			samples.Await(1)
		})
		s.Settled("#", 1)
		r.add("2 MiB over a link of 1 Mbit/s", "%s s, where the bytes alone take %s; the link carried %.2fx their size",
			round(took[0]/1000), round(float64(size)/rate), float64(s.MeshLink.Carried())/size)
	})
	largest := payload(16 << 20)
	for _, outage := range []bool{false, true} {
		scoped(func(t rig.T) {
			const each = 12
			s := rig.StartStack(t, rig.StackOptions{Top: `replay_delay = "0s"`, Broker: []string{rig.Roomy}},
				"a", `{"pattern": "b", "qos": "0"}`, `{"pattern": "c", "priority": "high"}`, `{"pattern": "d", "priority": "high", "qos": "0"}`)
			name := "a burst of 16 MiB messages on all four lanes"
			if outage {
				name += ", in an outage"
				s.MeshLink.Silence()
				time.AfterFunc(4*time.Second, s.MeshLink.Restore)
			}
			var senders sync.WaitGroup
			for topic := range strings.SplitSeq("abcd", "") {
				device := s.Device()
				senders.Go(func() {
					for range each {
						_ = device.Publish(context.Background(), bridge.Publication{Topic: topic, Payload: largest, QoS: 1})
					}
				})
			}
			senders.Wait()
			for topic := range strings.SplitSeq("abcd", "") {
				s.Settled(topic, each)
			}
			r.add(name, "%s MiB at most", round(s.Memory("VmHWM")))
		})
	}
	scoped(func(t rig.T) {
		var outputs []string
		for n := range 64 {
			outputs = append(outputs, fmt.Sprintf(`{"type": "std_msgs/msg/String", "format": "text", "topic": "copy%d"}`, n))
		}
		s := rig.StartStack(t, rig.StackOptions{}, `{"pattern": "a", "ros2": [`+strings.Join(outputs, ",")+`]}`)
		s.Device().Send("a", string(largest))
		s.Settled("a", 1)
		r.add("one 16 MiB message into 64 ROS 2 outputs", "%s MiB at most", round(s.Memory("VmHWM")))
	})
}
