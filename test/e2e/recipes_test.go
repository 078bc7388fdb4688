package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A fleetReport is one message of a healthy fleet. It gives a sample on each ROS topic, with these parts in its JSON, and no other.
type fleetReport struct {
	topic, payload string
	gives          map[string][]string
}

func applyRecipe(t *testing.T, s *rig.Stack, name string) {
	t.Helper()
	s.Start()
	if result := s.Run("policy", "apply", filepath.Join(rig.Root(), "recipes", name)); result.Code != 0 || result.Stderr != "" {
		t.Fatalf("policy apply: %+v", result)
	}
	rig.Until(t, "the recipe is in force", s.InForce)
}

// checkHealthy waits for some messages, and requires that nothing would set off an alert or a warning.
func checkHealthy(t *testing.T, s *rig.Stack, messages int) {
	t.Helper()
	var rows []rig.Row
	rig.Until(t, "the messages are dealt with", func() bool {
		done := uint64(0)
		rows = s.Rows()
		for _, row := range rows {
			done += row.Counters.Received - row.Counters.Queued
		}
		return done >= uint64(messages)
	})
	for _, row := range rows {
		reasons := slices.Collect(maps.Keys(row.Counters.Dropped))
		for _, output := range row.Counters.Outputs {
			reasons = slices.AppendSeq(reasons, maps.Keys(output.Dropped))
		}
		reasons = slices.DeleteFunc(reasons, func(reason string) bool { return reason == "filtered" || reason == "denied" })
		if row.Status != policy.Active || row.Detail != "" || len(reasons) > 0 {
			t.Errorf("%s is %s with %q, and dropped as %q: %+v", row.Pattern, row.Status, row.Detail, reasons, s.Status().Drops)
		}
	}
}

// rosMessages returns the JSON of some samples, by ROS topic.
func rosMessages(t *testing.T, samples []rig.Sample) map[string]string {
	t.Helper()
	catalog, err := ros2.NewCatalog(ros2.Options{})
	rig.Must(t, err)
	messages := map[string]string{}
	for _, sample := range samples {
		decoded, err := catalog.Decode(sample.Key, []byte(sample.Payload))
		rig.Must(t, err)
		messages[decoded.Topic] += string(decoded.Message)
	}
	return messages
}

// playFleet sends each report, and checks what it gives. Then the topics in stored, and only they, must have history.
func playFleet(t *testing.T, s *rig.Stack, reports []fleetReport, stored ...string) {
	t.Helper()
	peer, device := s.Peer(), s.Device()
	samples, seen := peer.Collect("0/**", zenoh.Live), 0
	for i, report := range reports {
		device.Post(bridge.Publication{Topic: report.topic, Payload: []byte(report.payload), QoS: 1, Retain: strings.HasSuffix(report.topic, "LWT")})
		checkHealthy(t, s, i+1)
		all := samples.Await(seen + len(report.gives))
		got := rosMessages(t, all[seen:])
		equal(t, "the topics for "+report.payload, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(report.gives)))
		for name, parts := range report.gives {
			contains(t, name, got[name], parts...)
		}
		seen = len(all)
	}
	var history []rig.Sample
	rig.Until(t, "the cache answers", func() bool {
		history = nil
		for key, payload := range peer.Values("0/**") {
			history = append(history, rig.Sample{Key: key, Payload: payload})
		}
		return len(history) >= len(stored)
	})
	equal(t, "the topics with history", slices.Sorted(maps.Keys(rosMessages(t, history))), slices.Sorted(slices.Values(stored)))
}

const rosTrue, rosFalse = `{"data":true}`, `{"data":false}`

