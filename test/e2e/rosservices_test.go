package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

const rosTrue, rosFalse = `{"data":true}`, `{"data":false}`

const (
	setBoolType = "std_srvs/srv/SetBool"
	relayRow    = `{"pattern": "cmnd/+/POWER", "direction": "out", "reply": {"topic": "stat/$1/RESULT", "timeout_ms": %d}, "ros2": [
		{"type": "std_srvs/srv/SetBool", "topic": "$1/set", "format": "text", "fields": {".": {"path": "data", "map": {"true": "ON", "false": "OFF"}}},
		 "response": {"message": "POWER"}}]}`
)

// relays answers as Tasmota does, but for the one that is mute and the one that is broken.
func relays(t *testing.T, s *rig.Stack) *rig.Inbox {
	return rig.NewInbox(t, s.Broker.Address, "cmnd/#", func(device *rig.Device, m *message.Message) {
		name, answer := strings.Split(string(m.Topic), "/")[1], fmt.Sprintf(`{"POWER":"%s"}`, m.Payload)
		if name == "broken" {
			answer = `{"Command":"Unknown"}`
		}
		if name != "mute" {
			_ = device.Publish(context.Background(), bridge.Publication{Topic: "stat/" + name + "/RESULT", Payload: []byte(answer), QoS: 1})
		}
	})
}

func TestAServicesCallerAlwaysHearsBack(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "stat/+/POWER", fmt.Sprintf(relayRow, 1000))
	node, requests := s.ROSNode(), relays(t, s)
	s.Device().Send("stat/plug-1/POWER", "OFF")
	node.AwaitOffers(ros2.ServerKind, "/plug_1/set")
	equal(t, "the response", node.CallService("/plug_1/set", setBoolType, rosTrue), `{"success":true,"message":"ON"}`)
	equal(t, "the request", requests.Lines(1), []string{"cmnd/plug-1/POWER ON"})
	fails := func(name, cause string) {
		t.Helper()
		contains(t, name, node.CallService(name, setBoolType, rosFalse), `{"success":false,"message":"`, cause)
	}
	fails("/plug_2/set", "no level that becomes plug_2")
	fails("/mute/set", "no answer within 1s")
	fails("/broken/set", `Unknown`)
	calls := s.Settled("cmnd/+/POWER", 4).Calls
	equal(t, "the counts", [3]uint64{calls.Answered, calls.TimedOut, calls.Failed}, [3]uint64{1, 1, 2})

	// Another node's service of that shape is left to it.
	arm := node.Message("/arm/set", setBoolType, "{}").Key
	node.Advertise(ros2.ServerKind, arm, volatile)
	node.Advertise(ros2.ServerKind, strings.Replace(arm, "arm", "plug_1", 1), volatile)
	s.AwaitStatus("cmnd/+/POWER", policy.Active, "another node also serves /plug_1/set")
	equal(t, "a call to another node", node.CallService("/arm/set", setBoolType, rosTrue), "0 responses (<nil>)")

	s.Edit(fmt.Sprintf(relayRow, 600_000))
	s.BrokerLink.Break()
	s.AwaitStatus("cmnd/+/POWER", policy.Pending, "broker")
	fails("/mute/set", "broker")
	s.BrokerLink.Restore()
	s.AwaitStatus("cmnd/+/POWER", policy.Active, "")
	go func() {
		requests.Await(4)
		s.SetPolicies("other")
	}()
	fails("/mute/set", "removed")
	node.AwaitOffers(ros2.ServerKind)
}

func TestACustomServiceHasItsOwnResponseForFailures(t *testing.T) {
	t.Parallel()
	types := filepath.Join(rig.Root(), "testdata/ros2/msgs")
	s := rig.StartStack(t, options{Top: `max_message_size = "4KiB"`, Sections: fmt.Sprintf("[ros2]\nmsg_paths = [%q]", types)},
		out("lift/+/0", `"reply": {"timeout_ms": 500}, "ros2": [{"type": "demo/srv/Move", "topic": "lift_$1/move", "literal": true, "on_error": {"floor": -1, "note": "no: ${error}"}}]`),
		out("bell", `"ros2": [{"type": "std_srvs/Trigger"}]`))
	node, bell := s.ROSNode(types), s.Inbox("bell")
	node.Advertise(ros2.ClientKind, node.Message("/lift_a_1/move", "demo/srv/Move", "{}").Key, volatile)
	node.AwaitOffers(ros2.ServerKind, "/bell", "/lift_a_1/move")
	equal(t, "the failure", node.CallService("/lift_a_1/move", "demo/srv/Move", `{"floor": 3}`), `{"floor":-1,"note":"no: the device gave no answer within 500ms"}`)
	lift := echoing(t, s, "lift/#", toResponseTopic)
	equal(t, "the response", node.CallService("/lift_a_1/move", "demo/srv/Move", `{"floor": 3}`), `{"floor":3,"note":""}`)
	equal(t, "the request", lift.Lines(1), []string{`lift/a_1/0 {"floor":3,"door":{"x":0,"y":0,"z":0}}`})
	equal(t, "a row without a reply", node.CallService("/bell", "std_srvs/Trigger", "{}"), `{"success":true,"message":""}`)
	large := node.Message("/bell", "std_srvs/Trigger", "{}")
	large.Payload = make([]byte, 5000)
	contains(t, "a request that is too large", node.Invoke(large), `{"success":false`, "max_message_size")
	equal(t, "its request", bell.Lines(1), []string{"bell {}"})
}

