package ros2

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
)

type fixedCounter uint64

func (c fixedCounter) Next([]byte) (uint64, error) { return uint64(c), nil }

func compileInlet(t testing.TB, catalog *Catalog, source Source, entry string) *Inlet {
	t.Helper()
	inlets, err := catalog.CompileInlets([]byte("["+entry+"]"), source)
	if err != nil {
		t.Fatalf("CompileInlets(%s): %v", entry, err)
	}
	return inlets[0]
}

// convert gives an inlet a message, for a topic that the pattern fleet/+/# matches.
func convert(inlet *Inlet, dst, message []byte) ([]byte, error) {
	return inlet.Convert(dst, Outgoing{Topic: fleetTopic, CDR: message, Now: arrived, Counter: fixedCounter(7)})
}

func TestAMessageBecomesAPayload(t *testing.T) {
	const (
		pose = `{"header": {"stamp": {"sec": 1773044142, "nanosec": 370000000}, "frame_id": "a\"b"},
			"pose": {"position": {"x": 0.57, "y": "NaN", "z": "-Infinity"}, "orientation": {"z": 2, "w": 2}}}`
		path     = `{"poses": [{"pose": {"position": {"x": 1}}}, {"header": {"frame_id": "skip"}}, {"pose": {"position": {"x": 3}}}]}`
		statuses = `{"status": [{"name": "a", "values": [{"key": "k"}, {"key": "l"}]}, {"name": "b"}]}`
	)
	catalog := newCatalog("")
	for _, c := range []struct{ typeName, rest, message, want string }{
		{"geometry_msgs/PoseStamped", "", pose, `{"header":{"stamp":"2026-03-09T08:15:42.37Z","frame_id":"a\"b"},` +
			`"pose":{"position":{"x":0.57,"y":null,"z":null},"orientation":{"x":0,"y":0,"z":2,"w":2}}}`},
		{"geometry_msgs/PoseStamped", `"fields": {"at.cm": {"path": "pose.position.x", "scale": 100}, "deg": {"yaw": "pose.orientation", "scale": 57.29577951308232},
			"at.y": {"path": "pose.position.y", "scale": 2}, "a\\.b": {"value": {"k": [1, 2]}}, "none": {"value": null}}`, pose,
			`{"at":{"cm":57,"y":null},"deg":90,"a.b":{"k":[1,2]},"none":null}`},
		{"geometry_msgs/PoseStamped", `"fields": {"ms": {"path": "header.stamp", "scale": 1000}, "ns": {"path": "header.stamp", "scale": 1e9},
			"local": {"path": "header.stamp", "zone": "Europe/Berlin"}}`, pose, `{"ms":1773044142370,"ns":1773044142370000000,"local":"2026-03-09T09:15:42.37+01:00"}`},
		{"std_msgs/Empty", `"fields": {"1": {"now": true}, "0": {"counter": true}, "2": {"now": true, "scale": 1}, "3": {"template": "$2@$1"}, "4": {"template": "$2", "map": {"12": 1}}}`,
			"{}", `[7,"2027-01-15T08:00:00.000Z",1800000000,"12@amr-7",1]`},
		{"nav_msgs/Path", `"fields": {"xs": {"each": "poses", "when": {"header.frame_id": ""}, "fields": {".": "pose.position.x"}}, "last": "poses.2.pose.position.x",
			"gone": {"path": "poses.3", "optional": true}, "stand_in": {"path": "poses[4].pose", "optional": true, "default": null}}`, path, `{"xs":[1,3],"last":3,"stand_in":null}`},
		{"nav_msgs/Path", `"fields": {"x": "poses.3.pose.position.x"}`, path, `error: field x: the message has no value at "poses.3.pose.position.x"`},
		{"diagnostic_msgs/DiagnosticArray", `"fields": {".": {"each": "status", "fields": {"keys": {"each": "values", "fields": {".": "key"}}, "id": "name"}}}`,
			statuses, `[{"keys":["k","l"],"id":"a"},{"keys":[],"id":"b"}]`},
		{"std_msgs/Float32MultiArray", `"fields": {"all": {"path": "data", "scale": 10}, "second": "data.1"}`, `{"data": [0.1, 0.7, 5]}`, `{"all":[1,7,50],"second":0.7}`},
		{"std_msgs/Int8", `"fields": {"m": {"path": "data", "map": {"-1": "back", "1": {"go": true}}}}`, `{"data": 1}`, `{"m":{"go":true}}`},
		{"std_msgs/Int8", `"fields": {"m": {"path": "data", "map": {"-1": "back"}}}`, `{"data": 2}`, "error: field m: 2 is not in `map`"},
		{"std_msgs/Float64", `"when": {"data": {"exists": true}}`, `{"data": "NaN"}`, "error: the payload does not meet `when`"},
		{"geometry_msgs/Quaternion", `"fields": {"theta": {"yaw": "."}}`, `{"w": 0}`, "error: field theta: the quaternion is all zeros"},
		{"builtin_interfaces/Duration", "", `{"sec": -2, "nanosec": 500000000}`, "-1.5"},
		{"builtin_interfaces/Time", "", `{"sec": -2}`, `{"sec":-2,"nanosec":0}`},
		{"std_msgs/String", `"format": "text"`, `{"data": "a \"b\""}`, `a "b"`},
		{"std_msgs/Float32", `"format": "text"`, `{"data": null}`, "NaN"},
		{"std_msgs/Empty", `"format": "text"`, "{}", ""},
		{"std_msgs/Bool", `"format": "text", "fields": {".": {"path": "data", "map": {"true": "ON", "false": "OFF"}}}`, "{}", "OFF"},
		{"std_msgs/UInt8MultiArray", `"format": "bytes"`, `{"data": [0, 255]}`, "\x00\xff"},
		{"std_msgs/Bool", `"format": "cdr", "when": {"data": true}`, `{"data": true}`, "\x00\x01\x00\x00\x01"},
	} {
		inlet := compileInlet(t, catalog, fleet, spec(c.typeName, c.rest))
		got, err := convert(inlet, []byte("["), must(inlet.Encode([]byte(c.message))))
		if want, fails := strings.CutPrefix(c.want, "error: "); fails {
			checkError(t, err, want)
		} else if string(got) != "["+c.want {
			t.Errorf("%s %s gave %s (%v), want %s", c.typeName, c.rest, got[1:], err, c.want)
		}
	}
}