func TestTheVDA5050Recipe(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay})
	applyRecipe(t, s, "vda5050.json")
	const (
		amr, at = "uagv/v2/acme/amr-7/", "/fleet/acme/amr_7/"
		header  = `{"headerId": 1, "timestamp": "2026-03-09T08:15:42.37Z", "version": "2.0.0", "manufacturer": "acme", "serialNumber": "amr-7", `
		stamp   = `"stamp":{"sec":1773044142,"nanosec":370000000}`
		place   = `"agvPosition": {"x": 14, "y": -3.75, "theta": 0, "mapId": "hall", "positionInitialized": true}`
	)
	frame := []string{stamp, `"frame_id":"hall"`, `"child_frame_id":"acme/amr-7/base_link"`, `"translation":{"x":14,"y":-3.75,"z":0}`, `"w":1`}
	factsheet := header + `"typeSpecification": {"seriesName": "Träger"}}`
	quoted, _ := json.Marshal(factsheet)
	playFleet(t, s, []fleetReport{
		{amr + "connection", header + `"connectionState": "ONLINE"}`, map[string][]string{at + "online": {rosTrue}}},
		{amr + "factsheet", factsheet, map[string][]string{at + "factsheet": {string(quoted)}}},
		{amr + "state", header + `"driving": false, "operatingMode": "MANUAL", "batteryState": {"batteryCharge": 50, "charging": true},
			"errors": [], "safetyState": {"eStop": "NONE", "fieldViolation": false}}`, map[string][]string{
			at + "battery": {stamp, `"voltage":"NaN","temperature":"NaN","current":"NaN","charge":"NaN"`, `"percentage":0.5,"power_supply_status":1`},
			at + "mode":    {"MANUAL"}, at + "driving": {rosFalse}, at + "emergency_stop": {rosFalse}, at + "diagnostics": {`"status":[]`},
		}},
		{amr + "state", header + place + `, "driving": true, "operatingMode": "AUTOMATIC", "safetyState": {"eStop": "REMOTE", "fieldViolation": false},
			"batteryState": {"batteryCharge": 25, "batteryVoltage": 48.25, "charging": false}, "errors": [
			{"errorType": "noRoute", "errorLevel": "WARNING", "errorDescription": null, "errorReferences": null},
			{"errorType": "lift", "errorLevel": "FATAL", "errorDescription": "stuck", "errorReferences": [{"referenceKey": "nodeId", "referenceValue": "n4"}]}]}`,
			map[string][]string{
				at + "battery": {`"voltage":48.25`, `"power_supply_status":2`}, at + "mode": {"AUTOMATIC"}, at + "driving": {rosTrue}, at + "emergency_stop": {rosTrue},
				at + "diagnostics": {`[{"level":1,"name":"noRoute","message":"","hardware_id":"acme/amr-7","values":[]},` +
					`{"level":2,"name":"lift","message":"stuck","hardware_id":"acme/amr-7","values":[{"key":"nodeId","value":"n4"}]}]`},
				at + "pose": {`"frame_id":"hall"`, `"x":14,"y":-3.75`}, "/tf": frame,
			}},
		{amr + "visualization", header + `"velocity": {"vx": 0.5}}`, nil},
		{amr + "visualization", header + strings.Replace(place, "true", "false", 1) + "}", nil},
		{amr + "visualization", header + place + "}", map[string][]string{"/tf": frame}},
		{amr + "connection", header + `"connectionState": "CONNECTIONBROKEN"}`, map[string][]string{at + "online": {rosFalse}}},
	}, at+"online", at+"factsheet")

	node, vehicle := s.ROSNode(), s.Inbox("uagv/v2/+/+/+")
	node.AwaitOffers(ros2.SubscriberKind, at+"cancel_order", at+"instant_actions", at+"order", at+"pause")
	node.Publish(at+"order", stringType, `{"data": "{\"orderId\": \"o1\"}"}`)
	equal(t, "the order", vehicle.Lines(1), []string{amr + `order {"orderId": "o1"}`})
	node.Publish(at+"pause", "std_msgs/Bool", rosTrue)
	node.Publish(at+"cancel_order", "std_msgs/Empty", "{}")
	for i, action := range []string{"startPause", "cancelOrder"} {
		const now = `"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"`
		want := fmt.Sprintf(`^%sinstantActions {"headerId":%d,"timestamp":%s,"version":"2.0.0","manufacturer":"acme","serialNumber":"amr-7",`+
			`"actions":\[{"actionId":%[3]s,"blockingType":"HARD","actionType":"%s"}]}$`, amr, i+1, now, action)
		if got := vehicle.Lines(3)[i+1]; !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	checkHealthy(t, s, 11)
}

