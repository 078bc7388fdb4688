package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// peerRounds is how often each peer is started. They take turns, so that a slow minute hits them all.
const peerRounds = 3

func peers(r *results) {
	for qos := range byte(2) {
		c := usual(qos)
		var sluice, receiving, delivering, paho, floor throughput
		var allocations series
		for range peerRounds {
			result, allocated := c.viaSluice()
			sluice.add(result)
			allocations = append(allocations, allocated)
			receiving.add(c.viaMosquitto(false))
			delivering.add(c.viaMosquitto(true))
			paho.add(c.viaPaho())
			floor.add(c.viaFloor())
		}
		level := fmt.Sprintf("QoS %d: ", qos)
		r.add(level+"Sluice", "**%s**; %s MiB at most; %.4f allocations a message", sluice, round(sluice.peak), allocations.median())
		r.chart = append(r.chart, bar{level + "Sluice", sluice})
		for _, peer := range []bar{
			{"bare z_put loop", floor}, {"Mosquitto's bridge, receiving only", receiving}, {"Mosquitto's bridge to a subscriber", delivering}, {"paho.golang and z_put", paho},
		} {
			r.add(level+peer.name, "%s; Sluice has %.2fx its rate and %.2fx for each CPU second", peer.throughput,
				sluice.rate.median()/peer.rate.median(), peer.cpu.median()/sluice.cpu.median())
			r.chart = append(r.chart, bar{level + peer.name, peer.throughput})
		}
	}
}

func with(c trial, change func(*trial)) trial {
	change(&c)
	return c
}

// sizes varies what is sent, beside the plain paho client.
func sizes(r *results) {
	compare := func(name string, c trial) {
		sluice, _ := c.viaSluice()
		r.add(name, "%s, %s MiB; %.1fx paho", sluice, round(sluice.peak), sluice.rate.median()/c.viaPaho().rate.median())
	}
	compare("QoS 2", usual(2))
	for _, size := range []int{16, 1 << 10, 64 << 10, 4 << 20} {
		compare(humanize.IBytes(uint64(size))+" payloads", with(usual(1), func(c *trial) { c.payload, c.topics = payload(size), min(5000, 32<<20/size) }))
	}
	for _, topics := range []int{1, 1_000_000} {
		compare("distinct topics: "+humanize.Comma(int64(topics)), with(usual(1), func(c *trial) { c.topics, c.settling = topics, time.Duration(topics)*3*time.Microsecond }))
	}
	compare("topics of 2 levels", with(usual(1), func(c *trial) { c.topic = func(n int) string { return fmt.Sprint("fleet/", n) } }))
	compare("topics of 20 levels", with(usual(1), func(c *trial) { c.topic = func(n int) string { return fleetTopic(n) + strings.Repeat("/level", 16) } }))
}

const rosRow = `{"pattern": "fleet/+/+/+", "raw": false, "ros2": [{"type": "sensor_msgs/msg/BatteryState", "topic": "$2/battery", "fields": {
	"header.stamp": "timestamp", "percentage": {"path": "batteryState.batteryCharge", "scale": 0.01},
	"voltage": "batteryState.batteryVoltage", "present": {"value": true}}}]}`

// robotState is 600 bytes of VDA 5050.
func robotState() []byte {
	state := fmt.Sprintf(`{"headerId":%d,"timestamp":"2026-03-09T08:15:42.37Z","version":"2.0.0","manufacturer":"example","serialNumber":"r1","orderUpdateId":0,`+
		`"lastNodeId":"dock-2","lastNodeSequenceId":4,"nodeStates":[{"nodeId":"a","sequenceId":6,"released":true}],"edgeStates":[],"driving":false,`+
		`"agvPosition":{"x":14.2,"y":-3.75,"theta":1.57,"mapId":"hall","positionInitialized":true},"actionStates":[],`+
		`"batteryState":{"batteryCharge":%.1f,"batteryVoltage":48.25,"charging":true},"operatingMode":"AUTOMATIC","errors":[],`+
		`"safetyState":{"eStop":"NONE","fieldViolation":false},"orderId":"`, random.IntN(1000), 100*random.Float64())
	return []byte(state + string(payload(598-len(state))) + `"}`)
}