func TestAnInletsMistakesAreNamed(t *testing.T) {
	catalog := newCatalog("")
	for _, c := range []struct{ typeName, rest, want string }{
		{"geometry_msgs/Twist", `"fields": {"v": "linaer.x"}`, `did you mean "linear"`},
		{"geometry_msgs/Twist", `"fields": {"linear.x": "speed"}`, `has no field "speed"`},
		{"geometry_msgs/Twist", `"fields": {"v": "linear", "v.x": "linear.x"}`, "overlaps"},
		{"geometry_msgs/Twist", `"fields": {"v.1": "linear.x"}`, "v.0: it is not mapped"},
		{"geometry_msgs/Twist", `"fields": {"v": {"path": "linear", "scale": 2}}`, "`scale` is for numbers"},
		{"geometry_msgs/Twist", `"fields": {"v": {"each": "linear"}}`, "`each` reads an array"},
		{"geometry_msgs/Twist", `"fields": {"v": {"now": true, "counter": true}}`, "it has both"},
		{"geometry_msgs/Twist", `"format": "text"`, "choose it with"},
		{"geometry_msgs/Twist", `"format": "text", "fields": {".": "linear"}`, "cannot carry geometry_msgs/Vector3"},
		{"geometry_msgs/Twist", `"when": {"angular.q": 1}`, "`when`"},
		{"std_msgs/Bool", `"fields": {"s": {"path": "data", "map": {"ON": true}}}`, "its keys are the ROS values"},
		{"std_msgs/Bool", `"format": "text", "fields": {"data": "."}`, `write {".": "FIELD"}`},
		{"std_msgs/Int8MultiArray", `"fields": {"0": {"path": "data.0", "optional": true}}`, "needs a `default`"},
		{"std_msgs/Bool", `"topic": "$1/on"`, "it lacks $2"},
		{"std_msgs/Bool", `"topic": "$1_$2"`, "two wildcards"},
		{"std_msgs/Bool", `"topic": "$1/x$2"`, "between slashes"},
		{"std_msgs/Bool", `"seen": "tele/$1/LWT"`, "each of the pattern's wildcards"},
		{"std_msgs/Bool", `"on_error": {}`, "are for a service"},
		{"std_srvs/srv/SetBol", "", `did you mean "std_srvs/srv/SetBool"`},
		{"std_srvs/srv/Empty", "", "it needs `on_error`"},
		{"demo/Move", `"on_error": {"flor": 1}`, `did you mean "floor"`},
		{"std_srvs/srv/Trigger", `"response": {"message": "text"}`, "give the row a `reply`"},
	} {
		_, err := catalog.CompileInlets([]byte("["+spec(c.typeName, c.rest)+"]"), fleet)
		checkError(t, err, c.want)
	}
	_, err := catalog.Compile([]byte(`[{"type": "std_srvs/srv/Trigger"}]`), fleet)
	checkError(t, err, `direction "out"`)
	_, err = catalog.Compile([]byte(`[{"type": "std_msgs/Int32", "fields": {"data": {"counter": true}}}]`), fleet)
	checkError(t, err, "go to the broker")
}

