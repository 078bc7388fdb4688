package route

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
)

func subscribed(pattern string, id uint32, settled bool) Spec {
	return Spec{Rule: &policy.Rule{Row: new(policy.NewRow(pattern))}, Subscribed: true, SubscriptionID: id, Settled: settled}
}

func deny(pattern string) Spec {
	row := policy.NewRow(pattern)
	row.Action = policy.Deny
	return Spec{Rule: &policy.Rule{Row: &row}}
}

func tableOf(bridge Bridge) *Table {
	var rules []*policy.Rule
	for _, spec := range bridge.Specs {
		rules = append(rules, spec.Rule)
	}
	bridge.Rows = policy.NewScope(rules)
	return NewTable(&policy.Table{}, map[string]Bridge{"main": bridge})
}

var rows = message.Origin{Bridge: "main", Pool: RowsPool}

func TestWhichCopiesAreSurplus(t *testing.T) {
	scope := tableOf(Bridge{
		Specs:    []Spec{subscribed("a/#", 1, true), subscribed("a/b/#", 2, true), subscribed("a/new", 3, false)},
		Departed: []Spec{subscribed("#", 4, false), subscribed("a/b/c", 5, false)},
	}).Scope(rows)
	for name, c := range map[string]struct {
		m    message.Message
		want bool
	}{
		"the winner's own":               {message.Message{Topic: []byte("a/b/x"), SubscriptionID: 2}, false},
		"a broader row's":                {message.Message{Topic: []byte("a/b/x"), SubscriptionID: 1}, true},
		"a broader row's, in a handover": {message.Message{Topic: []byte("a/new"), SubscriptionID: 1}, false},
		"a removed broader row's":        {message.Message{Topic: []byte("a/b/x"), SubscriptionID: 4}, true},
		"a removed narrower row's":       {message.Message{Topic: []byte("a/b/c"), SubscriptionID: 5}, false},
		"nobody's":                       {message.Message{Topic: []byte("a/b/x"), SubscriptionID: 9}, false},
		"one with no id":                 {message.Message{Topic: []byte("a/b/x")}, false},
		"merged with the winner's": {message.Message{
			Topic: []byte("a/b/x"), SubscriptionID: 1, Merged: true, Properties: []byte{message.SubscriptionID, 2, message.SubscriptionID, 1},
		}, false},
	} {
		if got := scope.Surplus(scope.Decide(&c.m).Route, &c.m, RowsPool); got != c.want {
			t.Errorf("%s copy is surplus: %v, want %v", name, got, c.want)
		}
	}
}

func TestAnEntrysExpiryReplacesTheBridges(t *testing.T) {
	for own, want := range map[config.Duration]bool{0: false, config.Duration(time.Second): true, config.Duration(time.Hour): false} {
		entry := subscribed("#", 0, false)
		entry.Entry = &config.Entry{ExpiryInterval: &own}
		m := message.Message{Topic: []byte("a")}
		r := tableOf(Bridge{Entries: []Spec{entry}, Expiry: time.Minute}).Scope(message.Origin{Bridge: "main"}).Decide(&m).Route
		if got := r.Expired(&m, 2*time.Minute); got != want {
			t.Errorf("under %v, a message of two minutes has expired: %v", own.Std(), got)
		}
	}
}

func TestADenyBeatsAllButTheRowsInsideIt(t *testing.T) {
	entry := subscribed("#", 0, false)
	entry.Entry = &config.Entry{}
	table := tableOf(Bridge{
		Specs:   []Spec{subscribed("z/#", 1, true), deny("+/+/get"), subscribed("+/lamp/get", 2, true), subscribed("z/door/get", 3, true)},
		Entries: []Spec{entry},
	})
	for _, c := range []struct {
		topic, row string
		fate       message.Fate
	}{
		{"z/fan", "z/#", message.Forwarded},
		{"z/fan/get", "+/+/get", message.Denied},
		{"z/lamp/get", "+/lamp/get", message.Forwarded},
		{"z/door/get", "z/door/get", message.Forwarded},
	} {
		m := &message.Message{Topic: []byte(c.topic)}
		if got := table.Scope(rows).Decide(m); got.Route.Pattern != c.row || got.Fate != c.fate {
			t.Errorf("%s is %v under %s, want %v under %s", c.topic, got.Fate, got.Route.Pattern, c.fate, c.row)
		}
		if got := table.Scope(message.Origin{Bridge: "main"}).Decide(m).Fate; got != c.fate {
			t.Errorf("%s is %v under the entry, want %v", c.topic, got, c.fate)
		}
	}

	scope, copies := table.Scope(rows), 0
	for _, id := range []uint32{1, 2} {
		if m := (&message.Message{Topic: []byte("z/lamp/get"), SubscriptionID: id}); !scope.Surplus(scope.Decide(m).Route, m, RowsPool) {
			copies++
		}
	}
	if copies != 1 {
		t.Errorf("%d copies of a topic that is opened again are forwarded", copies)
	}
}

func TestDeniesHoldWhenThereAreTooManyCrossingsToSearch(t *testing.T) {
	specs := []Spec{subscribed("site1999/kind1999/open", 1, true)}
	for n := range 2000 {
		specs = append(specs, subscribed(fmt.Sprintf("site%d/#", n), 1, true), deny(fmt.Sprintf("+/kind%d/#", n)))
	}
	specs = append(specs, subscribed("last/x/#", 1, true), deny("+/x/secret"))
	scope := tableOf(Bridge{Specs: specs}).Scope(rows)
	for name, want := range map[string]message.Fate{
		"site1999/kind1999/a": message.Denied, "site1999/kind1999/open": message.Forwarded, "site7/other": message.Forwarded, "last/x/secret": message.Denied,
	} {
		m := &message.Message{Topic: []byte(name)}
		if got := scope.Decide(m).Fate; got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
		if allocations := testing.AllocsPerRun(10, func() { scope.Decide(m) }); allocations != 0 {
			t.Errorf("%s takes %v allocations", name, allocations)
		}
	}
}

func TestAMessageOfAnUnknownOriginIsNeverForwarded(t *testing.T) {
	table, m := tableOf(Bridge{Specs: []Spec{subscribed("#", 1, true)}}), &message.Message{Topic: []byte("a")}
	for origin, want := range map[message.Origin]message.Fate{{Bridge: "gone", Pool: RowsPool}: message.PolicyError, {Bridge: "main", Pool: 3}: message.NoPolicy} {
		if got := table.Scope(origin).Decide(m).Fate; got != want {
			t.Errorf("from %v it is %v, want %v", origin, got, want)
		}
	}
}

func TestOnlyAnUnknownBridgeIsSaidToBeOne(t *testing.T) {
	table := NewTable(&policy.Table{}, map[string]Bridge{"main": {Rows: policy.NewScope(nil)}})
	for bridge, want := range map[string]error{"main": nil, "gone": errUnknownBridge} {
		decision := table.Scope(message.Origin{Bridge: bridge, Pool: RowsPool}).Decide(&message.Message{Topic: []byte("a")})
		if !errors.Is(decision.Route.Problem, want) {
			t.Errorf("on %s, a topic with no row has the problem %v", bridge, decision.Route.Problem)
		}
	}
}
