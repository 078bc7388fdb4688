package ros2

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
	"github.com/sluice-bridge/sluice/policy/payload"
)

type deviceCase struct {
	Case, Pattern, Topic, Payload string
	Outputs                       []struct {
		Output, Differs json.RawMessage
		Name, Refused   string
		Filtered        bool
	}
}

func deviceCases() (cases []deviceCase) {
	return *must(&cases, json.Unmarshal(fixture("devices.json"), &cases))
}

func TestDevices(t *testing.T) {
	catalog := newCatalog("")
	for _, c := range deviceCases() {
		t.Run(c.Case, func(t *testing.T) {
			for _, want := range c.Outputs {
				output := compileOne(t, catalog, Source{Pattern: c.Pattern}, string(want.Output))
				message, err := encode(output, nil, []byte(c.Payload), arrived)
				switch {
				case want.Filtered != errors.Is(err, payload.ErrFiltered):
					t.Errorf("got %v, want filtered to be %t", err, want.Filtered)
				case want.Filtered:
				case want.Refused != "":
					checkError(t, err, want.Refused)
				case err != nil:
					t.Error(err)
				default:
					checkMessage(t, catalog, output, message, string(want.Differs))
					if name, _, err := output.Target([]byte(c.Topic), []byte(c.Topic)); name != want.Name {
						t.Errorf("got name %q, %v; want %q", name, err, want.Name)
					}
				}
			}
		})
	}
}

// encodeCase wants the values that differ from the type's defaults, or a part of the error.
type encodeCase struct{ typeName, rest, payload, want string }

const (
	asText   = `"format": "text"`
	asBytes  = `"format": "bytes"`
	asCDR    = `"format": "cdr"`
	stamp    = `"fields": {"stamp": "t"}`
	inBerlin = `"fields": {"stamp": {"path": "t", "zone": "Europe/Berlin"}}`
	corners  = `"fields": {"points": {"each": "c", "fields": {"x": "0", "y": "1"}}}`
	maybeY   = `"fields": {"x": "x", "y": {"path": "at.north", "optional": true}}`
	maybeID  = `"fields": {"stamp": "t", "frame_id": {"path": "f", "optional": true, "default": "map"}}`
	onOff    = `"fields": {"data": {"path": "s", "map": {"1": true, "off": false}}}`
)