// What rosbags wrote becomes a payload, which an output turns back into the same bytes.
func TestAPayloadKeepsTheValuesThatRosbagsWrote(t *testing.T) {
	compared := 0
	for _, answer := range rosbagsAnswers() {
		catalog := newCatalog(answer.Distro)
		inlet, output := compileInlet(t, catalog, fleet, spec(answer.Type, "")), compileOne(t, catalog, fleet, spec(answer.Type, ""))
		for _, sample := range answer.Samples {
			payload, err := convert(inlet, nil, unhex(sample.CDR))
			if err != nil || !json.Valid(payload) {
				t.Fatalf("%s gave %s (%v)", sample.CDR, payload, err)
			}
			// JSON has no infinity, so that comes back as NaN.
			want := must(inlet.Encode(regexp.MustCompile(`"-?Infinity"`).ReplaceAll(sample.JSON, []byte("null"))))
			if !bytes.Contains(sample.JSON, []byte("Infinity")) {
				want, compared = unhex(sample.CDR), compared+1
			}
			if got, err := encode(output, nil, payload, arrived); !bytes.Equal(got, want) {
				t.Errorf("%s %s came back as %x (%v), want %x", answer.Type, payload, got, err, want)
			}
		}
	}
	if compared < 200 {
		t.Errorf("only %d messages were compared with the bytes of rosbags", compared)
	}
}

// The hashes and the bytes are those of a real rmw_zenoh.
func TestServicesAgreeWithROS(t *testing.T) {
	catalog, answered := newCatalog(""), Source{Pattern: "a", Answered: true}
	for name, hash := range map[string]string{
		"Trigger": "eeff2cd6fa5ad9d27cdf4dec64818317839b62f212a91e6b5304b634b2062c5f", "SetBool": "abe9e4bb6b41b40e6789712c00ec8871923e089af3f667a79992a428cff2da0a",
	} {
		if got, want := must(catalog.Sample("/set", "std_srvs/"+name, []byte("{}"))).Key, "0/set/std_srvs::srv::dds_::"+name+"_/RIHS01_"+hash; got != want {
			t.Errorf("got the key %s, want %s", got, want)
		}
	}
	inlet := compileInlet(t, catalog, answered, spec("std_srvs/srv/SetBool", `"response": {"message": "."}`))
	if got := must(convert(inlet, nil, unhex("00010000 01"))); string(got) != `{"data":true}` {
		t.Errorf("got the request %s", got)
	}
	if got := must(inlet.Service.Respond([]byte("a"), []byte("ok"))); !bytes.Equal(got, unhex("00010000 01 000000 03000000 6f6b00")) {
		t.Errorf("got the response %x", got)
	}
	bounded := compileInlet(t, catalog, answered, spec("demo/srv/Move", `"on_error": {"floor": -1, "note": "${error}"}`))
	if got := bounded.Service.Fail(errors.New(strings.Repeat("long", 30))); !bytes.Equal(got, unhex("00010000 ff 000000 01000000 00")) {
		t.Errorf("a cause that does not fit gave %x", got)
	}
}

