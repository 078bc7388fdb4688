package stale

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A fleet is some nodes whose rounds, of a second each, the test makes.
type fleet struct {
	*testing.T
	backend transport.Backend
	now     time.Time
	routes  *route.Table
	nodes   []*node
	cutOff  bool // from the backend
}

// A node stands in for the list of topics.
type node struct {
	*Watch
	id            int
	folder        string
	book          *tally.Book
	reception     Reception
	fresh, listed map[traffic.TopicName]*int64
	stale         map[traffic.TopicName]int64
	missed        bool
}

func (n *node) Fresh() iter.Seq2[traffic.TopicName, *int64]  { return maps.All(n.fresh) }
func (n *node) Listed() iter.Seq2[traffic.TopicName, *int64] { return maps.All(n.listed) }
func (n *node) Missed() bool                                 { return n.missed }
func (n *node) SetStale(name traffic.TopicName, since int64) {
	n.stale[name] = since
	maps.DeleteFunc(n.stale, func(_ traffic.TopicName, since int64) bool { return since == 0 })
}

func newFleet(t *testing.T, backend transport.Backend) *fleet {
	f := &fleet{T: t, backend: backend, now: time.Now().Add(-time.Hour)}
	f.setStaleAfter(5000)
	return f
}

func onRedis(t *testing.T) *fleet {
	url := rig.StartRedis(t).URL
	backend, err := transport.NewRedis(func() (string, error) { return url, nil }, "org")
	rig.Must(t, err)
	t.Cleanup(func() { _ = backend.Close() })
	return newFleet(t, backend)
}

func (f *fleet) setStaleAfter(milliseconds int64) {
	row := policy.NewRow("robots/#")
	row.ID, row.StaleAfterMS = "row", milliseconds
	rule := &policy.Rule{Row: &row}
	f.routes = route.NewTable(&policy.Table{}, map[string]route.Bridge{"main": {Rows: policy.ScopeOn("main", []*policy.Rule{rule}), Specs: []route.Spec{{Rule: rule}}}})
}

func (f *fleet) start(id int, folder string, reception Reception) *node {
	n := &node{id: id, folder: folder, book: tally.NewBook(), reception: reception}
	n.fresh, n.listed, n.stale = map[traffic.TopicName]*int64{}, map[traffic.TopicName]*int64{}, map[traffic.TopicName]int64{}
	var err error
	n.Watch, err = New(Options{Backend: f.backend, Node: id, Topics: n, Book: n.book, StateDir: folder})
	rig.Must(f, err)
	f.nodes = append(f.nodes, n)
	return n
}

func (f *fleet) kill(n *node) {
	f.nodes = slices.DeleteFunc(f.nodes, func(other *node) bool { return other == n })
}

// run makes rounds, in each of which a node hears some topics.
func (f *fleet) run(rounds int, hearer *node, topics ...string) {
	for range rounds {
		f.now = f.now.Add(time.Second)
		for _, topic := range topics {
			name := traffic.TopicName{Bridge: "main", Topic: topic}
			if hearer.listed[name] == nil {
				hearer.listed[name] = new(int64)
				hearer.fresh[name] = hearer.listed[name]
			}
			*hearer.listed[name] = f.now.UnixNano()
		}
		for _, n := range f.nodes {
			var others []int
			for _, other := range f.nodes {
				if other != n && !f.cutOff {
					others = append(others, other.id)
				}
			}
			informed := f.backend.Shared() && !f.cutOff
			rig.Must(f, n.Follow(f.Context(), others))
			n.Advance(Round{Now: f.now, Routes: f.routes, Informed: informed, Reception: func(*route.Route) Reception { return n.reception }})
			rig.Must(f, n.Save(false))
			if !f.cutOff {
				rig.Must(f, n.Post(f.Context()))
			}
			clear(n.fresh)
		}
	}
}

func (f *fleet) wantStale(when string, want ...string) {
	f.Helper()
	for _, n := range f.nodes {
		var got []string
		for name := range n.stale {
			got = append(got, name.Topic)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			f.Fatalf("%s, node %d has the stale topics %q, want %q", when, n.id, got, want)
		}
	}
}

