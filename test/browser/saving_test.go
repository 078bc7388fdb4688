package browser

import (
	"net/http"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

// colleague changes the row with a pattern through the API.
func (d *desk) colleague(pattern, fields string) {
	d.t.Helper()
	row := d.stack.AwaitStatus(pattern, "active", "")
	if status, answer := d.stack.Request(http.MethodPatch, "/api/v1/policies/"+row.ID, fields); status != http.StatusOK {
		d.t.Fatalf("%d %s", status, answer)
	}
}

func (d *desk) wantInFile(texts ...string) {
	d.t.Helper()
	for _, text := range texts {
		if file := d.policyFile(); !strings.Contains(file, text) {
			d.t.Fatalf("the file lacks %s:\n%s", text, file)
		}
	}
}

func TestSlipsInTheForm(t *testing.T) {
	const home = `{"pattern": "home/#", "acl": "override", "publishers": ["al", "bo"]}`
	d := startWith(t, rig.StackOptions{Sections: "[identity]\nusername_level = 2"}, home)
	rig.Get[any](d.stack.Sluice, "/history") // so that it starts before the edit by hand, which is change 1
	d.stack.Edit(home, `{"pattern": "cam/#", "publisher": ["al"]}`)
	d.signIn("/policies")
	d.Await(".notice", "the last good set stays in force")

	d.Click(".row .pattern", "home/#")
	d.Click("label:has([name=qos][value='1'])", "")
	d.colleague("home/#", `{"publishers": ["al"]}`)
	d.Await(".meanwhile", `["al","bo"] → ["al"]`)
	d.Click("button", "Save policy")
	d.Await(".refusal", "meanwhile")
	d.Click("button", "Continue from this version")
	d.Click("summary", "ROS 2")
	d.Fill("[name=ros2]", `[{"type": "sensor_msgs/msg/BatterySate"}]`)
	d.Click("summary", "ROS 2")
	d.Click("button", "Save policy")
	d.Await("details[open] .field:has([name=ros2]) .invalid", "BatteryState")
	d.Await("button", "Save anyway")
	d.Fill("[name=ros2]", "")
	d.AwaitGone(".invalid", "")
	d.Click("button", "Save policy")
	d.AwaitGone("dialog", "")
	d.wantInFile(`"publishers":["al"],"qos":"1"`)

	d.Click(".row .pattern", "cam/#")
	d.Await("[name=json]", "")
	d.Click("button", "Save policy")
	d.Await(".refusal", `did you mean "publishers"`)
	d.Click("dialog button", "Cancel")
	d.Click(".switch", "Enable cam/#")
	d.Await(".row.parked", "cam/#")
	d.wantInFile(`"publisher":["al"],"enabled":false`)

	d.Click("a", "History")
	d.Await(".change", `qos"0/1" → "1"`)
	d.Click(`[aria-label="Undo change 2"]`, "")
	d.Await(".change .notice.bad", "changed again")
	d.Click(`[aria-label="Undo change 3"]`, "")
	d.Await(".change", "undoing change 3")
	d.wantInFile(`"publishers":["al"]}`)
}
