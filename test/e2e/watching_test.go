package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/console"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/view"
	"github.com/sluice-bridge/sluice/test/rig"
)

func withRedis(t *testing.T) options {
	return options{Top: quickReplay, Sections: fmt.Sprintf("[redis]\nurl = %q", rig.StartRedis(t).URL)}
}

func awaitOutput(t *testing.T, p *rig.Process, pattern string) {
	t.Helper()
	rig.Until(t, "the output matches "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(p.Output()) })
}

func TestTracePrintsEachFate(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay + "\nmax_message_size = 100"}, "r/#",
		`{"pattern": "r/secret", "action": "deny"}`, `{"pattern": "r/pose", "max_hz": 0.001}`, `{"pattern": "r/bad", "qos": 7}`,
		`{"pattern": "r/heat", "ros2": [{"type": "std_msgs/msg/Float64", "format": "text"}]}`)
	exitsWith(t, s.Sluice, 2, argv("trace r/#/a"), "whole last level")
	exitsWith(t, s.Sluice, 2, argv("trace r/# --bridge mian"), `did you mean "main"`)
	trace, asJSON, device := rig.Start(t, s.Command("trace", "r/#")), rig.Start(t, s.Command("trace", "r/heat", "--json")), s.Device()
	once := rig.Start(t, s.Command("trace", "r/heat", "-n", "1"))
	awaitOutput(t, trace, "Tracing r/# on node 1")
	awaitOutput(t, asJSON, "Tracing")
	awaitOutput(t, once, "Tracing")
	for _, m := range [][2]string{
		{"r/a", "\x1b[2J"}, {"r/secret", "1"}, {"r/pose", "1"}, {"r/pose", "2"}, {"r/pose", "3"}, {"r/bad", "1"}, {"r/heat", "21,5"}, {"r/map", strings.Repeat("x", 101)},
	} {
		device.Send(m[0], m[1])
	}
	for _, line := range []string{
		`node 1  main  in   forwarded +r/a  \(4 bytes\)`, `denied +r/secret`, `rate +r/pose  2`, `held +r/pose  3`, `parked +r/bad  1\n +qos cannot be`,
		`partly_forwarded  r/heat  21,5\n +std_msgs/msg/Float64: invalid_payload: field data`, `too_large +r/map.*\n.*101 bytes, and max_message_size is 100`,
	} {
		awaitOutput(t, trace, line)
	}
	equal(t, "the exit code after one event", once.Wait(), 0)
	const final = `.*"partly_forwarded".*\n` // on a busy machine it is queued first
	awaitOutput(t, asJSON, final)
	var event view.TraceEvent
	rig.Must(t, json.Unmarshal([]byte(regexp.MustCompile(final).FindString(asJSON.Output())), &event))
	equal(t, "the event", []string{event.Direction, event.Key.Fate, event.Outputs[0].Fate, event.Field, event.Message.Value}, []string{"in", "forwarded", "invalid_payload", "data", "21,5"})

	s.MeshLink.Break()
	device.Send("r/waits", "1")
	awaitOutput(t, trace, `queued +r/waits`)
	s.MeshLink.Restore()
	awaitOutput(t, trace, `forwarded +r/waits`)

	s.Stop()
	awaitOutput(t, trace, "interrupted")
	s.Start()
	awaitOutput(t, trace, `(?s)interrupted.*Tracing`)
	device.Send("r/again", "1")
	awaitOutput(t, trace, `forwarded +r/again`)
}

func staleTopics(node *rig.Stack) (names []string) {
	for _, topic := range rig.Get[[]view.Topic](node.Sluice, "/topics?only=stale") {
		names = append(names, topic.Topic)
	}
	return names
}

func awaitStaleMetric(t *testing.T, node *rig.Stack, count int) {
	t.Helper()
	rig.Until(t, fmt.Sprint("the metric counts ", count), func() bool { return countsStale(node, count) })
}

func countsStale(node *rig.Stack, count int) bool {
	return regexp.MustCompile(fmt.Sprintf(`sluice_stale_topics\{.*\} %d\n`, count)).MatchString(metricsOf(node.Sluice))
}

func TestASilentRobotIsStaleUntilItIsDismissed(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, `{"pattern": "robots/+/state", "stale_after_ms": 1000}`)
	device := s.Device()
	device.Send("robots/r17/state", "1")
	isStale := func() {
		s.AwaitStatus("robots/+/state", policy.Active, "robots/r17/state is stale")
		awaitStaleMetric(t, s, 1)
		rig.Until(t, "the filter has it", func() bool { return slices.Equal(staleTopics(s), []string{"robots/r17/state"}) })
	}
	isStale()
	s.Kill()
	s.Start()
	isStale()
	_, answer := s.Request(http.MethodPost, "/api/v1/topics/dismiss", `{"filter": "robots/r17/state"}`)
	contains(t, "the answer", answer, `"dismissed":1`)
	awaitStaleMetric(t, s, 0)
	rig.Until(t, "the filter is empty", func() bool { return staleTopics(s) == nil })
	device.Send("robots/r17/state", "2")
	isStale()
}