func rewrites(count int) (rules string) {
	for n := range count - 1 {
		rules += fmt.Sprintf("[[rewrites]]\nsource_topic = \"fleet/site%d/old%d/+\"\ndest_topic = \"new/$1\"\n", n%10, n)
	}
	return rules + "[[rewrites]]\nsource_topic = \"fleet/+/#\"\ndest_topic = \"plant/$1/#\"\n"
}

// rowsOver returns rows that together cover the usual topics, with some that match none to make up the number.
func rowsOver(count int) (rows []string) {
	if count < 5000 {
		for site := range 10 {
			rows = append(rows, fmt.Sprintf("fleet/site%d/#", site))
		}
	}
	for n := 0; len(rows) < count; n++ {
		if name := fleetTopic(n); count < 5000 {
			rows = append(rows, "other/"+name)
		} else {
			rows = append(rows, name[:strings.LastIndex(name, "/")]+"/+")
		}
	}
	return rows
}

// features turns on one thing at a time. Each is set against the plain trials on either side of it.
func features(r *results) {
	const properties = "\x03\x00\x10application/json" + "\x26\x00\x04unit\x00\x02mm" + "\x26\x00\x05trace\x00\x100123456789abcdef"
	const sites = `publishers = ["site0", "site1", "site2", "site3", "site4", "site5", "site6", "site7", "site8", "site9"]`
	before, _ := usual(1).viaSluice()
	for _, feature := range []struct {
		name   string
		change func(*trial)
	}{
		{"100 rows", func(c *trial) { c.rows = rowsOver(100) }},
		{"10,000 rows", func(c *trial) { c.rows = rowsOver(10_000) }},
		{"content type and two user properties", func(c *trial) { c.properties = []byte(properties) }},
		{"MQTT 3.1.1", func(c *trial) { c.bridge = `mqtt_ver = "v4"` }},
		{"TLS", func(c *trial) { c.transport = "mqtts" }},
		{"WebSocket", func(c *trial) { c.transport = "ws" }},
		{"a wildcard rewrite", func(c *trial) { c.sections = rewrites(1) }},
		{"the last of 1,000 rewrites", func(c *trial) { c.sections = rewrites(1000) }},
		{"a regular expression rewrite", func(c *trial) {
			c.sections = "[[rewrites]]\nsource_topic = \"fleet/#\"\ndest_topic = \"plant/$1/$2\"\nre = '^fleet/site(\\d+)/(.+)$'"
		}},
		{"a publishers list", func(c *trial) { c.sections = "[identity]\nusername_level = 2\n[acl]\n" + sites }},
		{"cache, with every message retained", func(c *trial) { c.rows, c.retain = []string{`{"pattern": "fleet/#", "retained": "cache"}`}, true }},
		{"max_hz 10, counting what is received", func(c *trial) { c.rows, c.received = []string{`{"pattern": "fleet/#", "max_hz": 10}`}, true }},
		{"600 bytes of JSON into BatteryState", func(c *trial) { c.rows, c.payload, c.settling = []string{rosRow}, robotState(), 2*time.Second }},
		{"a row's when on 600 bytes of JSON", func(c *trial) {
			c.rows, c.payload = []string{`{"pattern": "fleet/#", "when": {"safetyState.eStop": "NONE"}}`}, robotState()
		}},
		{"a pool of 4", func(c *trial) { c.rows = []string{`{"pattern": "fleet/#", "ordered": false}`} }},
		{"two nodes", func(c *trial) { c.nodes = 2 }},
		{"live state in Redis", func(c *trial) { c.redis = true }},
		{"the embedded router", func(c *trial) { c.embedded = true }},
	} {
		if !strings.Contains(feature.name, *caseName) {
			continue
		}
		result, allocations := with(usual(1), feature.change).viaSluice()
		after, _ := usual(1).viaSluice()
		r.add(feature.name, "%s, %.2f allocations; %.0f%% of plain", result, allocations, 100*result.rate.median()/append(before.rate, after.rate...).median())
		before = after
	}
}
