package browser

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

const pattern = "[name=pattern]"

func TestPolicyLifeCycle(t *testing.T) {
	d := start(t, "hall/#", "a/#/b")
	d.device.Send("hall/lamp", "on")
	d.signIn("/policies")
	d.Await(".row:has(.chip.bad)", "may have # only as its whole last level")
	d.Await(".row:has(.chip.good)", "hall/#")
	d.Click(".filter", "Error 1")
	d.AwaitGone(".row", "hall/#")
	d.Click(".filter", "All rules 2")

	d.Click("a", "New policy")
	d.Fill(pattern, "hall/#/")
	if d.Shows(".invalid", "") {
		t.Error("an error shows before the first try at saving")
	}
	d.Fill(pattern, "")
	d.Click("button", "Save policy")
	d.Await(".invalid", "Pattern is required")
	d.Fill(pattern, "hall/#")
	d.AwaitGone(".invalid", "")
	before := d.policyFile()
	d.Click("button", "Save policy")
	d.Await(".field:has([name=pattern]) .invalid", "already exists")
	if d.policyFile() != before {
		t.Error("a refused save changed the file")
	}

	d.Fill(pattern, "hall/+")
	d.Await(".live-topics", "hall/lamp")
	d.Fill("[name=try]", "hall/a*b")
	d.Await(".explained", "hall/a%2Ab")
	d.Click("dialog label", "Cache")
	d.Click("button", "Save policy")
	d.Await(".row:has(.chip.good)", "hall/+")

	d.Click(".row .pattern", "a/#/b")
	d.Await("dialog .notice.bad", "may have #")
	d.Fill(pattern, "a/+/b")
	d.Click("summary", "limits")
	d.Fill("[name=max_hz]", "fast")
	d.Press("\r")
	d.Await(".field:has([name=max_hz]) .invalid", "This must be a number")
	d.Fill("[name=max_hz]", "2.5")
	d.Click("summary", "ROS 2")
	d.Fill("[name=ros2]", `[{"type": "std_msgs/msg/Float64", "format": "text"}]`)
	d.Click("button", "Save policy")
	d.Await(".row:has(.chip.good)", "2.5 Hz cap")
	d.Await(".filter", "Active 3")
	d.device.Send("a/1/b", "7")
	d.device.Send("a/2/b", "not a number")
	d.Click(".row .pattern", "a/+/b")
	d.Await(".ledger", "Float64: invalid payload1")
	d.Press("\u001b")

	d.Click(".row:first-child .switch", "Enable hall/#")
	d.Await(".row.parked", "Disabled")
	d.Click(`[aria-label="Delete hall/#"]`, "")
	d.Click("dialog button", "Cancel")
	d.Await(".filter", "All rules 3")
	d.Click(`[aria-label="Delete hall/#"]`, "")
	d.Click("dialog button", "Delete policy")
	d.Await(".filter", "All rules 2")
	if file := d.policyFile(); strings.Contains(file, "hall/#") || !strings.Contains(file, `"cache"`) {
		t.Errorf("the file does not hold the edits:\n%s", file)
	}
}

func TestTheFormJudgesPatternsAsTheBridgeDoes(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(rig.Root(), "testdata", "patterns.json"))
	rig.Must(t, err)
	var cases []struct {
		Pattern, Error string
		Repeat         int
	}
	rig.Must(t, json.Unmarshal(data, &cases))
	d := start(t)
	d.signIn("/policies/new")
	d.Click("button", "Save policy")
	for _, c := range cases {
		d.Fill(pattern, "")
		d.Await(".invalid", "is required")
		d.Fill(pattern, strings.Repeat(c.Pattern, max(c.Repeat, 1)))
		if c.Error == "" {
			d.AwaitGone(".invalid", "")
		} else {
			d.Await(".invalid", "Pattern "+c.Error)
		}
	}
}

func TestSupabase(t *testing.T) {
	d, project, org := startOnSupabase(t)
	signIn := func(email, password string) {
		d.Fill("[name=email]", email)
		d.Fill("[name=password]", password)
		d.Click("button", "Sign in")
	}
	d.Open(d.url + "/policies")
	email, password := project.AddUser(org, "admin")
	signIn(email, "wrong")
	d.Await(".refusal", "refused")
	signIn(email, password)
	d.Click("a", "Create the first policy")
	d.Fill(pattern, "legacy/#")
	d.Click("button", "Save policy")
	d.Await(".row:has(.chip.good)", "legacy/#")

	d.Click("a", "Rewrite rules")
	d.Click("a", "New rule")
	d.Fill("[name=source_topic]", "legacy/+")
	d.Fill("[name=dest_topic]", "robots/$1/temp")
	d.Click("button", "Save rule")
	d.Await(".row:has(.chip.good)", "robots/$1/temp")

	project.Exec("insert into mqtt_topic_rewrite (org_id, position, source_topic, dest_topic) values ($1, 99, 'legacy/r9', 'x')", org)
	d.Await(".row:has(.chip.warn)", "never tried")

	d.Click("a", "Workspace lists")
	d.Click("label:has([name=publishers])", "Only these")
	d.Fill("[name=publishers-names]", "ann")
	d.Click("button", "Save lists")
	d.Await(".field:has([name=publishers]) .invalid", "cannot be enforced")
	d.Click("button", "Save anyway")
	d.Await(".access .notice.bad", "previous lists stay")
	project.Exec("update mqtt_workspace_acl set publishers = null")
	d.AwaitGone("[name=publishers-names]", "")

	d.Click(`[aria-label="Sign out"]`, "")
	signIn(project.AddUser(org, "viewer"))
	d.Await(".who", "Read only")
	d.device.Send("legacy/r1", "20")
	d.Open(d.url + "/topics?topic=legacy/r1")
	d.Await(".key", "robots/r1/temp")
	d.Click(".routing a", "legacy/#")
	d.Await(pattern+":disabled", "")
	for _, action := range []string{"Save policy", "New policy"} {
		if d.Shows("button, a", action) {
			t.Errorf("a viewer is offered %s", action)
		}
	}
}
