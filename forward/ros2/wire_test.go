package ros2

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type rosbagsAnswer struct {
	Distro, Type, Hash string
	Samples            []struct {
		JSON json.RawMessage
		CDR  string
	}
}

func rosbagsAnswers() (answers []rosbagsAnswer) {
	for line := range bytes.Lines(fixture("rosbags.jsonl")) {
		var answer rosbagsAnswer
		answers = append(answers, *must(&answer, json.Unmarshal(line, &answer)))
	}
	return answers
}

func TestAgreesWithRosbags(t *testing.T) {
	var covered []string
	for _, answer := range rosbagsAnswers() {
		if answer.Distro == "jazzy" {
			covered = append(covered, answer.Type)
		}
		t.Run(answer.Distro+"/"+answer.Type, func(t *testing.T) {
			catalog := newCatalog(answer.Distro)
			// rosbags hashes char as a type of its own and ROS does not; hashes.tsv has the right value.
			if got := must(catalog.library.Resolve(answer.Type)).Hash(); got != answer.Hash && answer.Type != "std_msgs/msg/Char" {
				t.Errorf("got hash %s, want %s", got, answer.Hash)
			}
			fromJSON := compileOne(t, catalog, Source{}, spec(answer.Type, ""))
			fromCDR := compileOne(t, catalog, Source{}, spec(answer.Type, `"format": "cdr"`))
			for _, sample := range answer.Samples {
				want := unhex(sample.CDR)
				// The odd prefix shows that alignment counts from the message, not from the buffer.
				if got, err := encode(fromJSON, []byte("abc"), sample.JSON, arrived); string(got) != "abc"+string(want) {
					t.Errorf("Encode(%s) = %x, %v; want %x", sample.JSON, got[3:], err, want)
				}
				if got, err := encode(fromCDR, nil, want, arrived); !bytes.Equal(got, want) {
					t.Errorf("format cdr: got %x, %v; want %x", got, err, want)
				}
				if _, err := encode(fromCDR, nil, want[:len(want)-1], arrived); err == nil {
					t.Errorf("format cdr took %x without its last byte", want)
				}
				if diff := cmp.Diff(parseJSON(sample.JSON), parseJSON(decode(t, catalog, fromCDR, want)), exactNumbers); diff != "" {
					t.Errorf("Decode (-want +got):\n%s", diff)
				}
			}
		})
	}
	if diff := cmp.Diff(covered, newCatalog("").Types()); diff != "" {
		t.Errorf("types (-rosbags +catalog):\n%s", diff)
	}
}

func TestMappingsAgreeWithRosbags(t *testing.T) {
	for _, line := range bytes.Split(bytes.TrimSpace(fixture("rosbags_mappings.jsonl")), []byte("\n")) {
		var c struct {
			Output       json.RawMessage
			Payload, CDR string
		}
		must(0, json.Unmarshal(line, &c))
		got, err := encode(compileOne(t, newCatalog(""), fleet, string(c.Output)), nil, []byte(c.Payload), arrived)
		if !bytes.Equal(got, unhex(c.CDR)) {
			t.Errorf("%s: got %x, %v; want %s", c.Payload, got, err, c.CDR)
		}
	}
}

