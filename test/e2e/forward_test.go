package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestOnlyWhatAPolicyNamesIsForwarded(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{},
		"robots/#",
		`{"pattern": "robots/+/debug", "action": "deny"}`,
		`{"pattern": "robots/r2/#", "qos": "7"}`,
		`{"pattern": "robots/r3/#", "action": "deny", "enabled": false}`,
		`{"pattern": "robots/r4/#", "colour": "red"}`,
		"bad/#/pattern")
	samples, device := listen(s), s.Device()
	for _, topic := range []string{"other/a", "robots/r1/debug", "robots/r2/state", "robots/r4/state", "robots", "robots/r3/state", "robots/r1/state"} {
		device.Send(topic, "x")
	}
	equal(t, "the samples", samples.Lines(3), []string{"robots x", "robots/r3/state x", "robots/r1/state x"})

	s.AwaitStatus("robots/r2/#", policy.Error, `qos cannot be "7"`)
	s.AwaitStatus("robots/r4/#", policy.Error, `unknown field "colour"`)
	s.AwaitStatus("bad/#/pattern", policy.Error, "whole last level")
	s.AwaitStatus("robots/+/debug", policy.Active, "")
	equal(t, "the hole's drops", s.Settled("robots/+/debug", 1).Dropped, map[string]uint64{"denied": 1})
	s.AwaitRow("robots/r2/#", "has parked its message", func(row rig.Row) bool { return row.Counters.Queued == 1 })
	row := s.AwaitRow("robots/#", "has forwarded", func(row rig.Row) bool { return row.Counters.Forwarded == 3 })
	if row.Counters.LastMessage.IsZero() {
		t.Error("the row shows no last message")
	}
	equal(t, "the newest drop", s.Status().Drops[0].Topic, "robots/r1/debug")

	_, metrics := s.Request(http.MethodGet, "/metrics", "")
	labels := fmt.Sprintf(`{pattern="robots/#",policy_id=%q} `, row.ID)
	contains(t, "/metrics", metrics, "sluice_messages_received_total"+labels+"3", "sluice_messages_forwarded_total"+labels+"3",
		"sluice_messages_queued"+labels+"0", `reason="denied"} 1`, `sluice_policies{status="error"} 3`, "sluice_ready 1")
}

func TestFlagsAloneRunABridgeWithItsOwnRouter(t *testing.T) {
	t.Parallel()
	broker, router := rig.StartMosquitto(t, "sys_interval 1"), rig.FreeAddress(t)
	sluice := rig.NewSluice(t, "")
	sluice.Start("run", "--broker", broker.Address, "--forward", "a,b/#", "--forward", "$SYS/#", "--zenoh-listen", "tcp/"+router)
	peer := rig.Join(t, router)
	samples, system := peer.Collect("a,b/**", zenoh.Live), peer.Collect("%24SYS/broker/uptime", zenoh.Live)
	device := rig.NewDevice(t, broker.Address)
	device.Send("a,b/1", "sure")
	samples.Await(1)
	device.Post(bridge.Publication{Topic: "a,b/0", Payload: []byte("quick")})
	equal(t, "the samples", samples.Lines(2), []string{"a,b/1 sure", "a,b/0 quick"})
	contains(t, "the uptime", system.Await(1)[0].Payload, "seconds")
	equal(t, "the exit code", sluice.Stop(), 0)
	if strings.Contains(sluice.Output(), "away") {
		t.Errorf("a connection was lost:\n%s", sluice.Output())
	}
}

func TestKeysAndProperties(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Zenoh: `scope = "site/a"`}, `{"pattern": "#", "qos": "0/1/2"}`, `{"pattern": "plain/#", "retained": "drop"}`)
	samples, device := listen(s), s.Device()
	arrives := func(p bridge.Publication) rig.Sample {
		t.Helper()
		seen := len(samples.All())
		device.Post(p)
		return samples.Await(seen + 1)[seen]
	}
	for topic, key := range map[string]string{"a/*/**": "a/%2A/%2A%2A", "/a//b/": "%/a/%/b/%", "@x/x@y/$z?": "%40x/x@y/%24z%3F", "größe 5%": "größe 5%25"} {
		equal(t, "the key of "+topic, arrives(bridge.Publication{Topic: topic}).Key, "site/a/"+key)
	}

	binary := string([]byte{0, 1, 0xFF})
	got := arrives(bridge.Publication{
		Topic: "full", Payload: []byte(binary), QoS: 1, Retain: true, ContentType: "application/json", ResponseTopic: "answers", CorrelationData: []byte{0xFE},
		UserProperties: [][2]string{{"b", "1"}, {"a", "2"}, {"b", "3"}, {"mqtt.retain", "forged"}},
	})
	equal(t, "the payload and encoding", [2]string{got.Payload, got.Encoding}, [2]string{binary, "application/json"})
	equal(t, "the attachment", render.ReadAttachment([]byte(got.Attachment)), [][2]string{
		{"mqtt.retain", "true"}, {"mqtt.response_topic", "answers"}, {"mqtt.correlation_data", "\xFE"},
		{"b", "1"}, {"a", "2"}, {"b", "3"}, {"mqtt.user.mqtt.retain", "forged"},
	})
	long := strings.Repeat("x", 300)
	got = arrives(bridge.Publication{Topic: "long", QoS: 1, ContentType: long})
	equal(t, "a content type that Zenoh cannot carry", render.ReadAttachment([]byte(got.Attachment)), [][2]string{{"mqtt.content_type", long}})
	equal(t, "a bare message's attachment", arrives(bridge.Publication{Topic: "bare", QoS: 1}).Attachment, "")

	equal(t, "a clear under pass is a delete", arrives(bridge.Publication{Topic: "full", QoS: 1, Retain: true}).Deleted, true)
	got = arrives(bridge.Publication{Topic: "plain/x", QoS: 1, Retain: true})
	equal(t, "a clear under drop", got, rig.Sample{Key: "site/a/plain/x", Encoding: "zenoh/bytes", Time: got.Time})
}

