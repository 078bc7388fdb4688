package e2e

import (
	"encoding/xml"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/experiment"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

const echoingRobots = `[[devices]]
on = "r/+/cmd"
publish = {topic = "r/$1/ack", payload = "${payload}"}
respond = {payload = '{"did": ${payload}}'}
`

// steps writes each line as a step.
func steps(lines ...string) string {
	return "[[steps]]\n" + strings.Join(lines, "\n[[steps]]\n") + "\n"
}

// testArguments returns the arguments of sluice test for some files, which it writes.
func testArguments(t *testing.T, s *rig.Sluice, files ...string) []string {
	args := []string{"test", "--mosquitto", rig.Tool(t, "mosquitto")}
	for i, content := range files {
		args = append(args, filepath.Base(rig.Write(t, s.Folder, fmt.Sprintf("%d.toml", i), content)))
	}
	return args
}

func TestEachRecipePassesItsExperiment(t *testing.T) {
	t.Parallel()
	recipes, _ := filepath.Glob(filepath.Join(rig.Root(), "recipes", "*.json"))
	equal(t, "whether there are recipes", len(recipes) > 0, true)
	for _, recipe := range recipes {
		result := exitsWith(t, rig.NewSluice(t, ""), 0, append(testArguments(t, nil), "--policies", recipe, strings.TrimSuffix(recipe, "json")+"toml"))
		equal(t, "the lines, of which a second would be a warning, in "+result.Stdout, strings.Count(result.Stdout, "\n"), 1)
	}
}

func TestAnExperimentTouchesNothingInServiceAndLeavesNothing(t *testing.T) {
	t.Parallel()
	service, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer service.Close()
	go func() {
		if _, err := service.Accept(); err == nil {
			t.Error("a configured server was contacted")
		}
	}()
	s := rig.NewSluice(t, `bridges = [{server = %q, username = 'u', password = 'p'}, {name = 'old', server = %[1]q, mqtt_ver = '3.1.1'}]
		zenoh = {connect = ['tcp/%[1]s'], scope = 'site', subscriber_acl = 'external'}
		identity.username_property = 'user'
		rewrites = [{source_topic = 'home/+', dest_topic = 'house/$1'}]`, service.Addr())
	s.SetPolicies(`{"pattern": "home/+"}`, `{"pattern": "vault", "acl": "override", "publishers": ["al"], "subscribers": ["bo"]}`,
		`{"pattern": "gate", "direction": "out", "bridge": "old", "acl": "override", "publishers": ["bo"]}`)
	args := testArguments(t, s, steps(
		`publish = {broker = "home/$a", bridge = "old", payload = "1"}`, `expect = {mesh = "house/$a", payload = "1"}`,
		`publish = {broker = "vault", payload = "forged", properties = {user = "eve"}}`, `publish = {broker = "vault", payload = "real", properties = {user = "al"}}`,
		`expect = {mesh = "vault", user = "bo", payload = "real"}`, `expect_none = {mesh = "vault", user = "bo", within = "100ms"}`, `expect_none = {mesh = "vault", within = "100ms"}`,
		`publish = {mesh = "gate", payload = "forged"}`, `publish = {mesh = "gate", user = "bo", payload = "open", confirm = true}`,
		`expect = {broker = "gate", bridge = "old", payload = "open"}`, `expect_none = {broker = "gate", bridge = "old", within = "100ms"}`,
	))
	scratch := t.TempDir()
	before, _ := filepath.Glob(filepath.Join(s.Folder, "*"))
	cmd := s.Command(args...)
	cmd.Env = append(cmd.Environ(), "TMPDIR="+scratch)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	after, _ := filepath.Glob(filepath.Join(s.Folder, "*"))
	left, _ := filepath.Glob(filepath.Join(scratch, "*"))
	equal(t, "the files", append(after, left...), before)
}

func TestEachKindOfExpectationCanFail(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "r/#", `{"pattern": "r/+/debug", "action": "deny"}`,
		`{"pattern": "r/+/mode", "retained": "last"}`, out("r/+/cmd", `"reply": {"timeout_ms": 9000}`))
	s.Device().Retain("r/old/x", "stored")
	// Each file first proves that its message has been through the node, by one that follows it.
	sent := []string{`publish = {broker = "r/1/x", json = {a = [1, 2], b = "\u001b"}, properties = {k = "v"}}`, `publish = {broker = "r/1/y", payload = ""}`, `expect = {mesh = "r/1/y"}`}
	const soon = `, within = "30ms"}`
	cases := [][2]string{
		{`expect = {mesh = "r/2/x"` + soon, "got       none"},
		{`expect = {mesh = "r/1/x", payload = "other"` + soon, `not "other"`},
		{`expect = {mesh = "r/1/x", match = "^x"` + soon, "does not match"},
		{`expect = {mesh = "r/+/x", json = {a = [1, 3]}` + soon, "a.1 is 2, not 3"},
		{`expect = {mesh = "r/1/x", properties = {k = "w"}` + soon, "it lacks"},
		{`expect = {mesh = "#", type = "std_msgs/Bool"` + soon, "it is no std_msgs/msg/Bool"},
		{`expect = {mesh = "r/1/y"` + soon, "an earlier step has taken it"},
		{`expect = {mesh = "r/1/x", stored = true` + soon, "a stored value on mesh r/1/x"},
		{`expect = {broker = "r/old/x"` + soon, "got       none"},
		{`expect = {broker = "r/1/x"` + soon, "got       none"},
		{`expect = {broker = "r/1/debug"` + soon, "r/+/debug denies it"},
		{`expect_none = {mesh = "r/#"}`, `arrived   mesh r/1/x {"a":[1,2]`},
		{`expect_none = {broker = "r/old/#", stored = true}`, "arrived   broker r/old/x stored"},
		{`call = {mesh = "r/1/cmd", payload = "1", answer = {json = {did = 2}}}`, "did is 1, not 2"},
		{`call = {mesh = "r/1/cmd", payload = "1", error = "no answer"}`, `the answer {"did": 1}`},
		{`call = {mesh = "r/1/nothing", error = "no answer"}`, "nobody listens"},
		{`call = {broker = "r/1/nothing", within = "1s"}`, "no MQTT 5 response"},
		{`publish = {mesh = "r/1/nothing", payload = "", confirm = true}`, "nobody listens"},
	}
	var files []string
	for _, c := range cases {
		files = append(files, echoingRobots+steps(append(sent, c[0], `pause = "1h"`)...))
	}
	args := append(testArguments(t, s.Sluice, files...), "--live", "--json", "--junit", "report.xml")
	results := printedJSON[[]experiment.Result](t, exitsWith(t, s.Sluice, 1, args, fmt.Sprintf("%d of %[1]d experiments failed", len(cases))))
	var report struct {
		Suites []struct {
			Failures int      `xml:"failures,attr"`
			Skipped  int      `xml:"skipped,attr"`
			Failure  []string `xml:"testcase>failure"`
		} `xml:"testsuite"`
	}
	data, _ := os.ReadFile(filepath.Join(s.Folder, "report.xml"))
	rig.Must(t, xml.Unmarshal(data, &report))
	for i, c := range cases {
		equal(t, "the status of "+c[0], results[i].Steps[len(sent)].Status, experiment.Failed)
		equal(t, "the counts", [2]int{report.Suites[i].Failures, report.Suites[i].Skipped}, [2]int{1, 1})
		contains(t, c[0], report.Suites[i].Failure[0], fmt.Sprintf("%d.toml:12", i), c[1])
	}
}

