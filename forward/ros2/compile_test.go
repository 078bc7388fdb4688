package ros2

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeFiles(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(root, name)
		must(0, os.MkdirAll(filepath.Dir(path), 0o755))
		must(0, os.WriteFile(path, []byte(content), 0o644))
	}
}

func customCatalog(t *testing.T, files map[string]string) *Catalog {
	t.Helper()
	root := t.TempDir()
	writeFiles(t, root, files)
	return must(NewCatalog(Options{MsgPaths: []string{root}}))
}

func battery(fields string) string {
	return spec("sensor_msgs/BatteryState", `"fields": {`+fields+`}`)
}

var badOutputs = []struct{ output, want string }{
	{`"std_msgs/String"`, "is not an object"},
	{`{}`, `needs a "type"`},
	{`{"type": 1}`, "`type` takes a string, not 1"},
	{`{"typ": "std_msgs/String"}`, `did you mean "type"?`},
	{spec("sensor_msgs/msg/BateryState", ""), `did you mean "sensor_msgs/msg/BatteryState"?`},
	{spec("batterystate", ""), `did you mean "sensor_msgs/msg/BatteryState"?`},
	{spec("../../etc/Passwd", ""), "msg_paths"},
	{spec("std_msgs/String", `"format": "txt"`), `did you mean "text"?`},
	{spec("std_msgs/String", "") + "," + spec("std_msgs/Bool", ""), "outputs 1 and 2 put two types on one topic"},
	{strings.Repeat("{},", MaxEntries) + "{}", "the limit is 64"},

	{spec("std_msgs/String", `"topic": "a/$2"`), "$2 names no wildcard"},
	{spec("std_msgs/String", `"topic": "a/$0"`), "$0 names no wildcard"},
	{spec("std_msgs/String", `"topic": "a/+"`), "cannot hold a wildcard"},
	{spec("std_msgs/String", `"topic": "a/"`), "empty level"},
	{spec("std_msgs/String", `"topic": "`+strings.Repeat("a", MaxNameBytes)+`"`), "longer than 247"},

	{battery(`"percentag": "a"`), `did you mean "percentage"?`},
	{battery(`"header.stmp": "a"`), `std_msgs/msg/Header has no field "stmp"; did you mean "stamp"?`},
	{battery(`"voltage.x": "a"`), "float32 has no fields"},
	{battery(`"voltage": "a", "voltage": "b"`), "appears twice"},
	{battery(`"header": "a", "header.stamp": "b"`), "overlaps"},
	{battery(`"header.stamp": "a", "header": "b"`), "overlaps"},
	{battery(`"voltage": "a..b"`), "empty step"},
	{battery(`"voltage": 12`), `a constant is written {"value": ...}`},
	{battery(`"voltage": {}`), "needs a `path` or a `value`"},
	{battery(`"voltage": {"path": "a", "scal": 2}`), `did you mean "scale"?`},
	{battery(`"voltage": {"path": "a", "scale": "2"}`), "`scale` takes a number"},
	{battery(`"voltage": {"path": "a", "value": 1}`), "both a path and a `value`"},
	{battery(`"voltage": {"value": 1, "scale": 2}`), "takes no `scale`"},
	{battery(`"voltage": {"value": "high"}`), `field voltage: "high" is not a number`},
	{battery(`"voltage": {"path": "a", "default": 1}`), `needs "optional": true`},
	{battery(`"voltage": {"path": "a", "optional": true, "default": true}`), "true is not a number"},
	{battery(`"voltage": {"path": "a", "scale": 0}`), "must not be 0"},
	{battery(`"voltage": {"path": "a", "scale": 2, "map": {"a": 1}}`), "both `scale` and `map`"},
	{battery(`"voltage": {"path": "a", "zone": "UTC"}`), "`zone` is for"},
	{battery(`"voltage": {"yaw": "a"}`), "`yaw` is for"},
	{battery(`"location": {"path": "a", "scale": 2}`), "`scale` is for"},
	{battery(`"present": {"path": "a", "map": {}}`), "empty"},
	{battery(`"power_supply_status": {"path": "a", "map": {"x": 256}}`), `for "x", 256 does not fit uint8`},
	{battery(`"header.stamp": {"path": "a", "zone": "Europe/Berlim"}`), "unknown zone"},
	{battery(`"cell_voltage.1": "a"`), "field cell_voltage.0: it is not mapped"},
	{battery(`"cell_voltage.first": "a"`), "a position from 0"},
	{spec("demo/Mix", `"fields": {"b.4": "a"}`), "from 0 to 3"},
	{spec("std_msgs/Header", `"fields": {".": {"value": {"name": "a"}}}`), "fills no field"},

	{battery(`"location": {"template": "$2"}`), "$2 names no wildcard"},
	{battery(`"location": {"template": "dock"}`), "use `value` for a constant"},
	{battery(`"location": {"template": "$1/${serial}"}`), "takes $1 or ${1}"},
	{battery(`"location": {"template": "$1", "path": "a"}`), "both a path and a `template`"},
	{battery(`"header": {"template": "$1"}`), "cannot fill std_msgs/Header"},
	{battery(`"voltage": {"each": "a", "fields": {".": "v"}}`), "`each` fills an array"},
	{battery(`"cell_voltage": {"each": "a"}`), "`each` needs `fields`"},
	{battery(`"cell_voltage": {"each": "a", "scale": 2, "fields": {".": "v"}}`), "put them in its `fields`"},
	{battery(`"cell_voltage": {"path": "a", "fields": {".": "v"}}`), "stand beside `each`"},
	{spec("geometry_msgs/Polygon", `"fields": {"points": {"each": "a", "fields": {"xx": "v"}}}`), `field points: field xx: geometry_msgs/msg/Point32 has no field "xx"`},
	{spec("std_msgs/String", `"when": {"a": {"exist": true}}`), `{"exists": true}`},

	{spec("geometry_msgs/Point", asText), "choose its field"},
	{spec("geometry_msgs/Twist", asText+`, "fields": {"linear": "."}`), "cannot fill geometry_msgs/Vector3"},
	{spec("std_msgs/Int8", asText+`, "fields": {"data": "a"}`), "needs format json"},
	{spec("std_msgs/String", asBytes), "needs one array"},
	{spec("std_msgs/String", asBytes+`, "fields": {"data": "."}`), "not string"},
	{spec("std_msgs/String", asCDR+`, "fields": {"data": "."}`), "takes no `fields`"},
	{spec("std_msgs/String", asCDR+`, "when": {".": 1}`), "no values to test"},
	{spec("std_msgs/String", `"when": {"a": {"b": 1}}`), "cannot be compared"},
	{spec("std_msgs/String", `"when": {"a": []}`), "from 1 to"},
}

