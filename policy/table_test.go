package policy_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

// capable is a node that can enforce every list.
func capable() policy.Capabilities {
	return policy.Capabilities{
		Bridges: []string{"hall", "yard"}, SubscriberACL: "a router",
		Identity:     policy.Identity{Username: policy.Source{Level: 2}, ClientID: policy.Source{Property: "id"}},
		CheckOutputs: func(policy.Row) error { return nil },
	}
}

// rows reads JSON objects, or bare patterns.
func rows(t *testing.T, sources ...string) (all []policy.Row) {
	t.Helper()
	for _, source := range sources {
		if strings.HasPrefix(source, "{") {
			all = append(all, decode[policy.Row](t, source))
		} else {
			all = append(all, policy.NewRow(source))
		}
	}
	return all
}

func winner(table *policy.Table, bridge, name string) *policy.Rule {
	scope := table.Scopes[bridge]
	if position := scope.Index.Best([]byte(name)); position != topic.None {
		return scope.Rules[position]
	}
	return nil
}

func TestWhichRowDecides(t *testing.T) {
	table := policy.Compile(policy.Snapshot{Rows: rows(t,
		"r/#", "+/+/estop", "bad/#/x",
		`{"pattern": "r/+/debug", "action": "deny"}`,
		`{"pattern": "r/broken/#", "action": "denny"}`,
		`{"pattern": "r/off/#", "action": "deny", "enabled": false}`,
		`{"pattern": "r/#", "bridge": "yard", "action": "deny"}`,
		"twin/a", "twin/a",
		"twin/b", `{"pattern": "twin/b", "action": "deny"}`,
	)}, capable())
	for _, c := range []struct {
		bridge, topic, row string
		forwards           bool
	}{
		{"hall", "r", "r/#", true},
		{"hall", "r/1/estop", "r/#", true},
		{"hall", "x/1/estop", "+/+/estop", true},
		{"hall", "r/1/debug", "r/+/debug", false},
		{"hall", "r/broken/x", "r/broken/#", false},
		{"hall", "r/off/x", "r/#", true},
		{"yard", "r/1", "r/# on yard", false},
		{"hall", "twin/a", "twin/a", true},
		{"hall", "twin/b", "twin/b", false},
	} {
		if rule := winner(table, c.bridge, c.topic); rule == nil || rule.Name() != c.row || rule.Forwards() != c.forwards {
			t.Errorf("%+v: got %+v", c, rule)
		}
	}
	if rule := winner(table, "hall", "bad/1/x"); rule != nil {
		t.Errorf("%s matches a topic that no valid pattern covers", rule.Name())
	}
	wantFault(t, "the bad pattern", table.Rules[2].Problem, "whole last level")
	wantFault(t, "the second twin", table.Rules[7].Problem, "another row has the pattern twin/a")
}

func TestARowThatAsksTooMuchIsInError(t *testing.T) {
	bare := policy.Capabilities{Bridges: []string{"hall"}, CheckOutputs: func(policy.Row) error { return errors.New("no such type") }}
	for _, c := range []struct {
		can          policy.Capabilities
		fields, want string
	}{
		{bare, `"bridge": "hal"`, `did you mean "hall"?`},
		{bare, `"ros2": [{}]`, "no such type"},
		{bare, `"acl": "override", "publishers": ["al"]`, "set username_level or username_property"},
		{bare, `"acl": "override", "subscribers": []`, "sluice acl export"},
		{bare, `"acl": "override", "publishers": ["al", "*"], "subscribers": ["*"]`, ""},
		{bare, `"acl": "override", "publishers": []`, ""},
		{bare, `"acl": "override", "publishers": ["al"], "action": "deny"`, ""},
		{capable(), `"acl": "override", "publishers": ["al"]`, "the user name is in level 2 and the pattern is shorter"},
		{capable(), `"acl": "override", "subscribers": ["al"], "ros2": [{}]`, "cannot be enforced on ros2 outputs"},
	} {
		table := policy.Compile(policy.Snapshot{Rows: rows(t, `{"pattern": "a", `+c.fields+`}`)}, c.can)
		wantFault(t, c.fields, table.Rules[0].Problem, c.want)
	}
}

func TestPublisherLists(t *testing.T) {
	table := policy.Compile(policy.Snapshot{Access: policy.Access{Publishers: policy.List{"al"}}, Rows: rows(t, "inherits/#",
		`{"pattern": "own/#", "acl": "override", "publishers": ["bo"]}`,
		`{"pattern": "unsaid/#", "acl": "override", "subscribers": ["bo"]}`,
		`{"pattern": "anyone/#", "acl": "override", "publishers": ["*"]}`,
		`{"pattern": "nobody/#", "acl": "override", "publishers": []}`,
	)}, capable())
	for i, want := range [][]string{{"al"}, {"bo"}, {"al"}, {"al", "bo", "AL", ""}, {}} {
		rule := table.Rules[i]
		got := slices.DeleteFunc([]string{"al", "bo", "AL", ""}, func(user string) bool { return !rule.Admits([]byte(user)) })
		if !slices.Equal(got, want) || rule.Problem != nil {
			t.Errorf("%s admits %q (%v), want %q", rule.Pattern, got, rule.Problem, want)
		}
	}
}

func TestWorkspaceListsThatCannotBeEnforced(t *testing.T) {
	snapshot := policy.Snapshot{Access: policy.Access{Subscribers: policy.List{"al"}}, Rows: rows(t, "a/#")}
	can := capable()
	can.SubscriberACL = ""
	wantFault(t, "a row with no earlier lists", policy.Compile(snapshot, can).Rules[0].Problem, "it inherits the workspace lists")

	can.AccessInForce = &policy.Access{Publishers: policy.List{"bo"}}
	table := policy.Compile(snapshot, can)
	wantFault(t, "the lists", table.AccessProblem, "the subscribers list cannot be enforced")
	if rule := table.Rules[0]; !rule.Forwards() || rule.Admits([]byte("al")) || !rule.Admits([]byte("bo")) {
		t.Errorf("the earlier lists are not in force: %+v", rule)
	}
}

func TestIdentityByLevel(t *testing.T) {
	for level, want := range map[int]string{0: "", 1: "a", 2: "", 3: "c", 4: ""} {
		if got := string((policy.Source{Level: level}).Read([]byte("a//c"), nil)); got != want {
			t.Errorf("level %d: got %q, want %q", level, got, want)
		}
	}
}

func TestCrossings(t *testing.T) {
	table := policy.Compile(policy.Snapshot{Rows: rows(t, "#", "fleet/#", "fleet/r1/x", "+/+/estop", "yard/#")}, capable())
	want := []policy.Crossing{{Winner: "fleet/#", Loser: "+/+/estop"}, {Winner: "yard/#", Loser: "+/+/estop"}}
	for limit := 1; limit <= 3; limit++ {
		if got := table.Crossings(limit); !slices.Equal(got, want[:min(limit, 2)]) {
			t.Errorf("up to %d: got %v", limit, got)
		}
	}
}