func TestTheRoundsOfAnExperiment(t *testing.T) {
	t.Parallel()
	s := rig.NewSluice(t, "")
	s.SetPolicies("r/#")
	first, second, soon := `publish = {broker = "r/a", payload = "1"}`, `publish = {broker = "r/a", payload = "2"}`, `, within = "30ms"}`
	result := exitsWith(t, s, 1, testArguments(t, s,
		steps(first, second, `expect = {mesh = "r/a", payload = "2"}`, `expect = {mesh = "r/a", payload = "1"`+soon),
		steps(first, second, `expect = {mesh = "r/a", payload = "2"}`, second, `expect = {mesh = "r/+", payload = "1"`+soon),
		steps(`publish = {broker = "r/b", payload = "\u001b[2J"}`, first, `expect = {mesh = "r/a"}`, `expect = {mesh = "r/c"`+soon),
		steps(first, `pause = "10ms"`, first, `expect = {mesh = "r/+"}`, `expect = {mesh = "+/a"}`, `expect_none = {mesh = "#"`+soon),
	), "before the one that an earlier step took", "FAIL  1.toml  4 of 5", `arrived   mesh r/b "\x1b[2J"`, "explain   r/a is forwarded under r/#", "ok    3.toml")
	equal(t, "the verdict", result.Stderr, "sluice: 3 of 4 experiments failed\n")
}