func TestNodesAgreeOnWhatIsStaleAndAreAllTraced(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, withRedis(t), `{"pattern": "robots/#", "stale_after_ms": 2000}`, wideRow)
	trace, device := rig.Start(t, c.Command("trace", wideTopic)), c.Device()
	for _, node := range []string{"1", "2"} {
		rig.Until(t, "node "+node+" is traced", func() bool {
			device.Send(wideTopic, "1")
			return strings.Contains(trace.Output(), "node "+node+"  main")
		})
	}
	device.Send("robots/r17", "1")
	for _, node := range c.nodes {
		awaitStaleMetric(t, node, 1)
	}
	holder, other := c.nodes[0], c.nodes[1]
	if strings.Contains(metricsOf(other.Sluice), `sluice_messages_received_total{pattern="robots/#",policy_id="`+other.Rows()[0].ID+`"} 1`) {
		holder, other = other, holder
	}
	holder.Stop()
	other.AwaitStatus("robots/#", policy.Active, "robots/r17 is stale")
	rig.Until(t, "the other node lists it", func() bool { return slices.Equal(staleTopics(other), []string{"robots/r17"}) })
	holder.Start()
	for _, node := range c.nodes {
		rig.Until(t, "no node calls it stale once it is back", func() bool {
			device.Send("robots/r17", "2")
			return countsStale(node, 0)
		})
	}
}

func TestPolicyListShowsEntriesAndSaysASharedWarningOnce(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: "mqtt_ver = \"v4\"\n[[bridges.entries]]\nremote.topic = \"legacy/#\""}, "a/#", "b/#")
	list := exitsWith(t, s.Sluice, 0, argv("policy list"), "active  legacy/#", "from the configuration; [1]", "[1] MQTT 3.1.1 carries").Stdout
	equal(t, "how often the warning is said", strings.Count(list, "MQTT 3.1.1 carries"), 1)
	rig.Write(t, filepath.Join(s.Folder, "sluice-state"), "api.json", fmt.Sprintf(`{"url": "http://%s", "token": "old"}`, s.Address))
	exitsWith(t, s.Sluice, 0, argv("policy list"), "token is not valid", "unknown  a/#")
}

func TestAFloodLeavesEveryTopicWithItsOutcome(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Broker: []string{rig.Roomy}}, `{"pattern": "#", "qos": "1"}`, `{"pattern": "mode", "when": {".": "1"}}`)
	device := s.Device()
	for n := range 80_000 {
		device.Post(bridge.Publication{Topic: fmt.Sprint("t/", n/100), Payload: []byte("1")})
	}
	device.Send("mode", "2")
	fates := map[string]int{}
	defer func() { t.Log("the fates were last", fates) }()
	rig.Until(t, "all are forwarded but one", func() bool {
		clear(fates)
		for _, topic := range rig.Get[[]view.Topic](s.Sluice, "/topics") {
			fates[topic.Fate]++
		}
		time.Sleep(100 * time.Millisecond)
		return maps.Equal(fates, map[string]int{"forwarded": 800, "filtered": 1})
	})
}

func TestStatusGivesTheOverview(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "a/#", `{"pattern": "a/secret", "action": "deny"}`)
	s.Device().Send("a/secret", "1")
	s.Settled("a/secret", 1)
	exitsWith(t, s.Sluice, 0, argv("status"), "Everything is connected", "2 active, 0 pending", "ok  broker", "denied  a/secret")
	elsewhere := rig.NewSluice(t, "")
	overview := printedJSON[console.Overview](t, exitsWith(t, elsewhere, 0, argv("status --json --url http://"+s.Address)))
	equal(t, "the verdict", overview.Verdict.Tone, console.Good)
	exitsWith(t, elsewhere, 2, argv("status --url "+s.Address), "such as http://")
	elsewhere.Env = []string{"SLUICE_HTTP_TOKEN=old"}
	exitsWith(t, elsewhere, 1, argv("status --url http://"+s.Address), "token is not valid")
	s.BrokerLink.Break()
	s.AwaitHealth(report.Broker, "broker")
	exitsWith(t, s.Sluice, 1, argv("status"), "Forwarding is interrupted", "down  broker")
	s.Stop()
	exitsWith(t, s.Sluice, 1, argv("status"), "no Sluice answers", "start it")
}

func TestCommandsHaveOutcomesAndAreTraced(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "r/#", out("r/+/cmd"), `{"pattern": "r/+/mode", "direction": "both"}`)
	trace, peer := rig.Start(t, s.Command("trace", "r/#")), s.Peer()
	awaitOutput(t, trace, "Tracing")
	peer.Command("r/7/cmd", "go")
	peer.Command("r/7/mode", "auto")
	awaitOutput(t, trace, `out  forwarded +r/7/cmd  go`)
	awaitOutput(t, trace, `out  forwarded +r/7/mode  auto`)
	rig.Until(t, "both have fallen silent, as forwarded", func() bool {
		time.Sleep(100 * time.Millisecond)
		topics := rig.Get[[]view.Topic](s.Sluice, "/topics")
		return len(topics) == 2 && !slices.ContainsFunc(topics, func(topic view.Topic) bool {
			return topic.Rate > 0 || topic.Fate != "forwarded" || topic.Outcome.Direction != "out"
		})
	})
}
