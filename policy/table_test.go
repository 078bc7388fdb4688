package policy_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// capable is a node that can enforce every list.
func capable() policy.Capabilities {
	return policy.Capabilities{
		Bridges: []string{"hall", "yard"}, SubscriberACL: "a router",
		Identity:     policy.Identity{Username: policy.Source{Level: 2}, ClientID: policy.Source{Property: "id"}},
		CheckOutputs: func(*policy.Row) error { return nil },
	}
}

// rows reads JSON objects, or bare patterns.
func rows(t *testing.T, sources ...string) (all []*policy.Row) {
	t.Helper()
	for _, source := range sources {
		if strings.HasPrefix(source, "{") {
			all = append(all, new(decode[policy.Row](t, source)))
		} else {
			all = append(all, new(policy.NewRow(source)))
		}
	}
	return all
}

// routesOf returns what decides a bridge's topics.
func routesOf(table *policy.Table, bridge string) *route.Scope {
	described := route.Bridge{Rows: table.Scopes[bridge]}
	for _, rule := range described.Rows.Rules {
		described.Specs = append(described.Specs, route.Spec{Rule: rule})
	}
	return route.NewTable(table, map[string]route.Bridge{bridge: described}).Scope(message.Origin{Bridge: bridge, Pool: route.RowsPool})
}

func winner(routes *route.Scope, name string) *policy.Rule {
	if decision := routes.Decide(&message.Message{Topic: []byte(name)}); decision.Fate != message.NoPolicy {
		return decision.Route.Rule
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
		if rule := winner(routesOf(table, c.bridge), c.topic); rule == nil || rule.Name() != c.row || rule.Forwards() != c.forwards {
			t.Errorf("%+v: got %+v", c, rule)
		}
	}
	if rule := winner(routesOf(table, "hall"), "bad/1/x"); rule != nil {
		t.Errorf("%s matches a topic that no valid pattern covers", rule.Name())
	}
	wantFault(t, "the bad pattern", table.Rules[2].Problem, "whole last level")
	wantFault(t, "the second twin", table.Rules[7].Problem, "another row has the pattern twin/a")
}

func TestARowThatAsksTooMuchIsInError(t *testing.T) {
	bare := policy.Capabilities{Bridges: []string{"hall"}, CheckOutputs: func(*policy.Row) error { return errors.New("no such type") }}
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

func TestARowForAnUnknownBridgeShadowsOnEveryBridge(t *testing.T) {
	can := capable()
	can.OtherBridges = []string{"roof"}
	table := policy.Compile(policy.Snapshot{Rows: rows(t, "cam/#", "same",
		`{"pattern": "+/+/audio", "action": "deny", "bridge": "hal"}`,
		`{"pattern": "same", "action": "deny", "bridge": "hal"}`,
		`{"pattern": "cam/+/video", "action": "deny", "bridge": "roof"}`,
		`{"pattern": "+/+/depth", "action": "deny"}`, `{"pattern": "+/+/depth", "bridge": "hal"}`,
		`{"pattern": "own", "bridge": "hall"}`, `{"pattern": "own", "bridge": "hal"}`,
	)}, can)
	for name, want := range map[string]bool{"cam/1/audio": false, "same": false, "cam/1/video": true, "cam/1/depth": false, "own": true} {
		if rule := winner(routesOf(table, "hall"), name); rule.Forwards() != want {
			t.Errorf("%s is forwarded: %v, under %s", name, !want, rule.Name())
		}
	}
}

func TestWhatKeepsATableOutOfForce(t *testing.T) {
	for row, want := range map[string]bool{
		`{"pattern": "a/#/b", "action": "deny"}`:                       true,
		`{"pattern": "a", "action": "denny"}`:                          true,
		`{"pattern": "a", "type": "Deny"}`:                             true,
		`{"pattern": "a", "acl": "deny"}`:                              true,
		`{"pattern": "a", "block": true}`:                              true,
		`{"pattern": "a", "action": "forward", "action": "deny"}`:      true,
		`{"pattern": "a", "publisher": "al"}`:                          true,
		`{"pattern": "a#", "acl": "override", "subscribers": ["al"]}`:  true,
		`{"pattern": "a#", "action": "deny", "enabled": false}`:        false,
		`{"pattern": "a#", "acl": "override", "subscribers": ["*"]}`:   false,
		`{"pattern": "a", "action": "deny", "bridge": "hal"}`:          false,
		`{"pattern": "a#", "qos": 7, "orderd": false, "note": "mine"}`: false,
	} {
		if blocker := policy.Compile(policy.Snapshot{Rows: rows(t, row)}, capable()).Blocker; (blocker != nil) != want {
			t.Errorf("%s: the blocker is %v", row, blocker)
		}
	}
	for name, c := range map[string]struct {
		snapshot policy.Snapshot
		want     bool
	}{
		"unreadable lists":              {policy.Snapshot{Access: decode[policy.Access](t, `{"publisher": ["al"]}`)}, true},
		"a bad rule for a listed row":   {policy.Snapshot{Rows: listed("a/# al"), Rewrites: rules("a/# => b/$2")}, true},
		"a bad source beside one":       {policy.Snapshot{Rows: listed("a/# al"), Rewrites: rules("a# => b")}, true},
		"a bad rule for an open row":    {policy.Snapshot{Rows: listed("a/# al", "c/# *"), Rewrites: rules("c/# => b/$2")}, false},
		"a bad row that inherits lists": {policy.Snapshot{Rows: append(listed("# *"), new(policy.NewRow("a#"))), Access: policy.Access{Subscribers: policy.List{"al"}}}, true},
	} {
		if blocker := policy.Compile(c.snapshot, capable()).Blocker; (blocker != nil) != c.want {
			t.Errorf("%s: the blocker is %v", name, blocker)
		}
	}
}

func TestCrossings(t *testing.T) {
	table := policy.Compile(policy.Snapshot{Rows: rows(t, "#", "fleet/#", "fleet/r1/x", "+/+/estop", "yard/#", "dock/#", "dock/+/estop")}, capable())
	want := []policy.Crossing{{Winner: "fleet/#", Loser: "+/+/estop"}, {Winner: "yard/#", Loser: "+/+/estop"}}
	for limit := 1; limit <= 3; limit++ {
		if got := table.Crossings(limit); !slices.Equal(got, want[:min(limit, 2)]) {
			t.Errorf("up to %d: got %v", limit, got)
		}
	}
	table = policy.Compile(policy.Snapshot{Rows: rows(t, "z/#", `{"pattern": "+/+/get", "action": "deny"}`)}, capable())
	if got := table.Crossings(2); !slices.Equal(got, []policy.Crossing{{Winner: "+/+/get", Loser: "z/#"}}) {
		t.Errorf("with a deny: got %v", got)
	}
}

// Each row of one half crosses each of the other.
func BenchmarkCrossingsAmongTheMostRows(b *testing.B) {
	var all []*policy.Row
	for n := range policy.MaxRows / 2 {
		all = append(all, new(policy.NewRow(fmt.Sprintf("site%d/#", n))), new(policy.NewRow(fmt.Sprintf("+/device%d", n))))
	}
	for b.Loop() {
		b.StopTimer()
		scope := policy.Compile(policy.Snapshot{Rows: all}, capable()).Scopes["hall"]
		b.StartTimer()
		scope.Crossing("site0/#")
	}
}