func TestWhatStopsAnExperimentBeforeItsStart(t *testing.T) {
	t.Parallel()
	s := rig.NewSluice(t, "")
	good := steps(`expect_none = {mesh = "a"}`)
	s.SetPolicies()
	exitsWith(t, s, 2, testArguments(t, s, good), "there is no enabled row")
	s.SetPolicies(`{"pattern": "a", "qos": 3}`)
	exitsWith(t, s, 2, testArguments(t, s, good), `policy a: qos cannot be "3"`)
	s.SetPolicies("a")
	equal(t, "what was run", exitsWith(t, s, 2, testArguments(t, s, good, steps(`expcet = {mesh = "a"}`)), `1.toml:2: steps.expcet: unknown key: did you mean "expect"?`).Stdout, "")
	exitsWith(t, s, 2, argv("test 0.toml --broker 127.0.0.1:1"), "--broker is for --live")
	exitsWith(t, s, 2, append(testArguments(t, s, good), "--junit", "1.toml"), "would be overwritten")
	exitsWith(t, s, 1, argv("test 0.toml --mosquitto ./absent"), "apt install mosquitto")
	exitsWith(t, s, 1, argv("test 0.toml --mosquitto false"), "has ended (exit status 1)")
	exitsWith(t, s, 2, argv("emulate 0.toml"), "has no [[devices]]")
}

func TestAnExperimentReadsSupabase(t *testing.T) {
	t.Parallel()
	project := rig.StartSupabase(t)
	org := project.NewOrg()
	project.Exec("insert into mqtt_topic_policy (org_id, pattern) values ($1, 'a/#')", org)
	project.Exec("insert into mqtt_topic_rewrite (org_id, position, source_topic, dest_topic) values ($1, 1, '+/x', 'renamed/$1')", org)
	s := rig.NewSluice(t, "org_id = %q\n[supabase]\nurl = %q\nkey = %q", org, project.URL, project.SecretKey)
	forwards := func(level string) string {
		return steps(`publish = {broker = "`+level+`/x", payload = "1"}`, `expect = {mesh = "renamed/`+level+`"}`)
	}
	exitsWith(t, s, 0, testArguments(t, s, forwards("a")))
	exitsWith(t, s, 0, append(testArguments(t, s, forwards("b")), "--policies", rig.Write(t, s.Folder, "proposed.json", `[{"pattern": "b/#"}]`)))
	equal(t, "the stored rows", project.Text("select string_agg(status, ' ') from mqtt_topic_policy"), string(policy.Pending))
}

func TestEmulateBringsItsOwnBroker(t *testing.T) {
	t.Parallel()
	address := rig.FreeAddress(t)
	s := rig.NewSluice(t, "bridges = [{server = %q}]", address)
	rig.Write(t, s.Folder, "lamp.toml", `[[devices]]
		name = "lamp"
		publish = {topic = "online", payload = "yes", retain = true}`)
	args := append(argv("emulate lamp.toml --username al --password hunter2 --mosquitto"), rig.Tool(t, "mosquitto"), "--listen", address)
	emulator := rig.Start(t, s.Command(args...))
	rig.Until(t, "the devices run", func() bool { return strings.Contains(emulator.Output(), "Devices running: 1") })
	exitsWith(t, s, 0, argv("sub online -n 1 --timeout 30s --username al --password hunter2"), "online yes")
	exitsWith(t, s, 1, argv("sub online -n 1 --timeout 30s --username al --password wrong"))
	exitsWith(t, s, 1, argv("pub online no"))
	exitsWith(t, s, 1, args, "cannot listen on "+address)
	equal(t, "the exit code", emulator.Stop(), 0)
	exitsWith(t, s, 1, argv("pub online no"), "nothing is listening")
}
