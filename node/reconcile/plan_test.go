package reconcile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
)

func plan(t *testing.T, rows string, state bridge.State) Result {
	t.Helper()
	cfg, err := config.Load("", nil)
	if err != nil {
		t.Fatal(err)
	}
	compiler, _ := NewCompiler(cfg)
	parsed, err := file.Parse("rows", strings.NewReader(rows))
	if err != nil {
		t.Fatal(err)
	}
	return Plan(Inputs{Compiled: compiler.Compile(policy.Snapshot{Rows: parsed}), Bridges: map[string]bridge.State{"main": state}})
}

func wantSubscriptions(t *testing.T, result Result, want ...string) {
	t.Helper()
	var got []string
	for _, s := range result.Subscriptions["main"] {
		got = append(got, fmt.Sprintf("%d:%d %s qos %d id %d", s.Pool, s.Number, s.Text, s.QoS, s.ID))
	}
	if difference := cmp.Diff(want, got); difference != "" {
		t.Errorf("the subscriptions (-want +got):\n%s", difference)
	}
}

const mixedRows = `[{"pattern": "robots/#"}, {"pattern": "robots/+/pose", "qos": "0"}, {"pattern": "robots/+/stop", "priority": "high", "qos": "0/1/2"},
	{"pattern": "robots/+/mode", "retained": "cache"}, {"pattern": "robots/+/debug", "action": "deny"}, {"pattern": "$SYS/#", "ordered": false}]`

// Brokers keep sessions and queued messages under these, so they must be the same in every release.
func TestPlacementNeverChanges(t *testing.T) {
	wantSubscriptions(t, plan(t, mixedRows, bridge.State{}),
		"1000:4 $share/sluice-local/robots/# qos 1 id 223369400",
		"1001:4 $share/sluice-local/robots/+/pose qos 0 id 63059827",
		"1002:4 $share/sluice-local/robots/+/stop qos 2 id 21002618",
		"1000:3 $share/sluice-local/robots/+/mode qos 1 id 168986300",
		"1008:1 robots/+/mode qos 1 id 0",
		"1000:4 $SYS/# qos 1 id 231389069")
}

func TestABrokerWithoutSharingGetsOnePlainFilter(t *testing.T) {
	wantSubscriptions(t, plan(t, `[{"pattern": "robots/#", "ordered": false}]`, bridge.State{Features: bridge.Features{NoSharing: true}}),
		"1000:4 robots/# qos 1 id 223369400")
}

func TestWithoutIdentifiersOverlappingRowsKeepApartAndStayPut(t *testing.T) {
	state := bridge.State{Features: bridge.Features{NoIDs: true}}
	pools := func() (all []int) {
		for _, s := range plan(t, `[{"pattern": "a/b"}, {"pattern": "a/#"}, {"pattern": "c"}]`, state).Subscriptions["main"] {
			all = append(all, s.Pool)
		}
		return all
	}
	if got := pools(); !cmp.Equal(got, []int{1000, 1010, 1000}) {
		t.Errorf("the pools are %v", got)
	}
	state.Held = []bridge.Place{{Member: bridge.Member{Pool: 1000, Number: 1}, Text: "$share/sluice-local/a/#"}}
	if got := pools(); !cmp.Equal(got, []int{1010, 1000, 1000}) {
		t.Errorf("with a/# held in pool 1000, the pools are %v", got)
	}
}

func TestARowIsActiveOnlyWhenEveryMemberHoldsThisRevision(t *testing.T) {
	const rows = `[{"pattern": "a", "ordered": false}]`
	wanted := plan(t, rows, bridge.State{}).Subscriptions["main"]
	refusal := &bridge.Refusal{Filter: "a", Why: "no"}
	for name, c := range map[string]struct {
		last func(*bridge.Answer)
		want policy.State
	}{
		"granted":                 {func(*bridge.Answer) {}, policy.Active},
		"unanswered":              {func(a *bridge.Answer) { a.Text = "another" }, policy.Pending},
		"granted at the old QoS":  {func(a *bridge.Answer) { a.QoS = 0 }, policy.Pending},
		"refused":                 {func(a *bridge.Answer) { a.Refusal = refusal }, policy.Error},
		"refused before the save": {func(a *bridge.Answer) { a.Refusal, a.Attempt = refusal, a.Attempt-1 }, policy.Pending},
	} {
		state := bridge.State{Answers: map[bridge.Member]map[string]bridge.Answer{}}
		for i, s := range wanted {
			answer := bridge.Answer{Subscription: &s, Granted: 1}
			if i == len(wanted)-1 {
				c.last(&answer)
			}
			if state.Answers[answer.Member] == nil {
				state.Answers[answer.Member] = map[string]bridge.Answer{}
			}
			state.Answers[answer.Member][answer.Text] = answer
		}
		if statuses := plan(t, rows, state).Statuses; statuses[len(statuses)-1].State != c.want {
			t.Errorf("with the last member %s, the status is %+v, want %s", name, statuses[len(statuses)-1], c.want)
		}
	}
}