func TestHashesMadeByROS(t *testing.T) {
	catalog := newCatalog("")
	for _, line := range strings.Split(strings.TrimSpace(string(fixture("hashes.tsv"))), "\n")[1:] {
		name, want, _ := strings.Cut(line, "\t")
		if got := must(catalog.library.Resolve(name)).Hash(); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestCDRVectors(t *testing.T) {
	catalog := newCatalog("")
	for _, c := range []struct{ typeName, payload, want string }{
		{"std_msgs/String", `{"data": "hello"}`, "06000000 68656c6c6f00"},
		{"std_msgs/String", `{"data": ""}`, "01000000 00"},
		{"std_msgs/Bool", `{"data": true}`, "01"},
		{"std_msgs/Empty", `{}`, "00"},
		{"std_msgs/Int32", `{"data": -2}`, "feffffff"},
		{"std_msgs/Float64", `{"data": 1.5}`, "000000000000f83f"},
		{"std_msgs/UInt8MultiArray", `{"data": [1, 2, 3]}`, "00000000 00000000 03000000 010203"},
		{"std_msgs/Float64MultiArray", `{"data": []}`, "00000000 00000000 00000000"},
		{"std_msgs/Float64MultiArray", `{"data": [1.5]}`, "00000000 00000000 01000000 00000000 000000000000f83f"},
		{"sensor_msgs/Temperature", `{"header": {"stamp": {"sec": 1, "nanosec": 2}, "frame_id": "base"}, "temperature": 1.5}`,
			"01000000 02000000 05000000 6261736500 00000000000000 000000000000f83f 0000000000000000"},
	} {
		got, err := encode(compileOne(t, catalog, Source{}, spec(c.typeName, "")), nil, []byte(c.payload), arrived)
		if want := unhex("00010000" + c.want); !bytes.Equal(got, want) {
			t.Errorf("%s %s: got %x, %v; want %x", c.typeName, c.payload, got, err, want)
		}
	}
}

const (
	exampleZID = "1f2e3d4c5b6a79880123456789abcdef"
	stringType = "std_msgs::msg::dds_::String_/RIHS01_df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18"
)

func TestKeyTokensAndAttachment(t *testing.T) {
	catalog := newCatalog("")
	graph := NewGraph(catalog, "mqtt_bridge")
	graph.zid = exampleZID
	output := compileOne(t, catalog, Source{Pattern: "#", Reliable: true}, spec("std_msgs/String", ""))
	publisher := must(publish(graph, output, "robot1/status"))

	if got, want := publisher.Key(), "0/robot1/status/"+stringType; got != want {
		t.Errorf("got key %s, want %s", got, want)
	}
	want := []string{
		"@ros2_lv/0/" + exampleZID + "/0/0/NN/%/%/mqtt_bridge",
		"@ros2_lv/0/" + exampleZID + "/0/1/MP/%/%/mqtt_bridge/%robot1%status/" + stringType + "/::,10:,:,:,,",
	}
	if diff := cmp.Diff(want, graph.Tokens()); diff != "" {
		t.Errorf("tokens (-want +got):\n%s", diff)
	}
	for _, sequence := range []string{"01", "02"} {
		got := publisher.AppendAttachment(nil, publisher.NextSequence(), time.Unix(1_700_000_000, 0))
		if want := unhex(sequence + "00000000000000 00002a36fe9c9717 10 caf142003484f2e5612c0e4d389829dc"); !bytes.Equal(got, want) {
			t.Errorf("got attachment %x, want %x", got, want)
		}
	}
}

func TestDecode(t *testing.T) {
	const humbleRange = "7/a/b/sensor_msgs::msg::dds_::Range_/TypeHashNotSupported"
	humble := must(NewCatalog(Options{DomainID: 7, Distro: " Humble"}))
	output := compileOne(t, humble, Source{}, spec("sensor_msgs/Range", ""))
	if _, key, _ := output.Target(nil, []byte("a/b")); key != humbleRange {
		t.Errorf("got key %s, want %s", key, humbleRange)
	}
	catalog := newCatalog("")
	got, err := catalog.Decode(humbleRange, must(encode(output, nil, []byte(`{"range": "inf", "min_range": "-Infinity", "max_range": "nan"}`), arrived)))
	want := Decoded{"/a/b", "sensor_msgs/msg/Range", []byte(`{"header":{"stamp":{"sec":1800000000,"nanosec":5},"frame_id":""},` +
		`"radiation_type":0,"field_of_view":0,"min_range":"-Infinity","max_range":"NaN","range":"Infinity"}`)}
	if !cmp.Equal(got, want) {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}

	for _, key := range []string{"", "fleet/r1/battery/level", "0/" + stringType, "x/a/" + stringType, "0/a/b/RIHS01_00", "0/a/" + stringType + "/@adv/pub"} {
		if _, err := catalog.Decode(key, nil); !errors.Is(err, ErrNotROS) {
			t.Errorf("Decode(%q): got %v, want ErrNotROS", key, err)
		}
	}
	for key, want := range map[string]string{
		"0/a/std_msgs::msg::dds_::String_/RIHS01_00": "another hash",
		"0/a/acme::msg::dds_::Thing_/RIHS01_00":      "unknown type",
		"0/a/" + stringType:                          "CDR header",
	} {
		got, err := catalog.Decode(key, nil)
		checkError(t, err, want)
		if got.Topic != "/a" {
			t.Errorf("Decode(%q): got topic %q, want /a", key, got.Topic)
		}
	}
}