func TestTheZigbee2MQTTRecipe(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay})
	device := s.Device()
	device.Retain("zigbee2mqtt/door", `{"contact": true}`)
	device.Retain("zigbee2mqtt/door/availability", `{"state":"online"}`)
	device.Retain("zigbee2mqtt/bridge/state", "online")
	applyRecipe(t, s, "zigbee2mqtt.json")
	const kitchen = "/zigbee/u041au0443u0445u043du044f/"
	playFleet(t, s, []fleetReport{
		{"zigbee2mqtt/lamp", `{"brightness": 180, "state": "OFF", "power_on_behavior": "on"}`, map[string][]string{"/zigbee/lamp/on": {rosFalse}}},
		{"zigbee2mqtt/plug", `{"state": "ON", "voltage": 230, "power": 41.5}`, map[string][]string{"/zigbee/plug/on": {rosTrue}, "/zigbee/plug/power": {"41.5"}}},
		{"zigbee2mqtt/blind", `{"state": "OPEN", "battery": null, "position": 100}`, nil},
		{"zigbee2mqtt/Кухня", `{"battery": 75, "battery_low": false, "voltage": 3000, "temperature": 21.5, "humidity": 40}`, map[string][]string{
			kitchen + "battery": {`"voltage":3,`, `"current":"NaN"`, `"percentage":0.75`}, kitchen + "temperature": {"21.5"}, kitchen + "humidity": {`"relative_humidity":0.4,`},
		}},
		{"zigbee2mqtt/hall", `{"occupancy": true, "water_leak": false}`, map[string][]string{"/zigbee/hall/occupancy": {rosTrue}, "/zigbee/hall/water_leak": {rosFalse}}},
	}, "/zigbee/door/contact", "/zigbee/door/online", "/zigbee/bridge/online", "/zigbee/lamp/on", "/zigbee/plug/on", "/zigbee/plug/power",
		kitchen+"battery", kitchen+"temperature", kitchen+"humidity", "/zigbee/hall/occupancy", "/zigbee/hall/water_leak")

	node, lamps := s.ROSNode(), s.Inbox("zigbee2mqtt/+/set")
	node.Publish(kitchen+"set_on", "std_msgs/Bool", rosTrue)
	node.Publish("/zigbee/lamp/set", stringType, `{"data": "{\"brightness\": 9}"}`)
	equal(t, "the commands", lamps.Lines(2), []string{`zigbee2mqtt/Кухня/set {"state":"ON"}`, `zigbee2mqtt/lamp/set {"brightness": 9}`})
	rig.NewInbox(t, s.Broker.Address, "zigbee2mqtt/bridge/request/#", func(coordinator *rig.Device, m *message.Message) {
		var request struct {
			Time        int
			Transaction json.RawMessage
		}
		_ = json.Unmarshal(m.Payload, &request)
		verdict := map[bool]string{true: `"ok"`, false: `"error","error":"no adapter"`}[request.Time == 0]
		for _, transaction := range []string{`"another's"`, string(request.Transaction)} {
			answer := fmt.Appendf(nil, `{"status":%s,"transaction":%s}`, verdict, transaction)
			_ = coordinator.Publish(t.Context(), bridge.Publication{Topic: strings.Replace(string(m.Topic), "request", "response", 1), Payload: answer, QoS: 1})
		}
	})
	answer, err := node.Request("zigbee2mqtt/bridge/request/device/rename", `{"from": "a", "to": "b", "transaction": "t7"}`)
	rig.Must(t, err)
	equal(t, "the answer", answer, `{"status":"ok","transaction":"t7"}`)
	equal(t, "closing the network", node.CallService("/zigbee/bridge/permit_join", setBoolType, rosFalse), `{"success":true,"message":""}`)
	equal(t, "opening it", node.CallService("/zigbee/bridge/permit_join", setBoolType, rosTrue), `{"success":false,"message":"no adapter"}`)
	checkHealthy(t, s, 10)
}

