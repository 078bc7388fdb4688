package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/test/rig"
)

func applies(t *testing.T, s *rig.Sluice, code int, rows, flags string, texts ...string) rig.Result {
	t.Helper()
	return exitsWith(t, s, code, argv("policy apply "+filepath.Base(rig.Write(t, s.Folder, "rows.json", rows))+" "+flags), texts...)
}

func TestAWriteThatWouldEndInErrorIsRefusedByItsField(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "live/#", `{"pattern": "broken", "bridge": "gone"}`)
	for fields, field := range map[string]string{
		`"ros2": [{"type": "sensor_msgs/msg/BatterySate"}]`: "ros2",
		`"action": "deny", "bridge": "mian"`:                "bridge",
		`"acl": "override", "publishers": ["al"]`:           "publishers",
		`"acl": "override", "subscribers": ["al"]`:          "subscribers",
		`"max_hz": "fast"`:                                  "max_hz",
		`"raw": false`:                                      "raw",
		`"qos": 2, "enabled": false`:                        "qos",
		`"publisher": ["al"]`:                               "publisher",
	} {
		for _, query := range []string{"", "?dry_run=true"} {
			status, answer := s.Request(http.MethodPost, "/api/v1/policies"+query, `[{"pattern": "live/#", `+fields+`}]`)
			equal(t, fields+query, status, http.StatusBadRequest)
			contains(t, fields, answer, fmt.Sprintf(`"field":%q,"forcible":true`, field))
		}
	}
	const misspelt = `[{"pattern": "new"}, {"pattern": "live/#", "ros2": [{"type": "sensor_msgs/msg/BatterySate"}]}]`
	applies(t, s.Sluice, 1, misspelt, "--dry-run", "rows.json: row 2: ros2 output 1", "BatteryState", "--force")
	applies(t, s.Sluice, 1, misspelt, "", "Nothing was written")
	equal(t, "the changes so far", len(rig.Get[[]edit.Change](s.Sluice, "/history")), 0)

	applies(t, s.Sluice, 0, `[{"pattern": "fine"}]`, "--wait", "fine  active") // the row that is broken already holds nothing up
	applies(t, s.Sluice, 1, misspelt, "--force --wait", "warning: forced", "1 ended in error")
	exitsWith(t, s.Sluice, 0, argv("policy rollback"), "deleted  new", "changed  live/#")
	s.AwaitStatus("live/#", policy.Active, "")
}

func TestARowMayNameAnotherNodesBridge(t *testing.T) {
	t.Parallel()
	redis := fmt.Sprintf("[redis]\nurl = %q", rig.StartRedis(t).URL)
	yard := rig.NewStack(t, options{Bridge: `name = "yard"`, Sections: redis})
	elsewhere := rig.NewSluice(t, "%s", redis)
	const row = `[{"pattern": "a", "bridge": "yard"}]`
	applies(t, elsewhere, 1, row, "", `there is no bridge named "yard"`)
	yard.Start()
	rig.Until(t, "the other node is known", func() bool {
		return elsewhere.Run("policy", "apply", "rows.json", "--dry-run").Code == 0
	})
	applies(t, elsewhere, 1, `[{"pattern": "a", "bridge": "yard", "ros2": [{"type": "none"}]}]`, "", "ros2 output 1")
}

func TestAWriteShowsItsDifferenceAndCanBeRolledBack(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "plant/#", "priority": "high"}`, "hall/#", "yard/#")
	device := s.Device()
	for _, topic := range []string{"plant/press/debug", "plant/press/state", "hall/lamp", "yard/gate"} {
		device.Send(topic, "x")
	}
	rig.Until(t, "the topics are live", func() bool { return len(rig.Get[[]json.RawMessage](s.Sluice, "/topics")) == 4 })
	const rows = `[{"pattern": "plant/#", "max_hz": 5}, {"pattern": "plant/+/debug", "action": "deny"}, {"pattern": "yard/#"}]`
	const difference = `changed    plant/#
             priority: "high" -> "normal"
             max_hz: not set -> 5
added      plant/+/debug
             action: "deny"
             topic plant/press/debug on main
               was forwarded under plant/#
               now not forwarded: plant/+/debug denies it
unchanged  yard/#
deleted    hall/#
             topic hall/lamp on main
               was forwarded under hall/#
               now not forwarded: no enabled row matches the topic
`
	applies(t, s.Sluice, 0, rows, "--prune --dry-run", difference+"That was a dry run")
	_, answer := s.Request(http.MethodPost, "/api/v1/policies?prune=true&dry_run=true", rows)
	contains(t, "the API's report", answer, `"name":"hall/#"`, `"topic":"plant/press/debug","before":"forwarded under plant/#"`)
	applies(t, s.Sluice, 0, rows, "--prune", difference+"That is change 1.")

	s.Edit(`{"pattern": "plant/#", "max_hz": 5}`, `{"pattern": "plant/+/debug", "action": "deny"}`)
	exitsWith(t, s.Sluice, 0, argv("policy history"), "by an edit of the file\n  deleted  yard/#", "change 1, ", `priority: "high" -> "normal"`)
	exitsWith(t, s.Sluice, 0, argv("policy rollback 1"), "added    hall/#", `priority: "normal" -> "high"`, "That is change 3.")
	exitsWith(t, s.Sluice, 1, argv("policy rollback 9"), "no such change")
	exitsWith(t, s.Sluice, 2, argv("policy history last"), "named by its number")
	rig.Until(t, "the rollback is in force", s.InForce)
	equal(t, "the denied topic is forwarded again", rig.Get[report.Explanation](s.Sluice, "/explain?topic=plant/press/debug").Forwarded, true)
}

func TestAWriteKnowsTheRowsOfTheNodesFlags(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{}, `{"pattern": "cam/audio", "action": "deny"}`)
	s.Start("run", "--forward", "cam/#")
	s.Device().Send("cam/audio", "x")
	rig.Until(t, "the topic is live", func() bool { return len(rig.Get[[]json.RawMessage](s.Sluice, "/topics")) == 1 })
	exitsWith(t, s.Sluice, 0, argv("policy delete cam/audio --dry-run"), "now forwarded under cam/#")
}

func TestAPolicyFileThatIsGoneAtAStartLeavesTheLastGoodSet(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "n/#")
	samples := listen(s)
	s.Stop()
	s.Device().Send("n/1", "sent meanwhile")
	rig.Must(t, os.Remove(filepath.Join(s.Folder, "policies.json")))
	// A state folder of the first release has no history.
	rig.Must(t, os.Remove(filepath.Join(s.Folder, "sluice-state", "policies.json.history.db")))
	s.Start()
	equal(t, "what arrived", samples.Await(1)[0].Payload, "sent meanwhile")
	s.AwaitHealth(report.Store, "does not exist any more")
	status, _ := s.Request(http.MethodPost, "/api/v1/policies", `{"pattern": "alone"}`)
	equal(t, "a save that would replace the whole set", status, http.StatusBadRequest)
	s.SetPolicies()
	s.AwaitHealth(report.Store, "")
}