var accepted = []encodeCase{
	{"geometry_msgs/Twist", "", `{"linear": {"x": 1, "note": [{}]}, "extra": 2}`, `{"linear": {"x": 1}}`},
	{"geometry_msgs/Point", "", "\uFEFF {\r\n\t\"y\" : \" 2.5 \"\r\n}\r\n", `{"y": 2.5}`},
	{"std_msgs/Int64", "", `{"data": -9223372036854775808}`, `{"data": -9223372036854775808}`},
	{"std_msgs/UInt64", "", `{"data": "18446744073709551615"}`, `{"data": 18446744073709551615}`},
	{"std_msgs/UInt8", "", `{"data": 2.0e1}`, `{"data": 20}`},
	{"std_msgs/String", "", `{"data": "a\n\u00e9\ud83e\udd16"}`, `{"data": "a\né🤖"}`},
	{"std_msgs/UInt8MultiArray", "", `{"data": "AQID"}`, `{"data": [1, 2, 3]}`},
	{"std_msgs/Int8", "", `{"data": 1, "x": "` + strings.Repeat(`[\"`, 99) + `", "y": ` + nested(payload.MaxDepth-1) + `}`, `{"data": 1}`},
	{"tf2_msgs/TFMessage", "", `{"transforms": [{"child_frame_id": "c"}]}`, `{"transforms": [{"child_frame_id": "c",
		"header": {"stamp": {"sec": 1800000000, "nanosec": 5}, "frame_id": ""},
		"transform": {"translation": {"x": 0, "y": 0, "z": 0}, "rotation": {"x": 0, "y": 0, "z": 0, "w": 1}}}]}`},
	{"sensor_msgs/NavSatFix", "", `{"latitude": 1}`, `{"latitude": 1, "status": {"status": -2}}`},
	{"demo/Defaults", "", `{"mode": 0}`,
		`{"mode": 0, "armed": true, "limit": 2.5, "label": "bay #4", "offsets": [-1, 0, 1], "tags": ["a,b", "c"]}`},

	{"geometry_msgs/Point", `"fields": {"x": "p.0", "y": "p[1].v", "z": "a\\.b"}`, `{"p": [1, {"v": 2}], "a.b": 3}`, `{"x": 1, "y": 2, "z": 3}`},
	{"geometry_msgs/Point", `"fields": {"x": "température"}`, `{"\u00e9": 0, "temp\u00e9rature": 4}`, `{"x": 4}`},
	{"geometry_msgs/Point", "", `{"\u0078": 4, "\/": {"\u0079": [ ], "z": { }} }`, `{"x": 4}`},
	{"geometry_msgs/Point", `"fields": {"x": "[1]"}`, `[4, 5]`, `{"x": 5}`},
	{"geometry_msgs/Twist", `"fields": {"linear": "v", "angular.z": "v.turn"}`, `{"v": {"x": 1, "turn": 2}}`, `{"linear": {"x": 1}, "angular": {"z": 2}}`},
	{"geometry_msgs/Point", `"fields": {".": "at"}`, `{"at": {"x": 1}}`, `{"x": 1}`},
	{"std_msgs/Float64", `"fields": {"data": {"path": ".", "scale": 0.01}}`, `57`, `{"data": 0.57}`},
	{"std_msgs/Int16", `"fields": {"data": {"path": ".", "scale": 100}}`, `-0.29`, `{"data": -29}`},
	{"std_msgs/String", `"fields": {"data": "id"}`, `{"id": 42}`, `{"data": "42"}`},
	{"std_msgs/Bool", onOff, `{"s": 1.0}`, `{"data": true}`},
	{"sensor_msgs/BatteryState", `"fields": {"cell_voltage": {"path": "mv", "scale": 0.001}, "charge": {"path": "c", "scale": 9, "optional": true, "default": 2}}`,
		`{"mv": [3500, "3250"]}`, `{"cell_voltage": [3.5, 3.25], "charge": 2}`},
	{"sensor_msgs/Joy", `"fields": {"buttons": {"path": "b", "map": {"up": 0, "down": 1}}}`, `{"b": ["down", "up"]}`, `{"buttons": [1, 0]}`},
	{"sensor_msgs/JointState", `"fields": {"name": {"value": ["l", "r"]}, "position.1": "r", "position[0]": "l"}`,
		`{"l": 1, "r": 2}`, `{"name": ["l", "r"], "position": [1, 2]}`},
	{"demo/Defaults", `"fields": {"offsets.1": "a", "offsets.2": {"path": "b", "optional": true}}`, `{"a": 7}`, `{"offsets": [-1, 7, 1]}`},
	{"geometry_msgs/Pose", `"fields": {"orientation": {"yaw": "a"}}`, `{"a": 0}`, `{"orientation": {"z": 0, "w": 1}}`},

	{"geometry_msgs/Point", "", `{"x": null, "y": 4}`, `{"x": "NaN", "y": 4}`},
	{"geometry_msgs/Point", "", `{"x": -nan, "y": Infinity, "z": -inf}`, `{"x": "NaN", "y": "Infinity", "z": "-Infinity"}`},
	{"geometry_msgs/Point", "", `{"x": 1, "x": 1, "max": 2, "yaw": 3}`, `{"x": 1}`},
	{"sensor_msgs/NavSatFix", "", `{"latitude": null, "longitude": null}`, `{"latitude": "NaN", "longitude": "NaN", "altitude": "NaN"}`},
	{"sensor_msgs/BatteryState", "", `{"voltage": 12, "cell_voltage": [4, null]}`, `{"voltage": 12, "percentage": "NaN", "current": "NaN", "cell_voltage": [4, "NaN"]}`},
	{"sensor_msgs/BatteryState", `"fields": {"voltage": "v"}`, `{"v": 12}`, `{"voltage": 12, "percentage": "NaN", "temperature": "NaN", "charge": "NaN"}`},
	{"sensor_msgs/Temperature", "", `{"temperature": 20}`, `{"temperature": 20, "variance": 0}`},
	{"geometry_msgs/Point", maybeY, `{"x": 1, "at": null}`, `{"x": 1, "y": "NaN", "z": 0}`},
	{"geometry_msgs/Point", maybeY, `{"x": 1, "at": {"north2": 5, "south": 1}}`, `{"x": 1, "y": "NaN"}`},
	{"geometry_msgs/Point", `"fields": {"x": {"path": "a", "optional": true, "default": 1}}`, `{"a": null}`, `{"x": "NaN"}`},
	{"geometry_msgs/Pose", `"fields": {"position.x": "x", "orientation": {"yaw": "a", "optional": true}}`, `{"x": 1}`,
		`{"position": {"x": 1}, "orientation": {"x": "NaN", "y": "NaN", "z": "NaN", "w": "NaN"}}`},
	{"demo/Defaults", `"fields": {"mode": "m", "limit": {"path": "l", "optional": true}}`, `{"m": 0}`, `{"mode": 0, "limit": 2.5}`},
	{"std_msgs/Header", maybeID, `{"t": 1, "f": null}`, `{"stamp": {"sec": 1, "nanosec": 0}, "frame_id": "map"}`},
	{"std_msgs/Int8", `"fields": {"data": {"path": ".", "map": {"null": -1}}}`, `null`, `{"data": -1}`},
	{"std_msgs/Float64", asText, "7.5\x00", `{"data": 7.5}`},
	{"std_msgs/Int8MultiArray", "", `{"data": [1, 2, ], }`, `{"data": [1, 2]}`},
	{"std_msgs/Float64", asText, "null", `{"data": "NaN"}`},
	{"std_msgs/String", asText, "idle \x00\x00", `{"data": "idle "}`},
	{"std_msgs/Float64", `"fields": {"data": "good"}`, "{\"good\": 7.5, \"dead\": nan, \"log\": \"a\tb C:\\dir\"}\r\n\x00", `{"data": 7.5}`},

	{"std_msgs/Header", `"fields": {"frame_id": {"template": "${1}/base_link"}}`, `{}`, `{"frame_id": "amr-7/base_link"}`},
	{"std_msgs/Int8", asText + `, "fields": {"data": {"template": "$2"}}`, `x`, `{"data": 12}`},
	{"geometry_msgs/Polygon", corners, `{"c": [[1, 2], [3, null]]}`, `{"points": [{"x": 1, "y": 2, "z": 0}, {"x": 3, "y": "NaN", "z": 0}]}`},
	{"geometry_msgs/Polygon", corners, `{"c": [ ]}`, `{"points": []}`},
	{"sensor_msgs/JointState", `"fields": {"name": {"each": "j", "when": {"p": {"exists": true}}, "fields": {".": "n"}}, "effort": {"each": "e", "optional": true, "fields": {".": "v"}}}`,
		`{"j": [{"n": "a", "p": 1}, {"n": "b"}, {"n": "c", "p": 0}]}`, `{"name": ["a", "c"]}`},
	{"std_msgs/Int8", `"when": {"k": {"exists": true}, "gone": {"exists": false}}`, `{"k": false, "gone": null, "data": 1}`, `{"data": 1}`},

	{"std_msgs/Header", stamp, `{"t": 1773044142.123456789}`, `{"stamp": {"sec": 1773044142, "nanosec": 123456789}}`},
	{"std_msgs/Header", stamp, `{"t": "1.5e3"}`, `{"stamp": {"sec": 1500, "nanosec": 0}}`},
	{"std_msgs/Header", stamp, `{"t": "2026-03-09T13:45:42.123456789+05:30"}`, `{"stamp": {"sec": 1773044142, "nanosec": 123456789}}`},
	{"std_msgs/Header", inBerlin, `{"t": "2026-03-09 03:15:42-0500"}`, `{"stamp": {"sec": 1773044142, "nanosec": 0}}`},
	{"std_msgs/Header", inBerlin, `{"t": "2026-03-09 09:15:42"}`, `{"stamp": {"sec": 1773044142, "nanosec": 0}}`},
	{"std_msgs/Header", `"fields": {"stamp": {"path": "t", "scale": 0.001}}`, `{"t": 1773044142371}`, `{"stamp": {"sec": 1773044142, "nanosec": 371000000}}`},
	{"std_msgs/Header", `"fields": {"stamp": {"path": "t", "optional": true}, "frame_id": "f"}`, `{"f": "a"}`,
		`{"stamp": {"sec": 1800000000, "nanosec": 5}, "frame_id": "a"}`},
	{"builtin_interfaces/Duration", asText, "-1.25", `{"sec": -2, "nanosec": 750000000}`},

	{"std_msgs/Int8", `"when": {"k": ["a", 2], "gone": null}`, `{"k": 2.0, "data": 1}`, `{"data": 1}`},
	{"std_msgs/Bool", asText + `, "when": {".": "pressed"}, "fields": {"data": {"value": true}}`, "pressed\n", `{"data": true}`},
	{"std_msgs/Bool", `"format": " Text"`, "TRUE\r\n", `{"data": true}`},
	{"std_msgs/Bool", asText, "1", `{"data": true}`},
	{"std_msgs/Int32", asText, "\uFEFF +7\n", `{"data": 7}`},
	{"std_msgs/String", asText, ` {"a": 1} `, `{"data": " {\"a\": 1} "}`},
	{"std_msgs/Empty", asText, "anything", `{}`},
	{"std_msgs/ByteMultiArray", asBytes, "\xef\xbb\xbf\x00", `{"data": [239, 187, 191, 0]}`},
	{"sensor_msgs/CompressedImage", asBytes + `, "fields": {"format": {"value": "jpeg"}}`, "\xff\xd8", `{"format": "jpeg", "data": [255, 216]}`},
	{"std_msgs/Int16", asCDR, "\x00\x00\x00\x00\xff\xfe", `{"data": -2}`},
	{"std_msgs/Int16", asCDR, "\x00\x01\x00\x02\x01\x00\x00\x00", `{"data": 1}`},
}

