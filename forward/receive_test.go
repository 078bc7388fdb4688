package forward

import (
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

func route(pattern string, id uint32, settled bool) Route {
	return Route{Rule: &policy.Rule{Row: policy.NewRow(pattern)}, Subscribed: true, SubscriptionID: id, Settled: settled}
}

func scopeOf(routes ...Route) *Scope {
	var patterns []string
	for _, r := range routes {
		patterns = append(patterns, r.Pattern)
	}
	return &Scope{Index: topic.NewIndex(patterns), Routes: routes}
}

func TestWhichCopiesAreSurplus(t *testing.T) {
	scope := scopeOf(route("a/#", 1, true), route("a/b/#", 2, true), route("a/new", 3, false))
	scope.Departed = scopeOf(route("#", 4, false), route("a/b/c", 5, false))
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
		if got := scope.surplus(&c.m, policyPools); got != c.want {
			t.Errorf("%s copy is surplus: %v, want %v", name, got, c.want)
		}
	}
}

func TestThePathAllocatesNothingForAMessage(t *testing.T) {
	disk, err := spool.Open(t.TempDir(), 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	defer disk.Close()
	f := New(Options{Spool: disk, Log: zap.NewNop()})
	rewrite := policy.Rewrite{Action: policy.OnPublish, SourceTopic: "a/+", DestTopic: "b/$1", Enabled: true}
	f.Apply(&Routes{
		Table:   policy.Compile(policy.Snapshot{Rewrites: []policy.Rewrite{rewrite}}, policy.Capabilities{}),
		Bridges: map[string]*BridgeRoutes{"main": {Policies: *scopeOf(route("a/#", 1, true))}},
	})
	batch := &message.Batch{Origin: message.Origin{Bridge: "main", Pool: policyPools}, Messages: make([]message.Message, 500), Arrived: time.Now()}
	for i := range batch.Messages {
		batch.Messages[i] = message.Message{Topic: []byte("a/*"), Payload: []byte("x"), SubscriptionID: 1, Retain: true}
	}
	l, rendered := f.lanes[bestEffort], 0
	l.routes = f.routes.Load()
	allocations := testing.AllocsPerRun(100, func() {
		f.Receive(batch)
		l.inbox.moveTo(&l.waiting)
		p := l.waiting.Pop()
		l.render(p, batch.Arrived)
		rendered = len(p.samples.List)
		p.recycle()
	})
	if rendered != len(batch.Messages) || allocations > 20 { // a pool may drop a parcel now and then
		t.Errorf("%d samples took %v allocations", rendered, allocations)
	}
}
