package msg

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const sample = `# A lift's state
uint8 UP=1
string NAME = "a # b"  # a comment
int16	floor   -007 # it's below ground
uint8 mask 0x1F
bool moving True
float32 load nan
string<=8 label 'it\'s #1'
string note don't # unquoted
float64[2] limits [1, 2.5e3]
string<=3[<=2] tags ["a,b", c]
byte[] raw []
Door[] doors
geometry_msgs/Pose pose
`

func spell(t *Type) string {
	var lines strings.Builder
	for _, field := range t.Fields {
		lines.WriteString(strings.TrimSpace(fmt.Sprintf("%s %s %s", field.Spelling(), field.Name, field.Default)) + "\n")
	}
	return lines.String()
}

func TestParse(t *testing.T) {
	const want = `int16 floor -7
uint8 mask 31
bool moving true
float32 load "NaN"
string<=8 label "it's #1"
string note "don't"
float64[2] limits [1,2500]
string<=3[<=2] tags ["a,b","c"]
byte[] raw []
acme/Door[] doors
geometry_msgs/Pose pose
`
	for _, source := range []string{sample, "\uFEFF" + strings.ReplaceAll(sample, "\n", " \r\n  ")} {
		parsed, err := Parse("acme/Lift", source)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, spell(parsed)); diff != "" {
			t.Errorf("fields (-want +got):\n%s", diff)
		}
	}
}

var broken = map[string]string{
	"int32":                 "not a type followed by a name",
	"---":                   "not a type followed by a name",
	"bool a\n\nbool a":      "line 3: field a is declared twice",
	"int32 Speed":           "must be lower-case",
	"int32 speed=1":         "default takes no =",
	"int32[2] LIMITS=[1,2]": "cannot be an array",
	"uint8 MAX=256":         `"256" does not fit uint8`,
	"time stamp":            "ROS 1",
	"int32<=3 a":            "only a string",
	"int32[0] a":            "must be from 1",
	"int32[<=] a":           "must be from 1",
	"int32[99999999999] a":  "must be from 1",
	"int32[2][2] a":         "is not a type",
	"int32[2] a [1]":        "1 elements do not fit",
	"int32[] a 1":           "an array is written",
	"bool a maybe":          "does not fit bool",
	"string<=2 a abc":       "does not fit string<=2",
	"Door a 1":              "nested message",
}

func TestParseRefuses(t *testing.T) {
	check := func(source, want string) {
		if _, err := Parse("acme/Lift", source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q): got %v, want an error with %q", source, err, want)
		}
	}
	for source, want := range broken {
		check(source, want)
	}
	var many strings.Builder
	for i := range MaxFields + 1 {
		fmt.Fprintf(&many, "bool f%d\n", i)
	}
	check(many.String(), "at most 1024 fields")
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for source := range broken {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		parsed, err := Parse("acme/Lift", source)
		if err != nil {
			return
		}
		for i, field := range parsed.Fields {
			if field.Default != nil && !json.Valid(field.Default) {
				t.Fatalf("the default %q is not JSON", field.Default)
			}
			parsed.Fields[i].Default = nil
		}
		if !json.Valid([]byte(parsed.description())) {
			t.Fatalf("the description %q is not JSON", parsed.description())
		}
		if again, err := Parse("acme/Lift", spell(parsed)); err != nil || !cmp.Equal(again, parsed) {
			t.Fatalf("%q does not read back: %v", spell(parsed), err)
		}
	})
}
