package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// startWatching starts sub or wait, and returns once it has subscribed. The result is awaited by a call.
func startWatching(t *testing.T, s *rig.Sluice, args ...string) func() rig.Result {
	t.Helper()
	var stdout bytes.Buffer
	cmd := s.Command(append(args, "--timeout", rig.Patience.String())...)
	cmd.Stdout = &stdout
	process := rig.Start(t, cmd)
	rig.Until(t, "the command has subscribed", func() bool { return strings.Contains(process.Output(), "subscribed to") })
	return func() rig.Result {
		code := process.Wait()
		return rig.Result{Stdout: stdout.String(), Stderr: process.Output(), Code: code}
	}
}

// exitsWith runs a command, and checks its exit code and that its output holds some texts.
func exitsWith(t *testing.T, s *rig.Sluice, code int, args []string, texts ...string) rig.Result {
	t.Helper()
	result := s.Run(args...)
	equal(t, fmt.Sprintf("the exit code of %q, which said %+v", args, result), result.Code, code)
	contains(t, fmt.Sprint(args), result.Stdout+result.Stderr, texts...)
	return result
}

func printedJSON[T any](t *testing.T, result rig.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%v in %+v", err, result)
	}
	return value
}

var argv = strings.Fields

func TestUsageAndExitCodes(t *testing.T) {
	t.Parallel()
	closed := rig.FreeAddress(t)
	s := rig.NewSluice(t, "bridges = [{server = %q}]\nzenoh.connect = ['tcp/%[1]s']", closed)
	rig.Write(t, s.Folder, "bad.toml", "\n[[bridges]]\nsever = 'a'")
	for command, want := range map[string]struct {
		code int
		text string
	}{
		"version":                  {0, "zenoh-c 1.7.2"},
		"version --json":           {0, `"zenoh":"1.7.2"`},
		"completion bash":          {0, "__start_sluice"},
		"completion zsh":           {0, "#compdef sluice"},
		"__complete policy ap":     {0, "apply"},
		"__complete pub --ret":     {0, "--retain"},
		"chek":                     {2, "check"},
		"policy lst":               {2, "sluice policy --help"},
		"pub":                      {2, "sluice pub --help"},
		"pub a/# x":                {2, "wildcards are for subscribing"},
		"pub a":                    {2, "there is no payload"},
		"pub a x --qos 3":          {2, "a QoS is 0, 1 or 2"},
		"pub a x -p nameless":      {2, "NAME=VALUE"},
		"pub a x --bridge mian":    {2, `did you mean "main"?`},
		"sub a/#/b":                {2, "whole last level"},
		"wait a --match (":         {2, "--match"},
		"explain a/+":              {2, "wildcards"},
		"run -c bad.toml":          {2, `bad.toml:3: bridges.sever: unknown key: did you mean "server"?`},
		"run --node-id x":          {2, "--node-id"},
		"check -c bad.toml --json": {2, `"level":"error"`},
		"pub a x":                  {1, "nothing is listening"},
		"sub --mesh a":             {1, "no Zenoh router answers"},
		"check":                    {1, "error    mesh: no Zenoh router answers"},
		"check --offline":          {0, "no row is enabled"},
		"healthcheck":              {1, "no Sluice answers"},
	} {
		exitsWith(t, s, want.code, argv(command), want.text)
	}
	for _, value := range []string{"a\tb", strings.Repeat("x", 1<<16)} {
		exitsWith(t, s, 2, []string{"pub", "a", "x", "-p", "k=" + value}, "plain text of at most 65,535 bytes")
		exitsWith(t, s, 2, []string{"call", "a", "x", "--content-type", value}, "plain text of at most 65,535 bytes")
	}
	exitsWith(t, s, 2, []string{"pub", "a", "x", "--correlation-data", strings.Repeat("x", 1<<16)}, "correlation data must")
	for _, command := range []string{"run", "check", "explain", "pub", "sub", "wait", "policy list", "policy apply", "policy delete", "policy history", "policy rollback", "acl export"} {
		exitsWith(t, s, 0, argv(command+" --help"), "Examples:", "sluice "+command)
	}
}

