package browser

import (
	"context"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

func (d *desk) pick(name, value string) {
	d.t.Helper()
	d.Click("label:has([name='"+name+"'][value='"+value+"'])", "")
}

func TestACommandRowIsMadeAndCalled(t *testing.T) {
	t.Parallel()
	d := startWith(t, rig.StackOptions{Zenoh: "subscriber_acl = 'external'", Sections: "[acl]\nsubscribers = ['al']"})
	lamps := rig.NewInbox(t, d.stack.Broker.Address, "cmnd/#", func(lamp *rig.Device, m *message.Message) {
		if string(m.Topic) == "cmnd/lamp" {
			_ = lamp.Publish(context.Background(), bridge.Publication{Topic: "stat/lamp", Payload: m.Payload})
		}
	})
	d.signIn("/policies")
	d.Click("a", "New policy")
	d.Fill(pattern, "cmnd/+")
	d.pick("direction", "out")
	d.Await(".hint", "Publishes at QoS 1")
	d.Click("button", "Use 5000")
	d.Click("button", "Lift it here")
	d.pick("reply", "match")
	d.Click("button", "Save policy")
	d.Await(".refusal", "answer topic is empty")
	d.Fill("[name=topic]", "stat/+")
	d.Fill("[name=match]", "id")
	d.Fill("[name=timeout_ms]", "1500")
	d.Evaluate("history.back()")
	d.Click("dialog button", "Keep editing")
	d.Click("button", "Save policy")
	d.Await(".field:has([name=reply]) .invalid", "cannot hold a wildcard")
	d.Fill("[name=topic]", "stat/$1")
	d.Click("button", "Save policy")
	d.Await(".row", "Outcmnd/+Calls")
	d.wantInFile(`"direction":"out"`, `"max_age_ms":5000`, `"subscribers":["*"]`, `"reply":{"topic":"stat/$1","match":"id","timeout_ms":1500}`)
	d.stack.AwaitStatus("cmnd/+", "active", "")

	d.useConsoleAlone()
	d.signIn("/try?topic=cmnd/lamp")
	d.Await(".explained", "the message on stat/lamp with the request's id")
	d.Open(d.url + "/topics?publish=1")
	d.pick("way", "call")
	d.Fill("[name=payload]", `{"id": 7}`)
	for _, call := range [][3]string{
		{"cmd/lamp", ".refusal", "No enabled row matches"}, {"cmnd/unplugged", ".refusal", "no answer within 1.5s"}, {"cmnd/lamp", ".answer .payload", `"id": 7`},
	} {
		d.Fill("[name=topic]", call[0])
		d.Click(".publish button", "Call")
		d.Await(call[1], call[2])
	}
	d.pick("way", "put")
	d.Click(".publish button", "Send")
	lamps.Await(3)
	d.Click(".filter", "Commands")
	d.Click(".row:has(.tag) .name", "lamp")
	d.Await(".routing .chip.good", "Published at the broker")
	d.Open(d.url + "/policies")
	d.Click(".row .pattern", "cmnd/+")
	d.Await(".calls", "Answered1Timed out1")
	d.pick("direction", "in")
	d.Click("button", "Save policy")
	d.AwaitGone(".row .tag", "Calls")
}

func TestROS2EntriesOfACommandRowAreTriedAndKept(t *testing.T) {
	t.Parallel()
	const service = `"ros2":[{"type":"std_srvs/srv/SetBool","fields":{"on":"data"}}]`
	d := start(t, `{"pattern": "relay/+", "direction": "out", "reply": {"Topic": "stat/$1"}, "raw": false, `+service+`}`)
	d.signIn("/policies")
	d.Click(".row .pattern", "relay/+")
	d.Await("label:has([name=reply]:checked)", "Next message")
	d.Fill("[name=example]", `{"data": true}`)
	d.Await(".rendered", `{"on":true}`)
	d.pick("qos", "0/1/2")
	d.Click("button", "Save policy")
	d.AwaitGone("dialog", "")
	d.wantInFile(service, `"qos":"0/1/2"`)

	d.Click(".row .pattern", "relay/+")
	d.Fill("[name=ros2]", `[{"type": "geometry_msgs/msg/Twist", "fields": {"speed": "linear.speed"}}]`)
	d.Await("details .notice.bad", "speed")
}

func TestACommandThatWaitsIsNotGreen(t *testing.T) {
	t.Parallel()
	d := start(t, "robots/#", `{"pattern": "robots/+/cmd", "direction": "out", "ros2": [{"type": "std_msgs/msg/String"}]}`)
	d.stack.Broker.Kill()
	d.stack.Peer().Command("robots/r1/cmd", "go")
	d.signIn("/topics?topic=robots/r1/cmd")
	d.Await(".routing .chip.warn", "Queued, since the broker is away")
	d.stack.Broker.Start()
	d.Await(".routing .chip.good", "Published at the broker")
	d.Await(".facts", "Messages1")
	d.Await(".routing", "std_msgs/msg/String")
	if d.Shows(".routing .tag", "Published") {
		t.Error("a command from the plain key is shown as published in ROS 2")
	}
	d.Click("button", "Load into publish")
	d.Click(".publish button", "Send")
	d.Await(".toaster", "Published to robots/r1/cmd")
	d.Await(".facts", "Messages2")
	d.Await(".routing .chip.good", "Published at the broker")
}
