package browser

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/test/rig"
)

const search = "[type=search]"

func TestExploringTopics(t *testing.T) {
	const markup = `<img src=x onerror="throw 1">`
	d := start(t, `{"pattern": "hall/#", "qos": "0/1/2"}`)
	d.device.Send("hall/climate", `{"celsius":20.5,"serial":12345678901234567890}`)
	d.device.Send("hall/"+markup, markup)
	d.device.Send("hall/map", "["+strings.Repeat("1234,", 50_000)+"0]")
	d.device.Post(bridge.Publication{Topic: "hall/raw", Payload: []byte{0, 0xff, 'A'}, QoS: 2})
	d.device.Post(bridge.Publication{Topic: "hall/lamp", Payload: []byte("Dimmed"), QoS: 1, Retain: true})
	d.signIn("/topics")
	d.Await(".stat", "Distinct topics5")
	d.Await(".stat", "Retained1")
	d.Await(".row .value", markup)

	only := func(want, unwanted string) {
		d.Await(".tally", "1 found")
		d.Await(".row .name", want)
		d.AwaitGone(".row .name", unwanted)
	}
	d.Press("/")
	d.Await(search+":focus", "")
	d.Fill(search, "dIMM")
	only("lamp", "raw")
	d.Click(".filter", "QoS 2")
	d.Await(".empty", "The search box and the filters hide all 5 topics")
	d.Fill(search, "")
	only("raw", "lamp")
	d.Click(".row .name", "raw")
	d.Await(".payload", "00 ff 41")
	d.Click(".filter", "QoS 2")
	d.Click(".filter", "Retained")
	only("lamp", "raw")
	d.Click(".filter", "Retained")

	d.Click(".row .name", "map")
	d.Await(".panel", "of 250,003 bytes")

	d.Click(".row .name", "climate")
	d.Await(".payload", "\n  \"serial\": 12345678901234567890\n")
	d.Await(".routing a", "hall/#")
	d.Await(".key", "hall/climate")
	d.Await(".history", "20.5")
	d.device.Send("hall/climate", `{"celsius":21,"serial":12345678901234567890}`)
	d.Await(".panel .legend", "celsius 21")
	d.Click("label", "Changes")
	d.Await("del", "20.5")
	d.Await("ins", "21")
	d.Open(d.Evaluate("location.href"))
	d.Await(".panel h2", "hall/climate")

	d.Click(".row .name", "hall")
	d.AwaitGone(".row .name", "climate")
	d.Press(kb.ArrowRight)
	d.Await(".row .name", "climate")
	d.Press(kb.End + kb.ArrowUp + kb.ArrowUp + kb.Enter)
	d.Await(".panel h2", "hall/lamp")
	d.Click("button", "Clear retained")
	d.Click("dialog button", "Clear retained")
	d.Await(".stat", "Retained0")
	d.stack.Router.Kill()
	d.Await(".routing .chip.warn", "the mesh is away")
}

func TestScanForwardAndPublish(t *testing.T) {
	d := start(t)
	d.device.Post(bridge.Publication{Topic: "dock/door", Payload: []byte("open"), QoS: 1, Retain: true})
	d.signIn("/topics")
	d.Await(".empty", "No policy yet")
	d.Click("button", "Scan the broker")
	d.Click("button", "Start scan")
	d.Await(".notice", "granted at QoS 2: 1 message seen, 0 left out")
	d.Click(".filter", "Not forwarded")
	d.Click(".row:has(.tag.warn) .name", "door")
	d.Click("button", "Stop scan")
	d.AwaitGone(".notice", "Scanning")
	d.Click("a", "Forward this")
	d.Click("button", "Save policy")
	d.Await(".row:has(.chip.good)", "dock/door")

	d.Open(d.url + "/topics?topic=dock/door")
	d.Click("button", "Load into publish")
	d.Await("[name=retain]:checked", "")
	d.Fill("[name=payload]", "shut")
	d.Fill("[name=keep]", "Shut the door")
	d.Click("button", "Keep")
	d.Fill("[name=payload]", "ajar")
	d.Click(".publish button", "Send")
	d.Await(".payload", "ajar")
	d.Await(".routing .chip.good", "Forwarded")
	d.Open(d.Evaluate("location.href"))
	d.Click(`[aria-label="Send Shut the door"]`, "")
	d.Await(".payload", "shut")
	d.Fill("[name=topic]", "dock/#")
	d.Click(".publish button", "Send")
	d.Await(".refusal", "wildcards are for subscribing")
}

// A focus that came later would take the caret from a field that a quick user has chosen since.
func TestThePublishPanelTakesTheFocusAsItAppears(t *testing.T) {
	d := start(t)
	d.signIn("/topics")
	d.Await(".empty", "No policy yet")
	d.Evaluate(`new MutationObserver(() => {
		if (document.querySelector(".publish")) window.firstFocus ??= document.activeElement.name;
	}).observe(document.body, {childList: true, subtree: true})`)
	d.Click("button", "Publish")
	d.Await(".publish", "")
	if got := d.Evaluate("window.firstFocus"); got != "topic" {
		t.Errorf("the focus was on %q when the panel appeared, want the topic", got)
	}
}

func TestTheEmptyTreeNamesItsCause(t *testing.T) {
	d := start(t, `{"pattern": "a/#", "enabled": false}`)
	d.signIn("/topics")
	d.Await(".empty", "Every policy is disabled")
	d.stack.SetPolicies(`{"pattern": "a/#", "qos": 7}`)
	d.Await(".empty", "A policy has failed")
	d.stack.SetPolicies("a/#")
	d.Await(".empty", "The policies are active")
	d.stack.Broker.Kill()
	d.Await(".empty", "The broker is away")
}

func TestALongTreeDrawsOnlyTheRowsInView(t *testing.T) {
	d := start(t, "#")
	for i := 1; i <= 3000; i++ {
		d.device.Post(bridge.Publication{Topic: fmt.Sprintf("fleet/r%d", i), Payload: []byte("1"), QoS: byte(i / 3000)})
	}
	d.signIn("/topics")
	d.Await(".below", "3,000")
	d.Click(".row .name", "r1")
	d.Press(kb.End)
	d.Await(".row[data-cursor]", "r3000")
	if d.Evaluate(`document.querySelectorAll(".row").length < 60`) != "true" {
		t.Error("rows that are out of view are drawn")
	}
	d.redis.Kill()
	d.Await(".notice.bad", "Redis")
	d.redis.Start()
	d.Await(".row .name", "fleet")
	d.Fill(search, "r1234")
	d.Await(".row mark", "r1234")
	rig.Until(t, "the address holds the search", func() bool { return strings.Contains(d.Evaluate("location.search"), "q=r1234") })
}
