package browser

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

func (d *desk) openTopic(name string) {
	d.t.Helper()
	d.Click(fmt.Sprintf(".row .name[title=%q]", name), "")
	d.Await(".panel h2", name)
}

func TestATopicShowsWhatReallyBecameOfIt(t *testing.T) {
	t.Parallel()
	rows := []string{
		`{"pattern": "heat", "raw": false, "ros2": [{"type": "std_msgs/msg/Float64", "format": "text"}]}`,
		`{"pattern": "both", "ros2": [{"type": "std_msgs/msg/Bool", "topic": "on", "fields": {"data": "on"}}, {"type": "std_msgs/msg/Float64", "fields": {"data": "v"}}]}`,
		`{"pattern": "mode", "when": {".": "auto"}}`, `{"pattern": "r17", "stale_after_ms": 1000}`, "#",
	}
	d := startWith(t, rig.StackOptions{Top: "max_message_size = 100"}, append(rows, `{"pattern": "secret", "action": "deny"}`)...)
	for topic, payload := range map[string]string{"heat": "21,5", "both": `{"on": true}`, "mode": "manual", "map": strings.Repeat("x", 101), "secret": "1", "r17": "1"} {
		d.device.Send(topic, payload)
	}
	d.device.Count("secret", 1, 0, 300)
	d.signIn("/")
	d.Await(".drops li", "21,5")
	d.Click("nav a", "Topics")

	d.openTopic("heat")
	d.Await(".routing .chip.warn", "Not forwarded: invalid payload")
	d.Await(".failure", "21,5It did not fit the field data")
	d.device.Send("heat", "21.5")
	d.Await(".routing .chip.good", "Forwarded")
	d.Await(".failure", "An earlier failure")
	d.openTopic("both")
	d.Await(".routing .chip.warn", "Partly forwarded")
	d.Await(".routing > div", "/on Published")
	d.Await(".routing > div", "/both Invalid payload")
	d.openTopic("mode")
	d.Await(".routing .chip.warn", "filtered")
	d.openTopic("map")
	d.Await(".routing", "max_message_size is 100")
	d.openTopic("secret")
	d.Await(".routing .chip.warn", "denied")
	d.stack.Edit(rows...)
	d.Await(".routing .chip.neutral", "No message since its policy changed")

	d.Click(".filter", "Stale 1")
	d.Await(".tally", "1 found")
	d.openTopic("r17")
	d.Click(".panel .notice.bad button", "Dismiss")
	d.Click("dialog button", "Dismiss")
	d.Await(".empty", "No topic is stale")

	d.stack.Router.Kill()
	d.stack.AwaitHealth("mesh", "Zenoh")
	d.device.Send("r17", "2")
	d.Await(".routing .chip.warn", "Queued, since the mesh is away")
}

func TestValuesAndNamesAreShownAsSent(t *testing.T) {
	t.Parallel()
	d := start(t, "hall/#")
	d.device.Send("hall/count", "0")
	d.device.Send("hall/log", "[INFO] up and  running"+strings.Repeat(" more", 20_000))
	d.device.Send("hall/door ", "open")
	d.signIn("/topics")

	d.openTopic("hall/count")
	d.Await(".history", "0")
	d.device.Count("hall/count", 1, 1234347, 1234597)
	d.Await(".payload", "1234596")
	d.Await(".history li:first-child", "1234596")
	d.Await(".panel .scale", "1,234,5961,234,566.51,234,537")
	d.device.Send("hall/count", "offline")
	d.Await(".panel .legend", "value —")
	d.Await(".panel .hint", "1 of these 60 messages had no number")

	d.openTopic("hall/log")
	d.Await(".payload", "[INFO] up and  running more")
	d.Fill(search, "running ")
	d.Await(".tally", "1 found")
	d.Fill(search, "door")
	d.Await(".tally", "Of 1 longer value, only the start was searched")

	d.openTopic("hall/door ")
	d.Await(".panel h2 .spaces", " ")
	d.Click("a", "Forward this")
	d.Await(".live-topics", "Matches 1 live topichall/door ")
}

func TestPublishSendsOnceWhatWasWritten(t *testing.T) {
	t.Parallel()
	yard := rig.StartMosquitto(t)
	d := startWith(t, rig.StackOptions{Sections: fmt.Sprintf("[[bridges]]\nname = \"yard\"\nserver = %q", yard.Address)}, "dock/#")
	samples := d.stack.Peer().Collect("**", zenoh.Live)
	d.device.Post(bridge.Publication{
		Topic: "dock/cmd", Payload: []byte("a\r\nb"), ContentType: "text/plain", ResponseTopic: "dock/ack", CorrelationData: []byte{0, 0xff}, UserProperties: [][2]string{{"by", "ann"}},
	})
	d.signIn("/topics?topic=dock/cmd")
	d.Await(".properties", "Content typetext/plainResponse topicdock/ackCorrelation00 ff (hex)byann")
	d.Click("button", "Load into publish")
	d.Fill(`[aria-label="User property 1, value"]`, "bo")
	d.Evaluate(`[1, 2].map(detail => document.querySelector(".publish .primary").dispatchEvent(new MouseEvent("click", {detail, bubbles: true, cancelable: true})))`)
	d.Await(".toaster", "At QoS 0 the broker does not say")
	d.Await(".properties", "Correlation00 ff (hex)bybo")

	d.Click("label:has([name=qos][value='1'])", "")
	d.Fill("[name=payload]", "go")
	for range 2 {
		d.Fill("[name=keep]", "Go")
		d.Click("button", "Keep")
	}
	d.Click("dialog button", "Replace")
	d.Open(d.url + "/topics?bridge=yard&publish=1")
	d.Click(`[aria-label="Send Go"]`, "")
	d.Await(".toaster", "Published to dock/cmd on main")
	var payloads []string
	for _, sample := range samples.Await(3) {
		payloads = append(payloads, sample.Payload)
	}
	if want := []string{"a\r\nb", "a\r\nb", "go"}; !slices.Equal(payloads, want) {
		t.Errorf("the mesh got %q, want %q", payloads, want)
	}
	d.Click(`[aria-label="Forget Go"]`, "")
	d.Click("dialog button", "Cancel")
	d.Await(".kept", "Go main")
}
