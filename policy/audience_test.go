package policy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

// mayRead is a router's verdict: any grant lets a message out, unless that grant excepts it.
func mayRead(plan policy.Audiences, user, name string) bool {
	under := func(filters []string) bool {
		// A router's wildcards match a leading $ too.
		return slices.ContainsFunc(filters, func(filter string) bool { return topic.Covers("/"+filter, "/"+name) })
	}
	return !under(plan.Restricted) || slices.ContainsFunc(plan.Grants, func(g policy.Grant) bool {
		return (g.User == user || g.User == policy.Anyone) && under(g.Allow) && !under(g.Except)
	})
}

// listed reads "pattern users [bridge]", with commas between the users. The user "deny" makes the row one.
func listed(written ...string) (all []*policy.Row) {
	for _, each := range written {
		fields := append(strings.Fields(each), "")
		row := policy.NewRow(fields[0])
		row.ACL, row.Subscribers, row.Bridge = policy.ACLOverride, strings.Split(fields[1], ","), fields[2]
		if fields[1] == policy.Deny {
			row.Action = policy.Deny
		}
		all = append(all, &row)
	}
	return all
}

func TestListsThatARouterCannotFollow(t *testing.T) {
	for _, c := range []struct {
		rules string
		rows  []string
		want  string // of the last row
	}{
		{"", []string{"a/# al", "a/b/# bo", "a/b/c *"}, ""},
		{"", []string{"a/# al", "a/b/# bo", "a/b/c al"}, "cannot let a user back in"},
		{"", []string{"a/# al", "a/b/# bo", "a/b/c/# al,cy", "a/b/c/d cy"}, ""},
		{"", []string{"a/# al hall", "a/# bo yard"}, "uses the same keys"},
		{"", []string{"a/# al", "a/b * yard"}, "uses the same keys"},
		{"", []string{"a/# al yard", "a/b * yard"}, ""},
		{"", []string{"+/+/get deny", "+/lamp/get bo", "z/# *"}, "uses the same keys"},
		{"", []string{"+/+/get deny", "+/lamp/get bo", "z/lamp/get *"}, ""},
		{"a/# => b/#", []string{"a/# al", "a/x *"}, ""},
		{"a/# => b/#", []string{"a/# al", "b/x *"}, "uses the same keys"},
		{"a/+/+ => b/$2", []string{"a/+/+ al", "a/1/x *"}, "uses the same keys"},
		{"a/+/+ => b/$2/$1", []string{"a/1/+ al", "a/+/x *"}, "uses the same keys"},
		{"a/# => b/$1 [^a/(.*)]", []string{"a/# al"}, "cannot follow"},
		{"a/x => b", []string{"a/# al"}, "cannot follow"},
	} {
		table := policy.Compile(policy.Snapshot{Rows: listed(c.rows...), Rewrites: rules(c.rules)}, capable())
		wantFault(t, fmt.Sprint(c.rules, c.rows), table.Rules[len(c.rows)-1].Problem, c.want)
	}
}

// No row in force is ever open to an unlisted user. Without renaming or denies, and on one bridge, it is also open to every listed one.
func TestARouterFollowsTheLists(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	names := []string{"a", "b", "$c"}
	for i := 0; strings.Count(names[i], "/") < 2; i++ {
		names = append(names, names[i]+"/a", names[i]+"/b", names[i]+"/x")
	}
	restricted := 0
	for round := range 6000 {
		plain, written, renaming := round%2 == 0, []string(nil), ""
		for range 2 + random.IntN(6) {
			row := pick("#", "$c/#", "+/#", "a/#", "b/#", "a/a/#", "+/b/#", "a/+/#", "+/+/a", "a/+/+", "a/b/+", "a/+/b", "a/a/a", "a/b/b", "b/a/+", "b/a", "+/b/a") +
				" " + pick("*", "*", "al", "bo", "al,bo", "deny")
			if !plain {
				row += pick("", "", "", " hall", " yard")
			}
			written = append(written, row)
		}
		if !plain {
			renaming = pick("", "a/# => b/#", "a/+/+ => b/$2", "a/+/+ => b/$2/$1", "a/+/# => b/$1/# ; b/# => a/#", "a/# => b/$1 [^a/(a.*)]", "a/a/# => a/b/#")
		}
		// A restricted row keeps its keys where a deny overrules it, which can bar a user of the row that wins there.
		exact := plain && !strings.Contains(fmt.Sprint(written), "deny")
		table := policy.Compile(policy.Snapshot{Rows: listed(written...), Rewrites: rules(renaming)}, capable())
		for _, bridge := range capable().Bridges {
			routes := routesOf(table, bridge)
			for _, name := range names {
				rule := winner(routes, name)
				if rule == nil || !rule.Forwards() {
					continue
				}
				for _, user := range []string{"al", "bo", "cy"} {
					got := mayRead(table.Audiences, user, rename(t, table.Publish, name, sender))
					want := rule.Audience.Open() || slices.Contains(rule.Audience, user)
					if got != want && (got || exact) {
						t.Fatalf("rows %q, rules %q: %s may read %s from %s: %v, under %s", written, renaming, user, name, bridge, got, rule.Name())
					}
					if !want {
						restricted++
					}
				}
			}
		}
	}
	if restricted < 10_000 {
		t.Errorf("only %d verdicts were refusals, so nearly every list was in error", restricted)
	}
}