func TestCompileRefuses(t *testing.T) {
	catalog := newCatalog("")
	for _, c := range badOutputs {
		_, err := catalog.Compile([]byte("["+c.output+"]"), Source{Pattern: "a/+"})
		checkError(t, err, c.want)
	}
	_, err := catalog.Compile([]byte(spec("std_msgs/String", "")), Source{})
	checkError(t, err, "must be a JSON list")
}

func TestCompileWithoutOutputs(t *testing.T) {
	for _, list := range []string{"", "null", "[]"} {
		if outputs, err := newCatalog("").Compile([]byte(list), Source{}); len(outputs) != 0 || err != nil {
			t.Errorf("Compile(%q) = %v, %v; want nothing", list, outputs, err)
		}
	}
}

func TestNewCatalogRefuses(t *testing.T) {
	for want, options := range map[string]Options{
		`did you mean "jazzy"?`: {Distro: "jazy"},
		"negative":              {DomainID: -1},
		"no such file":          {MsgPaths: []string{testdata + "absent"}},
		"is a file":             {MsgPaths: []string{testdata + "hashes.tsv"}},
	} {
		_, err := NewCatalog(options)
		checkError(t, err, want)
	}
}

func TestMsgPathLayouts(t *testing.T) {
	root := filepath.Join(t.TempDir(), "odd [name]")
	writeFiles(t, root, map[string]string{"share/acme/msg/Lift.msg": "\xff\xfeb\x00o\x00o\x00l\x00 \x00u\x00p\x00"})
	for _, folder := range []string{"", "share", "share/acme", "share/acme/msg/"} {
		catalog := must(NewCatalog(Options{MsgPaths: []string{root + "/" + folder}}))
		if !slices.Contains(catalog.Types(), "acme/msg/Lift") {
			t.Errorf("%q: acme/msg/Lift is not listed", folder)
		}
		compileOne(t, catalog, Source{}, spec("acme/Lift", `"fields": {"up": "."}`))
		_, err := catalog.Compile([]byte("["+spec("other/Lift", "")+"]"), Source{})
		checkError(t, err, "unknown type")
	}
}

func TestBrokenDefinitionFailsOnlyItsUsers(t *testing.T) {
	files := map[string]string{
		"acme/msg/Typo.msg":   "# note\nflaot32 x",
		"acme/msg/User.msg":   "Typo inner",
		"acme/msg/Ros1.msg":   "Header header",
		"acme/msg/Loop.msg":   "Loop[] more",
		"acme/msg/Wide.msg":   "wstring text",
		"acme/msg/Vast.msg":   "float64[2000000000] cells",
		"acme/msg/Long.msg":   strings.Repeat("#", 1<<20+1),
		"acme/msg/Deep40.msg": "bool end",
	}
	for i := range 40 {
		files[fmt.Sprintf("acme/msg/Deep%d.msg", i)] = fmt.Sprintf("Deep%d inner", i+1)
	}
	catalog := customCatalog(t, files)
	for name, want := range map[string]string{
		"User":  `Typo.msg: line 2: unknown type "flaot32"; did you mean "float32"?`,
		"Ros1":  `did you mean "std_msgs/msg/Header"?`,
		"Loop":  "contains itself",
		"Wide":  "wstring is not supported",
		"Vast":  "limit of 64 MiB",
		"Long":  "limit of 1.0 MiB",
		"Deep0": "nested more than 32 deep",
	} {
		_, err := catalog.Compile([]byte("["+spec("acme/"+name, "")+"]"), Source{})
		checkError(t, err, want)
	}
	compileOne(t, catalog, Source{}, spec("acme/Deep30", ""))

	writeFiles(t, catalog.library.Paths[0], map[string]string{"acme/msg/Typo.msg": "float32 x"})
	compileOne(t, catalog, Source{}, spec("acme/User", ""))
}

func TestCustomDefinitionReplacesBuiltIn(t *testing.T) {
	catalog := customCatalog(t, map[string]string{"std_msgs/msg/Bool.msg": "bool other"})
	compileOne(t, catalog, Source{}, spec("std_msgs/Bool", `"fields": {"other": "."}`))
}