func TestCheckBesideARunningNode(t *testing.T) {
	t.Parallel()
	acl := rig.Write(t, t.TempDir(), "acl", "topic readwrite fleet/#\ntopic write plant/#\ntopic read $SYS/#\n")
	s := rig.StartStack(t, options{Broker: []string{"acl_file " + acl}}, "fleet/#", "plant/#", "+/+/estop")
	samples, device := listen(s), s.Device()
	var stdout bytes.Buffer
	cmd := s.Command("check", "--json")
	cmd.Stdout = &stdout
	check, sent := rig.Start(t, cmd), 0
	rig.Until(t, "the check has ended", func() bool {
		device.Count("fleet/r1/estop", 1, sent, sent+1)
		device.Send("plant/unseen", "x")
		sent++
		select {
		case <-check.Exited():
			return true
		default:
			return false
		}
	})
	equal(t, "the exit code", check.Wait(), 0)
	contains(t, "the findings", fmt.Sprint(printedJSON[[]node.Finding](t, rig.Result{Stdout: stdout.String()})),
		"{ok mesh the router confirms delivery}", "{ok state folder", "{warning policy +/+/estop it crosses fleet/#",
		"on plant/#: either nobody is publishing there, or the broker's ACL bars this user", "max_queued_messages")
	equal(t, "the repeats", numbered(t, samples, "fleet/r1/estop", sent), 0)
	equal(t, "connections taken over", strings.Count(s.Broker.Output(), "already connected"), 0)
	equal(t, "what came under the barred row", s.AwaitStatus("plant/#", policy.Active, "").Counters.Received, 0)

	s.SetPolicies(`{"pattern": "a", "qos": 3}`, `{"pattern": "b", "enabled": false, "retaned": "cache"}`)
	exitsWith(t, s.Sluice, 1, argv("check --offline"), `error    policy a: qos cannot be "3"`, "warning  policy b: it is disabled")
	rig.Write(t, s.Folder, "policies.json", "[\n{},\n]")
	exitsWith(t, s.Sluice, 1, argv("check --offline"), "policies.json:3: not valid JSON")
}

func TestExplainAgreesWithTheRunningNode(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Zenoh: "scope = 'site'", Sections: renamingRules},
		"#", `{"pattern": "home/#", "acl": "override", "publishers": ["al"]}`, `{"pattern": "home/+/debug", "action": "deny"}`)
	equal(t, "the text", s.Run("explain", "home/al/$lamp").Stdout, `home/al/$lamp is forwarded under home/#
  row      home/#: the most specific match
  row      #: loses at level 1, where home beats #
  access   the publisher "al" is listed; anyone may subscribe
  rewrite  home/+/# => ${username}/#
  renamed  al/$lamp
  key      site/al/%24lamp
`)
	for topic, reason := range map[string]string{"home/al/$lamp": "", "home/bo/x": "acl", "home/al/debug": "denied", "status": "no_identity", "$SYS/x": "no_policy"} {
		explained := exitsWith(t, s.Sluice, 0, []string{"explain", topic, "--json"})
		_, answer := s.Request(http.MethodPost, "/api/v1/explain", fmt.Sprintf(`{"topic": %q}`, topic))
		got := printedJSON[report.Explanation](t, explained)
		equal(t, "the reason for "+topic, got.Reason, reason)
		equal(t, "the API's answer", printedJSON[report.Explanation](t, rig.Result{Stdout: answer}), got)
	}
	exitsWith(t, s.Sluice, 0, argv("explain status --client-id r/1"), "site/devices/r%252F1")
	samples := listen(s)
	s.Device().Send("home/al/$lamp", "on")
	equal(t, "the sample", samples.Lines(1), []string{"site/al/%24lamp on"})
}

func TestPubSubAndWait(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"5", "3.1.1"} {
		s := rig.NewSluice(t, "bridges = [{server = %q, mqtt_ver = %q}]", rig.StartMosquitto(t).Address, version)
		exitsWith(t, s, 0, argv("pub r/mode auto --retain --json"), `{"topic":"r/mode","bytes":4,"qos":1,"retain":true}`)
		exitsWith(t, s, 0, argv("sub r/# -n 1 --json --qos 2"), `{"topic":"r/mode","payload":"auto","qos":1,"retain":true}`)
		exitsWith(t, s, 1, argv("wait r/mode --timeout 300ms"), "timed out")

		all, waiting := startWatching(t, s, argv("sub r/# -n 3 --no-retained --json -q 2")...), startWatching(t, s, argv("wait r/+ --match ^pi")...)
		exitsWith(t, s, 0, []string{"pub", "r/file", "-q", "2", "--file", rig.Write(t, s.Folder, "binary", "\xff\x00")})
		piped := s.Command(argv("pub r/stdin -q 0")...)
		piped.Stdin = strings.NewReader("piped")
		rig.Must(t, piped.Run())
		equal(t, "what wait printed", waiting().Stdout, "r/stdin piped\n")
		exitsWith(t, s, 0, []string{"pub", "r/mode", "", "--retain"})
		equal(t, "what sub printed", all(), rig.Result{Stderr: "subscribed to r/#: the broker granted QoS 2\n", Stdout: `{"topic":"r/file","payload_base64":"/wA=","qos":2}
{"topic":"r/stdin","payload":"piped","qos":0}
{"topic":"r/mode","payload":"","qos":1}
`})
		exitsWith(t, s, 1, argv("sub r/# -n 1 --timeout 300ms"), "with 0 of 1 messages")

		mourner, doomed := startWatching(t, s, argv("wait will --payload gone")...), rig.Start(t, s.Command(argv("sub x --will-topic will --will-payload gone")...))
		rig.Until(t, "the will is left", func() bool { return strings.Contains(doomed.Output(), "subscribed") })
		doomed.Kill()
		equal(t, "the last will", mourner().Stdout, "will gone\n")
		if version != "5" {
			exitsWith(t, s, 1, argv("pub a x -p k=v"), "MQTT 3.1.1 has no message properties")
		}
	}
}

