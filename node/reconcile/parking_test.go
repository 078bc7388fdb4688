package reconcile

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/test/rig"
)

// afterEdits returns the subscriptions of a node that has followed some versions of a file.
func afterEdits(t *testing.T, versions ...string) []bridge.Subscription {
	t.Helper()
	cfg, err := config.Load("", nil)
	rig.Must(t, err)
	compiler, err := NewCompiler(cfg)
	rig.Must(t, err)
	var compiled *Compiled
	for _, version := range versions {
		rows, err := file.Parse("rows", strings.NewReader("["+version+"]"))
		rig.Must(t, err)
		for i := range rows {
			if rows[i].ID == "" {
				rows[i].ID = file.DerivedID(rows[i].Name())
			}
		}
		compiled = compiler.Follow(policy.Snapshot{Rows: rows})
	}
	return PlanInForce(Inputs{Compiled: compiled}).Subscriptions["main"]
}

func TestARowInErrorStaysSubscribedAsItWas(t *testing.T) {
	const live = `{"pattern": "a/#", "qos": "0/1/2", "priority": "high", "ordered": false, "retained": "cache"}`
	for name, c := range map[string]struct {
		edits []string
		like  string // a file with the same subscriptions
	}{
		"a bad value":               {[]string{`{"pattern": "a/#", "priority": "hihg"}`}, live},
		"a bad type":                {[]string{`{"pattern": "a/#", "ros2": [{"type": "BatterySate"}]}`}, live},
		"a bad pattern":             {[]string{`{"pattern": "a#"}`}, live},
		"no pattern":                {[]string{`{"patern": "a/#"}`}, live},
		"its id on another pattern": {[]string{`{"pattern": "b", "qos": 7, "id": "` + file.DerivedID("a/#") + `"}`}, live},
		"a bad bridge":              {[]string{`{"pattern": "a/#", "bridge": "mian"}`}, live},
		"a stray deny on it":        {[]string{live + `, {"pattern": "a/#", "bridge": "mian", "action": "deny"}`}, live},
		"one slip on another":       {[]string{`{"pattern": "a#"}`, `{"pattern": "a/##"}`, `{"pattern": "a/##", "qos": 1}`}, live},
		"a possible deny":           {[]string{`{"pattern": "b"}, {"pattern": "a/#", "action": "denny"}`}, live},

		"mended as another":          {[]string{`{"pattern": "a#"}`, `{"pattern": "b"}`}, `{"pattern": "b"}`},
		"deleted in error":           {[]string{`{"pattern": "a#"}`, ``}, ``},
		"disabled in error":          {[]string{`{"pattern": "a#"}`, `{"pattern": "a#", "enabled": false}`}, ``},
		"deleted beside an old slip": {[]string{live + `, {"pattern": "b#"}`, `{"pattern": "b#"}`}, ``},
		"a row that never worked":    {[]string{live + `, {"pattern": "b", "qos": 7}`, live + `, {"pattern": "b", "qos": 8}`}, live},
	} {
		got, want := afterEdits(t, append([]string{live}, c.edits...)...), afterEdits(t, c.like)
		if difference := cmp.Diff(want, got, cmpopts.EquateEmpty()); difference != "" || (len(want) == 0) != (c.like == "") {
			t.Errorf("%s: the subscriptions (-want +got):\n%s", name, difference)
		}
	}
}
