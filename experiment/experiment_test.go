package experiment

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
)

func load(t testing.TB, content string) (*Experiment, error) {
	t.Helper()
	cfg, err := config.Load("", nil)
	if err != nil {
		t.Fatal(err)
	}
	older := config.NewBridge()
	older.Name, older.Version = "older", "v4"
	cfg.Bridges = append(cfg.Bridges, older)
	workspace, _ := node.Compile(cfg, policy.Snapshot{})
	file := filepath.Join(t.TempDir(), "x.toml")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(file, workspace)
}

const inStep, inDevice = "[[steps]]\n", "[[devices]]\n"

var mistakes = map[string]string{
	"": "expects nothing",
	inStep + `publish = {broker = "a", payload = "x"}`:                           "expects nothing",
	inStep + `expect = {mesh = “a”}`:                                             "x.toml:2: not valid TOML",
	"[steps]\nexpect.mesh = 'a'":                                                 "x.toml:1: steps: it is a list of sections",
	"steps = [\n{expect.mesh = 'a'},\n{expect.mseh = 'a'}]":                      `x.toml:3: steps.expect.mseh: unknown key: did you mean "mesh"?`,
	inStep + `name = "a"`:                                                        "x.toml:1: steps: the step does nothing",
	inStep + "pause = '1s'\nexpect.mesh = 'a'":                                   "has expect and pause",
	inStep + `expect = "a"`:                                                      `x.toml:2: steps.expect: it is a section`,
	inStep + `expect = {topic = "a"}`:                                            "here, use one of broker, mesh",
	inStep + `expect = {payload = "a"}`:                                          "it needs one side",
	inStep + `expect = {mesh = "a", broker = "a"}`:                               "it needs one side",
	inStep + `expect = {mesh = "a/#/b"}`:                                         "whole last level",
	inStep + "expect.mesh = 'a'\nexpect.within = 2":                              `x.toml:3: steps.expect.within: "2" is not a duration`,
	inStep + `expect_none = {mesh = "a", within = "0s"}`:                         "above zero",
	inStep + `expect = {mesh = "a", payload = 1.50}`:                             "put it in quotes",
	inStep + `expect = {mesh = "a", match = "("}`:                                "missing closing )",
	inStep + `expect = {mesh = "a", json = "{on: true}"}`:                        "not valid JSON",
	inStep + `expect = {mesh = "a", payload_base64 = "?"}`:                       "not base64",
	inStep + `expect = {mesh = "a", tolerance = 1}`:                              "give json",
	inStep + `expect_none = {mesh = "a", type = "std_msgs/Bool"}`:                "starts with a slash",
	inStep + `expect_none = {mesh = "/a", type = "std_msgs/Bol"}`:                `did you mean "std_msgs/msg/Bool"?`,
	inStep + `expect = {broker = "a", bridge = "mian"}`:                          `did you mean "main"?`,
	inStep + `expect = {broker = "a", user = "al"}`:                              "a user of the mesh",
	inStep + `publish = {broker = "a/+", payload = ""}`:                          "wildcards",
	inStep + `publish = {broker = "a"}`:                                          "it has no payload",
	inStep + `publish = {broker = "a", payload = "", qos = 3}`:                   "0, 1 or 2",
	inStep + `publish = {mesh = "a", payload = "", qos = 1}`:                     "row decides",
	inStep + `publish = {broker = "a", payload = "", json = 1}`:                  "keep one",
	inStep + `publish = {mesh = "/a", type = "std_msgs/Bool", json.dta = true}`:  "dta",
	inStep + `call = {mesh = "a", error = "x", answer = {}}`:                     "leave out one",
	inStep + `call = {broker = "a", bridge = "older"}`:                           "needs MQTT 5",
	inStep + `expect_none = {broker = "a", bridge = "older", properties.a = 1}`:  "need MQTT 5",
	inStep + `expect_none = {broker = "a", bridge = "older", retain = true}`:     "use stored",
	inDevice + "bridge = 'older'\non = 'a'\nrespond.payload = ''":                "needs MQTT 5",
	inStep + `disconnect = "lamp"`:                                               "no device is named",
	inDevice + `on = "a"`:                                                        "x.toml:1: devices: it does nothing",
	inDevice + "on = 'a'\nevery = '1s'":                                          "has on and every",
	inDevice + "every = '0s'\npublish = {topic = 'a', payload = ''}":             "at least 1ms",
	inDevice + "respond.payload = ''":                                            "add on",
	inDevice + "count = 0":                                                       "out of range",
	inDevice + "on = 'a/+'\npublish = {topic = 'b/$2', payload = ''}":            "x.toml:3: devices.publish.topic: $2 names no wildcard",
	inDevice + "on = 'a/#'\npublish = {topic = 'a/b', payload = ''}":             "its own message for ever",
	inDevice + "publish = {topic = 'a', payload = '${sequ}'}":                    `did you mean "seq"?`,
	inDevice + "publish = {topic = 'a', payload = '${payload.a}'}":               "not a variable here",
	inDevice + "publish = {topic = 'a', payload = '${n'}":                        "close its brace",
	inDevice + "will = {topic = 'a', payload = ''}":                              "give the device a name",
	inDevice + "name = 'a'\ncount = 2\nwill = {topic = 'a', payload = ''}":       "put ${n} in a fleet's name",
	inDevice + "name = '${n}'\ncount = 1001\nwill = {topic = 'a', payload = ''}": "at most 1000",
	inDevice + "state.level = 1\n[[devices.rules]]\nset.lewel = 2":               `x.toml:4: devices.rules.set: "lewel" is not in the device's state: did you mean "level"?`,
	inDevice + "state.a = 'on'\nrates.a = 1\nset.a = 2":                          "is not a number",
}

func TestAMistakeNamesItsLineAndItsFix(t *testing.T) {
	for content, want := range mistakes {
		if _, err := load(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, and not %q", content, err, want)
		}
	}
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	const plain = "[[steps]]\npublish = {broker = 'a', payload = '''1\n 2 '''}\n[[steps]]\nexpect = {mesh = 'a', within = '2s', retain = true}\n"
	summary := func(content string) []string {
		e, err := load(t, content)
		if err != nil {
			t.Fatalf("%q: %v", content, err)
		}
		return []string{e.steps[0].title(), string(e.steps[0].message.Payload), e.steps[1].wanted("")}
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for _, variant := range []string{
		"\uFEFF" + strings.ReplaceAll(plain, "\n", "\r\n"), wide,
		strings.NewReplacer("steps", " Steps ", "broker", "BROKER", "'a'", "' a '", "2s", "2 S", "true", "'True'").Replace(plain),
	} {
		if difference := cmp.Diff(summary(plain), summary(variant)); difference != "" {
			t.Errorf("%q: %s", variant, difference)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for content := range mistakes {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content string) { _, _ = load(t, content) })
}