func TestExactlyOneNodeAnswersAService(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, options{Top: quickReplay}, "stat/+/POWER", fmt.Sprintf(relayRow, 5000))
	node, requests := c.ROSNode(), relays(t, c.Stack)
	c.Device().Send("stat/plug-1/POWER", "OFF")
	node.AwaitOffers(ros2.ServerKind, "/plug_1/set", "/plug_1/set", "/plug_1/set")
	call := func() {
		t.Helper()
		for range 20 {
			equal(t, "the response", node.CallService("/plug_1/set", setBoolType, rosFalse), `{"success":true,"message":"OFF"}`)
		}
		contains(t, "an unknown name", node.CallService("/plug_2/set", setBoolType, rosFalse), `"success":false`)
	}
	call()
	at := slices.IndexFunc(c.nodes, func(each *rig.Stack) bool { return forwardedBy(each, "cmnd/+/POWER") > 0 })
	publisher, other := c.nodes[at], c.nodes[(at+1)%3]
	go func() {
		requests.Await(21)
		publisher.Kill()
	}()
	contains(t, "a call that is cut short", node.CallService("/mute/set", setBoolType, rosTrue), `"success":false`, "may or may not")
	other.AwaitStatus("cmnd/+/POWER", policy.Active, "")
	call()
	equal(t, "requests", len(requests.All()), 41)
}

func TestTheCommandLineSpeaksROS(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, fmt.Sprintf(relayRow, 5000), out("bots/+/drive", driveEntry, `"raw": false, "when": {"v": [0, 0.5]}`))
	bot := s.Inbox("bots/#")
	relays(t, s)
	equal(t, "pub", s.Run("pub", "--mesh", "/r1/cmd_vel", `{"linear": {"x": 0.5}}`, "--type", twistType), rig.Result{})
	equal(t, "the command", bot.Lines(1), []string{`bots/r1/drive {"v":0.5,"id":"r1"}`})
	contains(t, "call", s.Run("call", "/lamp/set", rosTrue, "--type", setBoolType).Stdout, `{"success":true,"message":"ON"}`)
	for want, args := range map[string][]string{
		`did you mean "linear"`:        {"pub", "--mesh", "/r1/cmd_vel", `{"linaer": {}}`, "--type", twistType},
		"did you mean /amr_7/cmd_vel?": {"pub", "--mesh", "amr-7/cmd_vel", "{}", "--type", twistType},
		"--type is for --mesh":         {"pub", "/r1/cmd_vel", "{}", "--type", twistType},
		`use "sluice call"`:            {"pub", "--mesh", "/lamp/set", "{}", "--type", setBoolType},
		`use "sluice pub --mesh"`:      {"call", "/r1/cmd_vel", "{}", "--type", twistType},
	} {
		result := s.Run(args...)
		equal(t, "the exit code", result.Code, 2)
		contains(t, "the error", result.Stderr, want)
	}
	contains(t, "explain", s.Run("explain", "bots/amr-7/drive").Stdout, "/amr_7/cmd_vel "+twistType)
	contains(t, "explain", s.Run("explain", "bots/amr-7/drive", `{"linear": {"x": 0.5}}`).Stdout, "is sent from the mesh", `becomes {"v":0.5,"id":"amr-7"}`)
	contains(t, "explain", s.Run("explain", "bots/amr-7/drive", `{"linear": {"x": 9}}`).Stdout, "not forwarded", "filtered")
	contains(t, "explain", s.Run("explain", "cmnd/lamp/POWER", rosFalse).Stdout, "/lamp/set "+setBoolType, "becomes OFF")
}
