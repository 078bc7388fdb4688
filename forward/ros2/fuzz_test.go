package ros2

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// checkEncode holds for any payload: what is sent is a whole message, and a refusal leaves nothing behind.
func checkEncode(t *testing.T, catalog *Catalog, output *Output, payload []byte) {
	t.Helper()
	message, err := encode(output, nil, payload, arrived)
	if err != nil {
		if len(message) != 0 {
			t.Fatalf("Encode(%q) = %x, %v", payload, message, err)
		}
		return
	}
	if decoded := decode(t, catalog, output, message); !json.Valid(decoded) {
		t.Fatalf("Decode gave the broken JSON %q", decoded)
	}
}

func FuzzEncode(f *testing.F) {
	catalog, cases := newCatalog(""), slices.Concat(accepted, refused)
	for _, answer := range rosbagsAnswers() {
		if sample := answer.Samples[0]; strings.HasPrefix(answer.Type, "demo/") {
			cases = append(cases,
				encodeCase{typeName: answer.Type, payload: string(sample.JSON)},
				encodeCase{typeName: answer.Type, rest: asCDR, payload: string(unhex(sample.CDR))})
		}
	}
	var outputs []*Output
	for i, c := range cases {
		outputs = append(outputs, compileOne(f, catalog, fleet, spec(c.typeName, c.rest)))
		f.Add(uint(i), []byte(c.payload))
	}
	f.Fuzz(func(t *testing.T, choice uint, payload []byte) {
		choice %= uint(len(cases))
		checkEncode(t, catalog, outputs[choice], payload)
	})
}

func FuzzCompile(f *testing.F) {
	for _, c := range accepted {
		f.Add(spec(c.typeName, c.rest), "x", []byte(c.payload))
	}
	for _, c := range badOutputs {
		f.Add(c.output, "", []byte("{}"))
	}
	f.Add(spec("std_msgs/Bool", `"topic": "r${1}/$1"`), "4/é", []byte("{}"))
	catalog := must(NewCatalog(Options{MsgPaths: []string{testdata + "msgs"}}))
	validName := regexp.MustCompile(`^(/[A-Za-z_]\w*)+$`)
	f.Fuzz(func(t *testing.T, list, levels string, payload []byte) {
		outputs, _ := catalog.Compile([]byte("["+list+"]"), fleet)
		for _, output := range outputs {
			checkEncode(t, catalog, output, payload)
			if name, _, err := output.Target([]byte("fleet/a/"+levels), []byte(levels)); err == nil && !validName.MatchString(name) {
				t.Fatalf("got the invalid name %q", name)
			}
		}
	})
}
