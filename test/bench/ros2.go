package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

const botsRow = `{"pattern": "bots/+", "bridge": "real", "qos": "1", "raw": false, "retained": %q, "ros2": [{"type": "std_msgs/msg/String", "format": "text"}]}`

const twistsRow = `{"pattern": "fleet/+/cmd", "direction": "out", "ros2": [{"type": "geometry_msgs/msg/Twist"}]}`

// twistsToJSON has each of a fleet's ROS publishers send a Twist, flat out.
func twistsToJSON(r *results) {
	c, samples, catalog := usual(1), new(mesh.Samples), must(ros2.NewCatalog(ros2.Options{}))
	c.rows = []string{twistsRow}
	for n := range c.topics {
		twist := must(catalog.Sample(fmt.Sprintf("/fleet/r%d/cmd", n), "geometry_msgs/Twist", fmt.Appendf(nil, `{"linear": {"x": %v}, "angular": {"z": %v}}`, float64(n)/7001, -float64(n)/9001)))
		sample := mesh.Sample{Key: samples.Extend(append(samples.Data, twist.Key...))}
		sample.Payload = samples.Extend(append(samples.Data, twist.Payload...))
		sample.Attachment = samples.Extend(append(samples.Data, twist.Attachment...))
		samples.List = append(samples.List, sample)
	}
	result := c.commandsViaSluice(samples)
	r.add(twistsCase, "**%s**; %s MiB at most; converting one takes %s", result, round(result.peak), goBenchmark("./forward/ros2", "TwistToJSON", "ns/op").in("ns"))
}

const twistsCase = "ROS to JSON: Twists from 5,000 topics, flat out"

func ros(r *results) {
	if strings.Contains(twistsCase, *caseName) {
		twistsToJSON(r)
		if *caseName != "" {
			return
		}
	}
	for _, retained := range []string{"pass", "cache"} {
		for _, topics := range []int{ros2.MaxTopics / 10, ros2.MaxTopics} {
			scoped(func(t rig.T) { newROSTopics(t, r, topics, retained) })
		}
	}
	scoped(func(t rig.T) { rosTopicsBesideARow(t, r) })
	ours, theirs := goBenchmark("./forward/ros2", "BatteryState", "ns/op"), goBenchmark("./forward/ros2", "EncodingJSON", "ns/op")
	r.add("encoding 600 bytes of JSON as BatteryState", "%s, which is %.1fx as fast as encoding/json decodes it", ours.in("ns"), theirs.median()/ours.median())
	r.add("encoding ten errors with each, as a DiagnosticArray", "%s", goBenchmark("./forward/ros2", "Each", "ns/op").in("ns"))
}

// countPublishers counts the ROS publishers that a session sees come.
func countPublishers(t rig.T, session *zenoh.Session) func() int {
	var tokens atomic.Int64
	rig.Must(t, session.Subscribe("@ros2_lv/0/**", zenoh.Tokens, func(token zenoh.Received) {
		if !token.Deleted && strings.Contains(string(token.Key), "/MP/") {
			tokens.Add(1)
		}
	}))
	return func() int { return int(tokens.Load()) }
}

// awaitMany waits for as long as a count keeps rising.
func awaitMany(t rig.T, what string, count func() int, want int) {
	for last := count(); last < want; last = count() {
		rig.Until(t, what, func() bool { return count() > last })
	}
}

func greet(device *rig.Device, topics int, retain bool) {
	for n := range topics {
		device.Post(bridge.Publication{Topic: fmt.Sprint("bots/r", n), Payload: []byte("hello"), Retain: retain})
	}
}

func newROSTopics(t rig.T, r *results, topics int, retained string) {
	s := rig.StartStack(t, rig.StackOptions{Broker: []string{rig.Roomy}, Top: `replay_delay = "0s"`, Bridge: `name = "real"`}, fmt.Sprintf(botsRow, retained))
	peer, device := s.Peer(), s.Device()
	samples, tokens := count(t, peer.Session), countPublishers(t, peer.Session)
	peer.Sync()
	began, own, routers := time.Now(), cpuTime(s.Process), cpuTime(s.Router.Process)
	greet(device, topics, retained == "cache")
	awaitMany(t, "more messages are there", func() int { return int(samples()) }, topics)
	delivered := time.Since(began)
	awaitMany(t, "more ROS topics are there", tokens, topics)
	r.add(fmt.Sprintf("%s new ROS topics, %s", humanize.Comma(int64(topics)), retained),
		"delivered in %s s and listed in %s s; %s CPU seconds, and %s in the router", round(delivered.Seconds()), round(time.Since(began).Seconds()),
		round((cpuTime(s.Process) - own).Seconds()), round((cpuTime(s.Router.Process) - routers).Seconds()))
}

func rosTopicsBesideARow(t rig.T, r *results) {
	const topics = 5000
	c := usual(1)
	c.rows = append(c.rows, fmt.Sprintf(botsRow, "pass"))
	broker := rig.StartMosquitto(t, rig.Roomy)
	c.bridge = "[[bridges]]\nname = \"real\"\n" + serverAt(broker.Address)
	source, keys := c.openSource(t)
	router, endpoint := openRouter(t)
	tokens, delivered, sluice := countPublishers(t, router), count(t, router), c.startNode(t, 1, keys, connectTo(endpoint))
	device := rig.NewDevice(t, broker.Address)
	source.start()
	before := watch(t, delivered, sluice.Process)
	counted, used := delivered(), cpuTime(sluice.Process)
	appearing := timed(1, func() {
		greet(device, topics, false)
		awaitMany(t, "more ROS topics are there", tokens, topics)
	})
	meanwhile := float64(delivered() - counted)
	cost, after := (cpuTime(sluice.Process)-used).Seconds()*1e6/meanwhile, watch(t, delivered, sluice.Process)
	r.add("5,000 ROS topics beside a saturated row", "appear in %s; that row keeps %.0f%% of its rate meanwhile, and %.0f%% after; %s, %s and %s µs CPU a message",
		appearing.in("ms"), 100*meanwhile/appearing[0]*1000/before.rate.median(), 100*after.rate.median()/before.rate.median(),
		round(before.cpu.median()), round(cost), round(after.cpu.median()))
}