func TestTheTasmotaRecipe(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay})
	applyRecipe(t, s, "tasmota.json")
	const at = "/tasmota/plug_1/"
	playFleet(t, s, []fleetReport{
		{"tele/plug-1/LWT", "Online", map[string][]string{at + "online": {rosTrue}}},
		{"stat/plug-1/RESULT", `{"POWER":"ON"}`, nil},
		{"stat/plug-1/POWER", "ON", map[string][]string{at + "POWER": {rosTrue}}},
		{"stat/plug-1/POWER2", "OFF", map[string][]string{at + "POWER2": {rosFalse}}},
		{"tele/plug-1/SENSOR", `{"Time":"1970-01-01T00:00:12","ENERGY":{"Power":41,"Voltage":230}}`, map[string][]string{at + "watts": {"41"}}},
		{"tele/plug-1/SENSOR", `{"ENERGY":{"Power":[41,0]}}`, map[string][]string{at + "channel_watts": {"[41,0]"}}},
		{"tele/plug-1/SENSOR", `{"AM2301":{"Temperature":null,"Humidity":null},"DS18B20":{"Id":"01","Temperature":55.2},"TempUnit":"C"}`, map[string][]string{
			at + "am2301/temperature": {`"temperature":"NaN"`}, at + "am2301/humidity": {`"NaN"`}, at + "ds18b20/temperature": {"55.2"},
		}},
		{"tele/plug-1/SENSOR", `{"BME280":{"Temperature":20.5,"Humidity":50,"Pressure":1013},"PressureUnit":"hPa","TempUnit":"C"}`, map[string][]string{
			at + "bme280/temperature": {"20.5"}, at + "bme280/humidity": {":0.5,"}, at + "bme280/pressure": {"101300"},
		}},
	}, at+"online", at+"POWER", at+"POWER2")

	node, results := s.ROSNode(), s.Peer().Collect("stat/*/RESULT", zenoh.Live)
	relays(t, s)
	node.AwaitOffers(ros2.ServerKind, at+"set_power")
	equal(t, "the response", node.CallService(at+"set_power", setBoolType, rosFalse), `{"success":true,"message":"OFF"}`)
	answer, err := node.Request("cmnd/plug-1/Power1", "ON")
	rig.Must(t, err)
	equal(t, "the answer", answer, `{"POWER":"ON"}`)
	equal(t, "the results in the mesh", results.Lines(2), []string{`stat/plug-1/RESULT {"POWER":"OFF"}`, `stat/plug-1/RESULT {"POWER":"ON"}`})
	checkHealthy(t, s, 12)
}

func TestTheTwistRecipe(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay})
	applyRecipe(t, s, "twist.json")
	node, robot := s.ROSNode(), s.Inbox("robots/+/cmd_vel")
	robot.Send("robots/amr-7/odometry", "{}")
	node.AwaitOffers(ros2.SubscriberKind, "/robots/amr_7/cmd_vel")
	node.Publish("/robots/amr_7/cmd_vel", twistType, `{"linear": {"x": 0.5}, "angular": {"z": -1}}`)
	equal(t, "the command", robot.Lines(1), []string{`robots/amr-7/cmd_vel {"linear":{"x":0.5,"y":0,"z":0},"angular":{"x":0,"y":0,"z":-1}}`})
	checkHealthy(t, s, 2)
}

func TestTheSparkplugRecipeKeepsOrderAndBirths(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay})
	applyRecipe(t, s, "sparkplug-b.json")
	samples, device := listen(s), s.Device()
	// A host needs the sequence numbers in order across all of a node's topics, and none of these is retained.
	topics := []string{"NBIRTH/edge", "DBIRTH/edge/press"}
	for range 50 {
		topics = append(topics, "NDATA/edge", "DDATA/edge/press")
	}
	var want []string
	for sequence, topic := range topics {
		payload := fmt.Sprintf("\x18%c", sequence)
		device.Post(bridge.Publication{Topic: "spBv1.0/plant/" + topic, Payload: []byte(payload)})
		want = append(want, "spBv1.0/plant/"+topic+" "+payload)
	}
	equal(t, "the samples", samples.Lines(len(want)), want)
	edge, host := s.Inbox("spBv1.0/+/+/#"), s.Peer()
	host.Command("spBv1.0/plant/NCMD/edge", "rebirth")
	host.Command("spBv1.0/plant/DCMD/edge/press", "start")
	equal(t, "the commands", edge.Lines(2), []string{"spBv1.0/plant/NCMD/edge rebirth", "spBv1.0/plant/DCMD/edge/press start"})
	checkHealthy(t, s, len(topics)+2)

	s.Stop()
	s.Start()
	peer := s.Peer()
	rig.Until(t, "the cache answers", func() bool { return len(peer.Values("spBv1.0/**")) > 0 })
	equal(t, "the values after a restart", peer.Values("spBv1.0/**"), map[string]string{
		"spBv1.0/plant/NBIRTH/edge": "\x18\x00", "spBv1.0/plant/DBIRTH/edge/press": "\x18\x01",
		"spBv1.0/plant/NDATA/edge": "\x18\x64", "spBv1.0/plant/DDATA/edge/press": "\x18\x65",
	})
}