var refused = []encodeCase{
	{"std_msgs/Int8", "", ``, "not valid JSON: it ends too soon"},
	{"std_msgs/Int8", "", `{"data": 01}`, `unexpected "01}" at byte 9`},
	{"std_msgs/Int8", "", `{"data": 1`, "not valid JSON"},
	{"std_msgs/Int8", "", `{"data": 1} {"data": 2}`, "something follows"},
	{"std_msgs/Int8", `"fields": {"data": "a"}`, `{"a": 1, "unread": [1,,2]}`, "not valid JSON"},
	{"std_msgs/Int8", `"fields": {"data": "a"}`, `{"a": 1, "unread": None}`, "not valid JSON"},
	{"std_msgs/Int8", `"fields": {"data": "a.b"}`, `{"a": {"b": 1}, "a": {}}`, `key "a" appears twice`},
	{"std_msgs/Int8", "", `{"data": 1, "data": 2}`, `key "data" appears twice`},
	{"std_msgs/Int8", "", `{"data": 1, "y": ` + nested(payload.MaxDepth) + `}`, "deeper than the limit of 10000"},
	{"std_msgs/Int8", "", `{}`, "fills no field"},
	{"std_msgs/Int8", "", `{"data": null}`, "field data: null is not a number"},
	{"std_msgs/Int8", "", `null`, "null is not an object"},
	{"std_msgs/Int8", "", `5`, "5 is not an object"},
	{"geometry_msgs/Twist", "", `{"linear": {}, "speed": 1}`, "fills no field"},
	{"geometry_msgs/Twist", "", `{"linear": {"forward": 1}, "angular": {"z": 1}}`, "field linear: the payload fills no field"},
	{"geometry_msgs/Twist", `"fields": {"linear": "v", "angular.z": "w"}`, `{"v": {}, "w": 1}`, "field linear: the payload fills no field"},
	{"geometry_msgs/Point", `"fields": {"x": {"path": "a", "optional": true, "default": 1}, "y": {"value": 1}}`, `{}`, "none of the values"},
	{"geometry_msgs/Twist", `"fields": {"linear.x": "a.b"}`, `{"a": 1}`, `field linear.x: the payload has no value at "a.b"`},

	{"geometry_msgs/Twist", "", `{"Linear": {"x": 1}, "angular": {"z": 1}}`, `field linear: it is missing, but there is a key "Linear"`},
	{"geometry_msgs/Twist", "", `{"linaer": {"x": 1}, "angular": {"z": 1}}`, `key "linaer"`},
	{"geometry_msgs/Twist", "", `{"linear": {"X": 1, "y": 0}}`, `field linear.x: it is missing`},
	{"geometry_msgs/Twist", "", `{"linear": {"x": 1}, "angular": null}`, "field angular: null is not an object"},
	{"sensor_msgs/NavSatFix", "", `{"lat": 1, "lng": 2, "altitude": 3}`, `field latitude: it is missing, but there is a key "lat"`},
	{"geometry_msgs/Quaternion", "", `{"x": 0, "y": 0, "z": 1}`, "field w: it is missing"},
	{"std_msgs/Header", "", `{"stamp": {"nanosec": 5}}`, "field stamp.sec: it is missing"},
	{"std_msgs/Header", "", `{"stamp": null, "frame_id": "a"}`, "field stamp: null is neither"},
	{"std_msgs/Bool", "", `{"data": null}`, "null is not true or false"},
	{"std_msgs/String", `"fields": {"data": "a"}`, `{"a": null}`, "null is not a string"},
	{"sensor_msgs/BatteryState", `"fields": {"voltage": "v", "present": {"path": "p", "optional": true}}`, `{"v": 1, "p": null}`, "field present: null"},
	{"geometry_msgs/Point", maybeY, `{"x": 1, "at": {"North": 2}}`, `field y: the payload has no value at "at.north", but it has the key "North"`},
	{"geometry_msgs/Point", maybeY, `{"x": 1, "At": {"north": 2}}`, `it has the key "At"`},
	{"geometry_msgs/Point", maybeY, `{"x": 1, "at": [1, 2]}`, `an array has no key "north"`},
	{"geometry_msgs/Pose", `"fields": {"orientation": {"yaw": "a"}}`, `{"a": null}`, "field orientation: null is not a number"},
	{"geometry_msgs/Polygon", corners, `{"c": [[1, 2], [3]]}`, `field points.1.y: the payload has no value at "1"`},
	{"geometry_msgs/Polygon", corners, `{"c": {"0": 1}}`, "field points: an object is not an array"},
	{"demo/Mix", `"fields": {"b": {"each": ".", "fields": {".": "v"}}}`, `[{"v": 1}, {"v": 1}, {"v": 1}, {"v": 1}, {"v": 1}]`, "5 elements do not fit"},
	{"std_msgs/Float64", asText, "7\x00.\x005\x00", "not a number"},
	{"std_msgs/Int8", "", `{"data": nan}`, "does not fit int8"},
	{"std_msgs/Int8", `"when": {"k": {"exists": true}}`, `{"k": null, "data": 1}`, `"k" must be present`},

	{"std_msgs/Int8", "", `{"data": 128}`, "field data: 128 does not fit int8"},
	{"std_msgs/Int8", "", `{"data": -129}`, "does not fit int8"},
	{"std_msgs/UInt8", "", `{"data": -1}`, "does not fit uint8"},
	{"std_msgs/UInt64", "", `{"data": 18446744073709551616}`, "does not fit uint64"},
	{"std_msgs/Int64", "", `{"data": 9007199254740993.0}`, "does not fit int64"},
	{"std_msgs/Int32", "", `{"data": 20.5}`, "does not fit int32"},
	{"std_msgs/Int32", "", `{"data": "NaN"}`, "does not fit int32"},
	{"std_msgs/Int32", "", `{"data": ""}`, "not a number"},
	{"std_msgs/Int32", "", `{"data": true}`, "not a number"},
	{"std_msgs/Int32", `"fields": {"data": {"path": ".", "scale": 0.1}}`, `15`, "15 times 0.1 does not fit int32"},
	{"std_msgs/Float32", "", `{"data": 1e39}`, "does not fit float32"},
	{"std_msgs/Float32", `"fields": {"data": {"path": ".", "scale": 10}}`, `1e38`, "does not fit float32"},
	{"std_msgs/Float64", "", `{"data": 1e999}`, "does not fit float64"},
	{"std_msgs/Float64", asText, "0x1p2", "not a number"},
	{"std_msgs/Float64", asText, "21,5", "not a number"},
	{"std_msgs/Float64", asText, "\x1b[2J", `"\x1b[2J" is not a number`},
	{"std_msgs/Bool", "", `{"data": 1}`, "not true or false"},
	{"std_msgs/Bool", onOff, `{"s": "OFF"}`, `"OFF" is not in ` + "`map`" + `, which has "1", "off"`},
	{"std_msgs/String", "", `{"data": 1}`, "not a string"},
	{"std_msgs/String", "", `{"data": "a\u0000"}`, "NUL"},
	{"std_msgs/String", asText, "caf\xe9", "not UTF-8"},
	{"demo/Mix", "", `{"a": "123456789"}`, "field a: 9 bytes do not fit string<=8"},
	{"demo/Mix", "", `{"b": [1, 2, 3, 4, 5]}`, "5 elements do not fit int32[<=4]"},
	{"demo/Mix", "", `{"c": ["x"]}`, "1 elements do not fit string<=5[3]"},
	{"demo/Mix", "", `{"b": [1, null]}`, "field b.1: null is not a number"},
	{"demo/Mix", "", `{"b": 1}`, "not an array"},
	{"demo/Mix", "", `{"d": [{"frame_id": []}]}`, "field d.0.frame_id: an array is not a string"},
	{"std_msgs/UInt8MultiArray", "", `{"data": "?"}`, "base64"},
	{"geometry_msgs/Pose", `"fields": {"orientation": {"yaw": "a"}}`, `{"a": "NaN"}`, "does not fit an angle"},

	{"std_msgs/Header", stamp, `{"t": 1773044142371}`, "milliseconds need"},
	{"std_msgs/Header", stamp, `{"t": -1}`, "from 1970 to 2038"},
	{"std_msgs/Header", stamp, `{"t": "2040-01-01T00:00:00Z"}`, "1970 to 2038"},
	{"std_msgs/Header", stamp, `{"t": "2026-02-30T00:00:00Z"}`, "neither"},
	{"std_msgs/Header", stamp, `{"t": "2026-02-03T00:00:00+25:00"}`, "neither"},
	{"std_msgs/Header", stamp, `{"t": "2026-07-14T16:05:09"}`, "no time zone"},
	{"std_msgs/Header", inBerlin, `{"t": "2026-03-29T02:30:00"}`, "does not exist in Europe/Berlin"},

	{"std_msgs/Int8", `"when": {"k": "7"}`, `{"k": "007", "data": 1}`, "does not meet"},
	{"std_msgs/Int8", `"when": {"k": false}`, `{"data": 999}`, "does not meet"},
	{"std_msgs/Int8", `"when": {"k": null}`, `{"k": "", "data": 1}`, "does not meet"},
	{"std_msgs/Int8", `"when": {"k": 1}`, `{"k": 2, `, "not valid JSON"},

	{"geometry_msgs/Twist", asCDR, `{"linear": {"x": 1}}`, "CDR header"},
	{"std_msgs/Int32", asCDR, "\x00\x01\x00\x00" + "12345678", "4 bytes more"},
	{"std_msgs/Bool", asCDR, "\x00\x01\x00\x00\x02", "field data: 2 is not a bool"},
	{"std_msgs/String", asCDR, "\x00\x01\x00\x00\x01\x00\x00\x00a", "NUL"},
	{"nav_msgs/Path", asCDR, "\x00\x01\x00\x00" + "12345678\x01\x00\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff", "field poses: the CDR payload ends too soon"},
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestEncodeAccepts(t *testing.T) {
	catalog := newCatalog("")
	for _, c := range accepted {
		t.Run(c.typeName, func(t *testing.T) {
			output, payload := compileOne(t, catalog, fleet, spec(c.typeName, c.rest)), []byte(c.payload)
			message, err := encode(output, nil, payload, arrived)
			if err != nil {
				t.Fatalf("Encode(%q): %v", payload, err)
			}
			checkMessage(t, catalog, output, message, c.want)
			if got := testing.AllocsPerRun(200, func() { must(encode(output, message[:0], payload, arrived)) }); got != 0 {
				t.Errorf("Encode(%q): got %v allocations, want 0", payload, got)
			}
		})
	}
}

func TestEncodeRefuses(t *testing.T) {
	catalog := newCatalog("")
	oversize := []encodeCase{
		{"geometry_msgs/Polygon", corners, `{"c": [` + strings.Repeat("[1,2],", cdr.MaxElements) + `[1,2]]}`, "field points: `each` has more than the limit of 10000"},
		{"std_msgs/String", asText, strings.Repeat("a", cdr.MaxTextBytes+1), "limit of 16 MiB"},
		{"std_msgs/ByteMultiArray", asBytes, strings.Repeat("a", cdr.MaxMessageBytes+1), "limit of 64 MiB"},
	}
	for _, c := range append(oversize, refused...) {
		t.Run(c.typeName, func(t *testing.T) {
			got, err := encode(compileOne(t, catalog, fleet, spec(c.typeName, c.rest)), []byte("kept"), []byte(c.payload), arrived)
			checkError(t, err, c.want)
			if string(got) != "kept" {
				t.Errorf("Encode(%.80q) left %.80q, want dst as it was", c.payload, got)
			}
		})
	}
}

func TestSmallPayloadCannotMakeHugeMessage(t *testing.T) {
	catalog := customCatalog(t, map[string]string{"big/msg/Block.msg": "float64[1000000] cells", "big/msg/Blocks.msg": "Block[] blocks"})
	output := compileOne(t, catalog, Source{}, spec("big/Blocks", ""))
	_, err := encode(output, nil, []byte(`{"blocks": [`+strings.Repeat("{},", 100_000)+`{}]}`), arrived)
	checkError(t, err, "limit of 64 MiB")
}

func TestYawTurnsAboutZ(t *testing.T) {
	catalog := newCatalog("")
	output := compileOne(t, catalog, Source{}, spec("geometry_msgs/Quaternion",
		asText+`, "fields": {".": {"path": ".", "yaw": true, "scale": 0.017453292519943295}}`))
	var got struct{ X, Y, Z, W float64 }
	must(0, json.Unmarshal(decode(t, catalog, output, must(encode(output, nil, []byte("-60"), arrived))), &got))
	if got.X != 0 || got.Y != 0 || math.Abs(got.Z+0.5) > 1e-12 || math.Abs(got.W-math.Sqrt(3)/2) > 1e-12 {
		t.Errorf("got %+v, want z = -1/2 and w = sqrt(3)/2", got)
	}
}

func TestRepeatedHourFollowsArrival(t *testing.T) {
	catalog := newCatalog("")
	output := compileOne(t, catalog, Source{}, spec("std_msgs/Header", inBerlin))
	for _, hour := range []int{0, 1} {
		sent := time.Date(2026, 10, 25, hour, 30, 0, 0, time.UTC)
		message := must(encode(output, nil, []byte(`{"t": "2026-10-25T02:30:00"}`), sent.Add(time.Minute)))
		checkMessage(t, catalog, output, message, fmt.Sprintf(`{"stamp": {"sec": %d, "nanosec": 0}}`, sent.Unix()))
	}
}
