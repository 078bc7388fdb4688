package browser

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

func labelled(label string) string { return fmt.Sprintf("[aria-label=%q]", label) }

// choose picks an option of a select, whose own list a headless browser does not draw.
func (d *desk) choose(label, value string) {
	d.t.Helper()
	d.Await(labelled(label), "")
	rig.Until(d.t, label+" offers "+value, func() bool {
		return d.Evaluate(fmt.Sprintf(`(e => (e.value = %q, e.selectedIndex >= 0 && e.dispatchEvent(new Event("change"))))(document.querySelector(%q))`, value, labelled(label))) == "true"
	})
}

func TestAROS2OutputIsBuiltOnALiveMessage(t *testing.T) {
	t.Parallel()
	d := start(t, "robots/#")
	d.device.Send("robots/r1/state", `{"mode": "auto", "battery": {"charge": 80, "label": "full"}, "errors": [{"type": "bump"}]}`)
	d.device.Send("robots/r1/heat", "21.5")
	d.signIn("/policies/new?pattern=robots/%2B/heat")
	d.Click("summary", "ROS 2")
	d.Await(".example", "robots/r1/heat")
	d.choose("Add an output", "std_msgs/msg/Float64")
	d.Await(".rendered", `"data": 21.5`)
	d.Click(labelled("Remove output 1"), "")

	d.Fill(pattern, "robots/+/state")
	d.Await(".example", "robots/r1/state")
	d.choose("Add an output", "sensor_msgs/msg/BatteryState")
	d.Await(".output:has(datalist [value='battery.charge'])", "")
	d.Fill(labelled("percentage"), "battery.label")
	d.Await(".rendered .bad", "field percentage")
	d.Fill(labelled("percentage"), "battery.charge")
	d.Fill(labelled("percentage, scale"), "0.01")
	d.choose("header.frame_id, source", "template")
	d.Fill(labelled("header.frame_id"), "$1/base")
	d.Await(".rendered", `"percentage": 0.8`)
	d.Await(".rendered", `"frame_id": "r1/base"`)

	d.choose("Add an output", "diagnostic_msgs/msg/DiagnosticArray")
	d.Await(".notice.bad", "two types on one topic")
	d.Fill(labelled("Output 2")+" "+labelled("ROS topic"), "diagnostics")
	d.Fill(labelled("status"), "errors")
	d.Fill(labelled("status.name"), "type")
	d.Await(".rendered", `"name": "bump"`)

	d.Click("summary", "Conditions")
	d.Click("button", "Add a condition")
	d.Fill(labelled("Condition 1, path"), "mode")
	d.choose("Condition 1, test", "exists")
	d.Click("summary", "limits")
	d.Fill("[name=stale_after_ms]", "5")
	d.Click("button", "Save policy")
	d.Await(".field:has([name=stale_after_ms]) .invalid", "between 1000 and a year")
	d.Fill("[name=stale_after_ms]", "60000")
	d.Click("button", "Save policy")
	d.Await(".row:has(.chip.good)", "robots/+/state")
	d.wantInFile(`"when":{"mode":{"exists":true}}`, `"stale_after_ms":60000`, `{"path":"battery.charge","scale":0.01}`, `{"each":"errors","fields":{"name":"type"}}`)
}

func TestTryingAMessage(t *testing.T) {
	t.Parallel()
	sections := fmt.Sprintf("[[bridges]]\nname = \"yard\"\nserver = %q\n[identity]\nusername_property = \"user\"", rig.StartMosquitto(t).Address)
	d := startWith(t, rig.StackOptions{Sections: sections},
		`{"pattern": "heat", "bridge": "yard", "acl": "override", "publishers": ["ann"], "raw": false, "ros2": [{"type": "std_msgs/msg/Float64", "format": "text"}]}`)
	d.signIn("/policies")
	d.Click(".tabs a", "Try")
	d.Fill("[name=try]", "heat")
	d.Await(".explained", "no enabled row matches")
	d.Click("label", "yard")
	d.Await(".explained", "names no publisher")
	d.Fill("[name=try_username]", "ann")
	d.Await(".explained .chip.neutral", "Depends on the payload")
	d.Fill("[name=try_payload]", "21,5")
	d.Await(".explained .chip.warn", "Not forwarded")
	d.Fill("[name=try_payload]", "21.5")
	d.Await(".explained .chip.good", "Forwarded")
}

func TestTheListAndItsFormKeepWhatMatters(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a-long-level/", 20)
	rows := []string{fmt.Sprintf(`{"pattern": "%saudio", "action": "deny"}`, long)}
	for i := range 300 {
		rows = append(rows, fmt.Sprint("row/", i))
	}
	d := startWith(t, rig.StackOptions{Sections: "[identity]\nusername_level = 2"}, rows...)
	d.signIn("/policies")
	d.Await(".row .tag", "Deny")
	const inside = `[...document.querySelectorAll(".row .pattern:has(.tag) > *")].every(e => e.getBoundingClientRect().right <= e.closest("[role=gridcell]").getBoundingClientRect().right + 1)`
	if d.Evaluate(inside) != "true" {
		t.Error("the end of a long pattern is cut off")
	}

	d.Click("a", "New policy")
	d.Fill(pattern, "new/#")
	d.Click("summary", "Access")
	d.Click("label:has([name=publishers])", "Only these")
	d.Fill("[name=publishers-names]", "r3, r4")
	d.Press("\u001b")
	d.Click("dialog button", "Keep editing")
	d.Click("button", "Save policy")
	d.Await(".row[aria-selected=true]", "new/#")
	d.wantInFile(`"publishers":["r3","r4"]`)
	d.Evaluate(`(addEventListener("popstate", () => (window.wentBack = location.pathname)), history.back())`)
	rig.Until(t, "Back leads to the list", func() bool { return d.Evaluate("window.wentBack") == "/policies" })

	d.Fill(search, "new/r17/state")
	d.Click(".row .pattern", "new/#")
	d.Await("dialog .chip.good", "Active")
	d.stack.Request(http.MethodDelete, "/api/v1/policies/"+d.stack.AwaitStatus("new/#", "active", "").ID, "")
	d.Await("dialog .notice.bad", "has been deleted")
	d.AwaitGone("dialog header .chip", "")
}