func (f *fleet) wantWarning(n *node, want string) {
	f.Helper()
	if got := strings.Join(n.book.Warnings()["row"], "; "); got != want {
		f.Fatalf("node %d warns %q, want %q", n.id, got, want)
	}
}

func all(string) bool { return true }

func TestOneNode(t *testing.T) {
	f := newFleet(t, transport.NewMemory())
	n := f.start(1, t.TempDir(), Whole)
	f.run(1, n, "robots/a", "robots/b", "other")
	f.run(4, n, "robots/b")
	f.wantStale("after four seconds")
	f.run(1, n, "robots/b")
	f.wantStale("after five", "robots/a")
	f.wantWarning(n, "robots/a is stale, after 5s of silence")

	n.reception = Deaf
	f.run(20, nil)
	n.reception, n.missed = Whole, true
	f.run(20, nil)
	n.missed = false
	f.now = f.now.Add(time.Minute)
	f.run(1, nil)
	f.wantStale("after an outage, a flood and a pause", "robots/a")

	f.kill(n)
	n = f.start(1, n.folder, Whole)
	f.run(1, nil)
	f.wantStale("after a crash", "robots/a")
	f.run(5, nil)
	f.wantStale("when one that was heard before it stays away", "robots/a", "robots/b")

	if count := n.Dismiss("main", func(topic string) bool { return topic == "robots/a" }); count != 1 {
		t.Fatalf("%d were dismissed", count)
	}
	f.run(1, nil)
	f.kill(n)
	n = f.start(1, n.folder, Whole)
	f.run(10, n, "robots/b")
	f.wantStale("after a dismissal and a crash")
	f.run(1, n, "robots/a", "robots/c", "robots/d", "robots/e")
	f.run(5, nil)
	f.wantWarning(n, "robots/a, robots/b, robots/c and 2 more are stale, after 5s of silence")

	f.setStaleAfter(0)
	f.run(1, nil)
	f.wantStale("without stale_after_ms")
	f.wantWarning(n, "")
	f.setStaleAfter(2000)
	f.run(3, n, "robots/a", "robots/b", "robots/c", "robots/d")
	f.wantStale("when it is set for a topic that is already silent", "robots/e")
}

func TestATopicThatAnotherNodeHearsIsNotStale(t *testing.T) {
	f := onRedis(t)
	one, two := f.start(1, t.TempDir(), Whole), f.start(2, t.TempDir(), Elsewhere)
	f.run(3, one, "robots/a", "robots/b")
	for range 20 {
		f.run(1, one, "robots/a", "robots/b")
		f.wantStale("while the holder hears them")
	}
	one.reception, two.reception = Elsewhere, Whole
	f.run(20, two, "robots/a")
	f.wantStale("after the row has moved", "robots/b")

	f.kill(two)
	one.reception = Whole
	f.run(4, nil)
	f.wantStale("just after the holder has died", "robots/b")
	f.run(2, nil)
	f.wantStale("once the cover has listened for long enough", "robots/a", "robots/b")

	one.Dismiss("main", all)
	f.run(1, nil)
	two = f.start(2, two.folder, Elsewhere)
	f.run(10, nil)
	f.wantStale("when a node returns that missed the dismissal")
	f.run(1, two, "robots/b")
	f.run(7, nil)
	f.wantStale("once a dismissed topic has come and gone again", "robots/b")
}

func TestASharedRowNeedsTheOthersWord(t *testing.T) {
	f := onRedis(t)
	one, two := f.start(1, t.TempDir(), Part), f.start(2, t.TempDir(), Part)
	f.run(1, one, "robots/a")
	f.run(10, two, "robots/a")
	f.wantStale("while one node gets all the messages")
	f.run(6, nil)
	f.wantStale("once neither does", "robots/a")
	f.cutOff = true
	f.run(10, two, "robots/a")
	f.wantStale("without Redis")
	f.wantWarning(one, blindWarning)
}