func TestANameIsReadBackwards(t *testing.T) {
	levels := []string{"amr-7", "42", "n42", "Küche", "", "7-a"}
	seen := func(stem string) []string {
		return slices.DeleteFunc(slices.Clone(levels), func(level string) bool { return !Doubtful(level) || Stem(level) != stem })
	}
	for _, c := range []struct{ pattern, rest, name, expression, want string }{
		{"a/+/b/+", `"topic": "$2/x/$1"`, "/r1/x/amr_7", "0/*/x/*/*/*", "a/amr-7/b/r1"},
		{"a/+", `"topic": "$1"`, "/n42", "0/*/*/*", "a/n42 a/42"},
		{"a/+", `"topic": "$1"`, "/Ku00fcche", "0/*/*/*", "a/Küche"},
		{"a/+", `"topic": "$1"`, "/_", "0/*/*/*", "a/"},
		{"a/+", `"topic": "$1"`, "/amr_8", "0/*/*/*", "a/amr_8 amr_8?"},
		{"a/+", `"topic": "$1", "literal": true`, "/amr_7", "0/*/*/*", "a/amr_7"},
		{"a/+", `"topic": "robot-$1-x/go"`, "/robot_7_a_x/go", "0/*/go/*/*", "a/7-a"},
		{"a/+", `"topic": "robot-$1/go"`, "/other_7/go", "0/*/go/*/*", ""},
		{"a/#", `"topic": "$1/go"`, "/x/amr_7/go", "0/**/go/*/*", "a/x/amr-7"},
		{"a/#", `"topic": "go/$1"`, "/go", "0/go/*/*/**", "a"},
		{"/v1.0/+/#", "", "/v1_0/amr_7/x/y", "0/v1_0/*/*/*/**", "/v1.0/amr-7/x/y"},
	} {
		inlet := compileInlet(t, newCatalog(""), Source{Pattern: c.pattern}, spec("std_msgs/Bool", c.rest))
		shapes, _ := inlet.Shapes([]string{c.pattern})
		topics, unknown := shapes[0].Readings(c.name, seen)
		if unknown != "" {
			topics = append(topics, unknown+"?")
		}
		if got, expression := strings.Join(topics, " "), inlet.Expression(shapes[0]); got != c.want || expression != c.expression {
			t.Errorf("%s %s reads %s as %q under %s, want %q under %s", c.pattern, c.rest, c.name, got, expression, c.want, c.expression)
		}
	}
}

func FuzzConvert(f *testing.F) {
	catalog := newCatalog("")
	var inlets []*Inlet
	for _, entry := range []string{
		spec("demo/Nest", ""), spec("demo/Primitives", ""), spec("demo/Mix", `"fields": {"b": "b.1", "t": {"each": "d", "fields": {".": {"path": "stamp", "scale": 1000}}}}`),
		spec("nav_msgs/Path", `"when": {"poses.0": {"exists": true}}, "fields": {"a": {"each": "poses", "fields": {"y": {"yaw": "pose.orientation"}}}, "b": "poses.1.header"}`),
		spec("sensor_msgs/JointState", `"fields": {"p": {"path": "position", "scale": 3}, "n": {"path": "name.2", "optional": true}, "e": "effort.0"}`),
	} {
		inlets = append(inlets, compileInlet(f, catalog, fleet, entry))
	}
	for _, answer := range rosbagsAnswers() {
		for i, inlet := range inlets {
			for _, sample := range answer.Samples {
				if inlet.Type() == answer.Type {
					f.Add(uint8(i), unhex(sample.CDR))
				}
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		if payload, err := convert(inlets[int(which)%len(inlets)], nil, data); err == nil && !json.Valid(payload) {
			t.Errorf("%x gave %s, which is not JSON", data, payload)
		}
		if attachment, err := ReadAttachment(data); err == nil && !bytes.Equal(attachment.Append(nil), data) {
			t.Errorf("the attachment %x was read as %+v", data, attachment)
		}
	})
}

func BenchmarkTwistToJSON(b *testing.B) {
	inlet := compileInlet(b, newCatalog(""), fleet, spec("geometry_msgs/Twist", ""))
	message, space := must(inlet.Encode([]byte(`{"linear": {"x": 0.4375}, "angular": {"z": -0.123456789}}`))), make([]byte, 0, 256)
	b.ReportAllocs()
	for b.Loop() {
		must(convert(inlet, space, message))
	}
}
