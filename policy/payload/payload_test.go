package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestFilter(t *testing.T) {
	for _, c := range []struct{ when, payload, want string }{
		{`{"mode": ["auto", 2], "a.0": true}`, `{"a": [true], "mode": 2.0}`, ""},
		{`{"mode": ["auto", 2]}`, `{"mode": "manual"}`, `"mode" must be "auto" or 2`},
		{`{"fault": null}`, `{"fault": null}`, ""},
		{`{"fault": [0, {"exists": false}]}`, `{"fault": 1}`, "must be 0 or absent"},
		{`{"v": {"exists": true}}`, "\uFEFF{\"v\": NaN}\x00", ""},
		{`{"v": {"exists": true}}`, `offline`, "must be present"},
		{`{"v": {"exists": true}}`, "\x08\x96\x01", "must be present"},
		{`{"v": 1}`, `{"v": 1, `, "not valid JSON"},
		{`{".": "ON"}`, "ON\n", ""},
		{`{".": "ON"}`, `"ON"`, ""},
		{`{".": "[INFO] up"}`, `[INFO] up`, ""},
		{`{".": 7}`, "+7\x00", ""},
	} {
		filter, err := CompileFilter([]byte(c.when))
		if err != nil {
			t.Fatal(err)
		}
		data := []byte(c.payload)
		err = filter.Check(data)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) || errors.Is(err, ErrFiltered) != strings.Contains(c.want, "must be") {
			t.Errorf("%+v: got %v", c, err)
		}
		if err == nil || errors.Is(err, ErrFiltered) {
			if got := testing.AllocsPerRun(100, func() { _ = filter.Check(data) }); got != 0 {
				t.Errorf("%+v: got %v allocations, want 0", c, got)
			}
		}
	}
}

func TestNearKeys(t *testing.T) {
	for _, c := range []struct {
		key, name            string
		misspells, resembles bool
	}{
		{"Linear", "linear", true, true},
		{"frameId", "frame_id", true, true},
		{"x ", "x", true, true},
		{"agnular", "angular", true, true},
		{"temprature", "temperature", true, true},
		{"temperoture", "temperature", true, true},
		{"ranges", "range", true, true},
		{"lng", "longitude", false, true},
		{"nsec", "nanosec", false, true},
		{"percent", "percentage", false, true},
		{"voltage_mv", "voltage", false, true},
		{"posX", "x", false, true},
		{"temp2", "temp1", false, false},
		{"accel_x", "accel_y", false, false},
		{"xAccel", "yAccel", false, false},
		{"max", "x", false, false},
		{"yaw", "y", false, false},
		{"w", "x", false, false},
		{"", "x", false, false},
		{strings.Repeat("x", 200), "x", false, false},
	} {
		if misspells, resembles := Misspells(c.key, c.name), Resembles(c.key, c.name); misspells != c.misspells || resembles != c.resembles {
			t.Errorf("%+v: got %t, %t", c, misspells, resembles)
		}
	}
}

var (
	anyString = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"`)
	lastComma = regexp.MustCompile(`([^ \t\r\n\[{,:][ \t\r\n]*),([ \t\r\n]*[\]}])`)
	anyNaN    = regexp.MustCompile(`[+-]?(?:nan\(ind\)|(?i:nan|infinity|inf))`)
)

// FuzzReader holds the reader to encoding/json: in what it takes, apart from what it forgives, and in what it finds.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{
		`{"a": [1.5e3, {"b": "\ud83e\udd16\ud800\n\/"}, [], {}], "\u0061b": null}`, "[nan, -Infinity, \"\\d\t\"]\x00", `{"a": 1, "a": 2}`, `[[1,], {"a": 1 , },]`, `[,]`, `-`, `1.e3`, ` true `,
	} {
		f.Add([]byte(seed))
	}
	var paths Paths
	whole, _ := paths.Add(Whole)
	deep, _ := paths.Add("a.1.b")
	f.Fuzz(func(t *testing.T, data []byte) {
		var reader Reader
		values, err := reader.JSON(&paths, data)
		strict := anyNaN.ReplaceAll(anyString.ReplaceAll(Trim(data), []byte(`""`)), []byte("null"))
		for lastComma.Match(strict) {
			strict = lastComma.ReplaceAll(strict, []byte("$1$2"))
		}
		if err != nil && strings.Contains(err.Error(), "appears twice") {
			return
		}
		if (err == nil) != json.Valid(strict) {
			t.Fatalf("got %v for %q", err, data)
		}
		if err != nil {
			return
		}
		if values.At(deep).Kind == Missing {
			_ = values.Astray(deep)
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if got := parse(&reader, values.At(whole)); json.Valid(data) && utf8.Valid(data) && decoder.Decode(&want) == nil {
			gotJSON, _ := json.Marshal(got)
			if wantJSON, _ := json.Marshal(want); !bytes.Equal(gotJSON, wantJSON) {
				t.Fatalf("got %s, want %s", gotJSON, wantJSON)
			}
		}
	})
}

func parse(reader *Reader, v Value) any {
	object, array := map[string]any{}, []any{}
	for items := reader.Items(v); (v.Kind == Object || v.Kind == Array) && items.Next(); {
		object[items.Key] = parse(reader, reader.Value(items.Raw))
		array = append(array, object[items.Key])
	}
	switch v.Kind {
	case Object:
		return object
	case Array:
		return array
	case String:
		return string(v.Data)
	}
	return json.RawMessage(v.Data)
}