// Mosquitto is known to grant some shared filters and then send nothing.
func TestEveryShapeOfPatternDelivers(t *testing.T) {
	t.Parallel()
	topics := map[string]string{"/lead/#": "/lead/x", "a//b": "a//b", "tail/": "tail/", "$own/+": "$own/x", "+/+/+/deep": "/x/y/deep", "+": "lone", "up/#": "up"}
	s := rig.StartStack(t, options{}, slices.Collect(maps.Keys(topics))...)
	device := s.Device()
	for pattern, topic := range topics {
		device.Send(topic, "x")
		equal(t, "forwarded under "+pattern, s.Settled(pattern, 1).Forwarded, 1)
	}
}

func TestStoredValuesAreNotReplayedUnderPass(t *testing.T) {
	t.Parallel()
	for _, bridgeKeys := range []string{"", "shared = false", "shared = false\nmqtt_ver = \"v4\""} {
		s := rig.NewStack(t, options{Bridge: bridgeKeys}, "r/#")
		samples, device := listen(s), s.Device()
		device.Retain("r/stored", "old")
		s.Start()
		device.Send("r/live", "new")
		equal(t, "the samples with "+bridgeKeys, samples.Lines(1), []string{"r/live new"})
	}
}

func TestOverlappingRowsGiveOneCopy(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{"MQTT 5": "", "MQTT 3.1.1": `mqtt_ver = "v4"`, "not shared": "shared = false"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rig.StartStack(t, options{Bridge: keys}, "hall/#", "hall/button", `{"pattern": "+/button", "ordered": false}`, `{"pattern": "#", "qos": "0"}`)
			if status, answer := s.Request(http.MethodPost, "/api/v1/scan", "{}"); status >= 300 {
				t.Fatalf("the scan: %d %s", status, answer)
			}
			samples, device := listen(s), s.Device()
			for range 100 {
				device.Send("hall/button", "toggle")
			}
			s.AwaitRow("hall/button", "has had every copy", func(row rig.Row) bool { return row.Counters.Surplus == 300 })
			equal(t, "forwarded", s.Settled("hall/button", 100).Forwarded, 100)
			equal(t, "the samples", len(samples.Await(100)), 100)
		})
	}
}

func TestSeveralBrokersAndTheirClientIDs(t *testing.T) {
	t.Parallel()
	hall, yard, router := rig.StartMosquitto(t), rig.StartMosquitto(t), rig.StartRouter(t)
	sluice := rig.NewSluice(t, `org_id = "acme"
		node_id = 7
		bridges = [{name = "hall", server = %q}, {name = "yard", server = %q, concurrent_client_limit = 2}]
		zenoh.connect = ["tcp/%s", "tcp/%s"]
		`+quickReplay, hall.Address, yard.Address, rig.FreeAddress(t), router.Address)
	sluice.SetPolicies(`{"pattern": "all/#", "ordered": false}`, "doors/#", `{"pattern": "doors/#", "bridge": "yard", "action": "deny"}`, `{"pattern": "x", "bridge": "hal"}`)
	sluice.Start()
	sluice.AwaitStatus("x", policy.Error, `did you mean "hall"?`)
	samples := rig.Join(t, router.Address).Collect("**", zenoh.Live)
	inHall, inYard := rig.NewDevice(t, hall.Address), rig.NewDevice(t, yard.Address)
	inYard.Send("doors/1", "yard")
	inYard.Send("all/1", "yard")
	samples.Await(1)
	inHall.Send("doors/1", "hall")
	equal(t, "the samples", samples.Lines(2), []string{"all/1 yard", "doors/1 hall"})
	contains(t, "the broker's log", yard.Output(), "as sluice-acme:yard:ingress:7:1000:1 (p5, c0", "as sluice-acme:yard:ingress:7:1000:2 (p5, c0")
	equal(t, "connections beyond the pool's size", strings.Count(yard.Output(), "ingress:7:1000:3"), 0)
}

func TestLargeAndOversizeMessages(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: `max_message_size = "1M"`, Bridge: "v5.receive_maximum = 2"}, "#")
	samples, device := listen(s), s.Device()
	for _, size := range []int{1<<20 + 1, 2 << 20, 3 << 20} { // more of them than the window, which each must leave
		device.Send("big", strings.Repeat("x", size))
	}
	largest := strings.Repeat("0123456789abcdef", 1<<16)
	device.Send("big", largest)
	if got := samples.Await(1)[0].Payload; got != largest {
		t.Errorf("a payload of %d bytes arrived, and not the largest that is allowed", len(got))
	}
	equal(t, "the drops", s.Settled("#", 4).Dropped, map[string]uint64{"too_large": 3})
	s.AwaitStatus("#", policy.Active, "max_message_size")
}
