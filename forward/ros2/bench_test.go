package ros2

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
)

// state is a VDA 5050 state of 600 bytes.
var state = []byte(`{"headerId":41872,"timestamp":"2026-03-09T08:15:42.370Z","version":"2.0.0","manufacturer":"examplebots",` +
	`"serialNumber":"robot-17","orderId":"pick-20260309-77","orderUpdateId":3,"lastNodeId":"dock-2","lastNodeSequenceId":4,` +
	`"nodeStates":[],"edgeStates":[],"driving":true,"paused":false,"zoneSetId":"b","actionStates":[],` +
	`"agvPosition":{"x":14.215,"y":-3.75,"theta":1.5708,"mapId":"hall-b","positionInitialized":true},` +
	`"batteryState":{"batteryCharge":62.5,"batteryVoltage":48.25,"charging":false,"reach":51200},` +
	`"operatingMode":"AUTOMATIC","errors":[],"safetyState":{"eStop":"NONE","fieldViolation":false}}`)

var stateToBattery = battery(`"header.stamp": "timestamp", "serial_number": "serialNumber", "present": {"value": true},
	"percentage": {"path": "batteryState.batteryCharge", "scale": 0.01},
	"voltage": {"path": "batteryState.batteryVoltage", "optional": true, "default": "NaN"},
	"power_supply_status": {"path": "batteryState.charging", "map": {"true": 1, "false": 2}}`)

func TestBenchmarkPayload(t *testing.T) {
	if len(state) != 600 {
		t.Errorf("got %d bytes, want 600", len(state))
	}
	catalog := newCatalog("")
	output := compileOne(t, catalog, Source{}, stateToBattery)
	checkMessage(t, catalog, output, must(encode(output, nil, state, arrived)), `{"header": {"stamp": {"sec": 1773044142, "nanosec": 370000000}},
		"serial_number": "robot-17", "present": true, "percentage": 0.625, "voltage": 48.25, "power_supply_status": 2}`)
}

func measure(b *testing.B, convert func() error) {
	b.Helper()
	b.ReportAllocs()
	b.SetBytes(int64(len(state)))
	for b.Loop() {
		if err := convert(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}

func BenchmarkBatteryState(b *testing.B) {
	output := compileOne(b, newCatalog(""), Source{}, stateToBattery)
	var message []byte
	measure(b, func() (err error) {
		message, err = encode(output, message[:0], state, arrived)
		return err
	})
}

func BenchmarkEach(b *testing.B) {
	output := compileOne(b, newCatalog(""), fleet, spec("diagnostic_msgs/DiagnosticArray", `"fields": {"status": {"each": "errors", "fields": {
		"level": {"path": "errorLevel", "map": {"WARNING": 1}}, "name": "errorType", "hardware_id": {"template": "$1"}}}}`))
	failing := bytes.Replace(state, []byte(`"errors":[]`), []byte(`"errors":[`+strings.Repeat(`,{"errorType":"noRoute","errorLevel":"WARNING"}`, 10)[1:]+`]`), 1)
	var message []byte
	measure(b, func() (err error) {
		message, err = encode(output, message[:0], failing, arrived)
		return err
	})
}

// BenchmarkEncodingJSON decodes only the values that BenchmarkBatteryState reads, which is the
// least that encoding/json could be asked to do.
func BenchmarkEncodingJSON(b *testing.B) {
	var decoded struct {
		Timestamp    time.Time `json:"timestamp"`
		SerialNumber string    `json:"serialNumber"`
		BatteryState struct {
			BatteryCharge  float64 `json:"batteryCharge"`
			BatteryVoltage float64 `json:"batteryVoltage"`
			Charging       bool    `json:"charging"`
		} `json:"batteryState"`
	}
	measure(b, func() error { return json.Unmarshal(state, &decoded) })
}