func TestSubShowsBothEndsAndNoControlCodes(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Zenoh: "scope = 'site'"}, "#")
	const topic, payload = "a/\u202e$", "\x1b[2J\u009b\x7f\r\n"
	var watchers []func() rig.Result
	for _, flags := range []string{"", "--json", "--mesh", "--mesh --json"} {
		watchers = append(watchers, startWatching(t, s.Sluice, argv("sub a/# -n 1 "+flags)...))
	}
	exitsWith(t, s.Sluice, 0, append([]string{"pub", topic, payload}, argv("--content-type text/plain -p k=v=w --response-topic back")...))
	var results []rig.Result
	for _, watcher := range watchers {
		results = append(results, watcher())
	}
	equal(t, "the mesh's line", results[2].Stdout, `"site/a/\u202e%24" "\x1b[2J\u009b\x7f\r\n"`+"\n")
	type line struct {
		Topic, Payload string
		ContentType    string `json:"content_type"`
		Properties     [][2]string
	}
	for _, result := range []rig.Result{results[1], results[3]} {
		equal(t, "the message", printedJSON[line](t, result), line{topic, payload, "text/plain", [][2]string{{"mqtt.response_topic", "back"}, {"k", "v=w"}}})
	}
	s.SetPolicies(`{"pattern": "a/\u001b[2J"}`, `{"pattern": "a/#", "\u001b[2J": 1}`, `{"pattern": "b", "bridge": "\u001b[2J"}`)
	for _, command := range []string{"check --offline", "check --offline --json", "policy list", "policy list --json", "explain " + topic, "policy apply policies.json", "acl export", "pub --\x1b[2J"} {
		results = append(results, s.Run(argv(command)...))
	}
	for _, result := range results {
		if output := result.Stdout + result.Stderr; output == "" || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("a command printed %q", output)
		}
	}
}

func TestPolicyCommandsOnTheFileStore(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{}, "old/#")
	stored := func() string {
		data, _ := os.ReadFile(filepath.Join(s.Folder, "policies.json"))
		return string(data)
	}
	exitsWith(t, s.Sluice, 0, argv("policy list"), "No node is running", "pending  old/#")
	before := stored()
	applies(t, s.Sluice, 0, `[{"pattern": "new/#"}]`, "--dry-run", "added  new/#", "dry run")
	applies(t, s.Sluice, 1, `[{"pattern": "new/#"}, {"pattern": "a/#/b"}]`, "", "rows.json: row 2: pattern may have #")
	exitsWith(t, s.Sluice, 1, argv("policy delete old/# odl/#"), "nothing was deleted", `did you mean "old/#"?`)
	equal(t, "the file", stored(), before)

	s.Start()
	applies(t, s.Sluice, 0, "\uFEFF[{\"pattern\": \"new/#\"},\r\n{\"pattern\": \"old/#\", \"qos\": 1}]", "--wait", "added    new/#  active", "changed  old/#  active")
	applies(t, s.Sluice, 1, `[{"pattern": "p", "acl": "override", "publishers": ["al"]}]`, "--force --wait", "1 ended in error", "cannot be enforced")
	exitsWith(t, s.Sluice, 0, argv("policy delete p new/# --json"), `"change":"deleted"`)
	s.AwaitRow("old/#", "is alone, and active", func(row rig.Row) bool { return len(s.Rows()) == 1 && row.Status == policy.Active })
	list := s.Run("policy", "list", "--json")
	rows := printedJSON[[]policy.Row](t, list)
	equal(t, "the list", fmt.Sprint(len(rows), rows[0].Pattern, rows[0].QoS), "1old/#1")
	applies(t, s.Sluice, 0, list.Stdout, "--dry-run", "unchanged  old/#")
}

// A script publishes as soon as it reads that line, so the router must have the subscription by then.
func TestSubSaysThatItIsSubscribedOnlyOnceTheRouterKnows(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "a")
	slow := rig.StartProxy(t, s.Router.Address)
	slow.Delay(200 * time.Millisecond)
	result := startWatching(t, s.Sluice, "sub", "--mesh", "a", "--count", "1", "--zenoh-connect", "tcp/"+slow.Address)
	s.Device().Send("a", "at once")
	equal(t, "what it printed", result().Stdout, "a at once\n")
}
