// Package stale finds the topics that were heard, and then fell silent for their row's stale_after_ms.
//
// A topic's messages may come to any node. So each node tells the others, on a feed, when it begins to hear a
// topic and when that has fallen silent there. A topic is stale on a node if no node hears it.
// None of this is on the message path: it goes by the times that the list of topics has.
package stale

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

const (
	// MaxTopics is the most that a node watches.
	MaxTopics = traffic.MaxTopics
	// A dismissal is remembered for dismissalLife, so that it reaches a node that was away.
	dismissalLife = 30 * 24 * time.Hour
	// A round counts for no more than longestRound, since a process that was paused has not listened.
	longestRound = 2 * transport.PostEvery
	// topicsNamed is how many of a row's stale topics its warning names.
	topicsNamed = 3

	blindWarning = "stale_after_ms is not being judged, because other nodes receive some of the row's messages and cannot be asked: give all nodes the same Redis"
	fullWarning  = "stale_after_ms misses topics, because this node has more than it can follow: narrow the patterns, or add a node"
)

// Topics is a node's list of topics.
type Topics interface {
	Fresh() iter.Seq2[traffic.TopicName, *int64]
	Listed() iter.Seq2[traffic.TopicName, *int64]
	Missed() bool
	SetStale(name traffic.TopicName, since int64)
}

// Reception is how much of a row's traffic comes to this node.
type Reception uint8

// The kinds of reception.
const (
	Whole     Reception = iota
	Part                // other nodes share the row
	Elsewhere           // another node holds it
	Deaf                // the broker is away
)

// Round is how a node stands at the end of a round.
type Round struct {
	Now       time.Time
	Routes    *route.Table // nil until there are any
	Reception func(*route.Route) Reception
	// Informed is true if the feed of every other running node has just been read.
	Informed bool
}

// Options describes a Watch.
type Options struct {
	Backend  transport.Backend
	Node     int
	Topics   Topics
	Book     *tally.Book
	StateDir string
}

// Watch is one node's watch for silence. Dismiss may be called from any goroutine. The other methods belong to the one that posts.
type Watch struct {
	options Options
	feed    *transport.Writer[Record]
	note    state.Note[[]noted]

	mutex  sync.Mutex
	routes *route.Table
	rows   map[*route.Route]*row
	topics map[traffic.TopicName]*watched
	peers  map[int]*peer
	at     time.Time
	full   bool // a topic has found no room

	unposted             map[traffic.TopicName]*watched
	unsaved              bool
	savedAt, refreshedAt time.Time
}

// A row is a route that has a stale_after_ms, with what the last round found.
type row struct {
	*route.Route
	after     time.Duration
	reception Reception
	found     *finding
}

// watched is one topic.
type watched struct {
	row  *row  // nil until there are routes
	seen int64 // when any node is last known to have heard it, or when it was dismissed
	// arrival is where the list of topics keeps the time of its last message here, and noticed what that was a round ago.
	arrival *int64
	noticed int64
	// quiet is for how long this node has listened since. Time when it could not does not count.
	quiet      time.Duration
	heardHere  bool // by this process
	dismissed  bool
	staleSince int64  // as the list of topics was last told
	posted     Record // as the other nodes were last told
}

// New returns a watch that goes on from what the state folder holds. A note that cannot be read gives an empty watch, and an error.
func New(options Options) (*Watch, error) {
	w := &Watch{
		options: options, feed: transport.NewWriter[Record](options.Backend, transport.Feed{Node: options.Node, Name: transport.SilenceFeed}),
		note:   state.NewNote[[]noted](options.StateDir, state.WatchedNote),
		topics: map[traffic.TopicName]*watched{}, peers: map[int]*peer{}, unposted: map[traffic.TopicName]*watched{},
	}
	return w, w.restore()
}

// Advance ends a round, and gives its verdicts to the list of topics and the book.
func (w *Watch) Advance(round Round) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	elapsed := min(round.Now.Sub(w.at), longestRound)
	if w.at.IsZero() || w.options.Topics.Missed() {
		elapsed = 0
	}
	w.at = round.Now
	if round.Routes == nil {
		return
	}
	if round.Routes != w.routes {
		w.setRoutes(round.Routes)
	}
	for _, r := range w.rows {
		r.reception = round.Reception(r.Route)
	}
	for name, arrival := range w.options.Topics.Fresh() {
		w.follow(name, arrival)
	}
	w.judge(round, elapsed)
}

func (w *Watch) setRoutes(routes *route.Table) {
	same := w.routes != nil && routes.Policies == w.routes.Policies
	w.routes, w.rows = routes, map[*route.Route]*row{}
	for _, r := range routes.Routes() {
		if r.StaleAfterMS > 0 && r.Fate != message.Denied {
			w.rows[r] = &row{Route: r, after: time.Duration(r.StaleAfterMS) * time.Millisecond}
		}
	}
	for name, t := range w.topics {
		t.row = w.rowOf(name)
		if t.row == nil {
			w.forget(name)
		}
	}
	if same || len(w.rows) == 0 {
		return
	}
	w.full = false
	for name, at := range w.options.Topics.Listed() {
		w.follow(name, at)
	}
	for _, p := range w.peers {
		for _, record := range p.records {
			w.learn(record)
		}
	}
}

func (w *Watch) rowOf(name traffic.TopicName) *row {
	if len(w.rows) == 0 {
		return nil
	}
	scope := w.routes.Scope(message.Origin{Bridge: name.Bridge, Pool: route.RowsPool})
	return w.rows[scope.DecideUnread(&message.Message{Topic: []byte(name.Topic)}).Route]
}

// find returns a topic, and begins to watch it if its row asks for that. Otherwise it returns nil.
func (w *Watch) find(name traffic.TopicName) *watched {
	if t := w.topics[name]; t != nil {
		return t
	}
	r := w.rowOf(name)
	if r == nil {
		return nil
	}
	if len(w.topics) >= MaxTopics {
		w.full = true
		return nil
	}
	w.topics[name] = &watched{row: r}
	return w.topics[name]
}

func (w *Watch) forget(name traffic.TopicName) {
	if w.topics[name].staleSince != 0 {
		w.options.Topics.SetStale(name, 0)
	}
	delete(w.topics, name)
	delete(w.unposted, name)
	w.feed.Invalidate()
	w.unsaved = true
}

func (w *Watch) follow(name traffic.TopicName, arrival *int64) {
	if t := w.find(name); t != nil {
		t.arrival = arrival
	}
}

// listen takes in whether a topic had a message in the round.
func (w *Watch) listen(t *watched, round Round, elapsed time.Duration) {
	switch {
	case t.arrival != nil && *t.arrival != t.noticed:
		t.noticed, t.seen, t.quiet, t.heardHere, t.dismissed = *t.arrival, max(t.seen, *t.arrival), 0, true, false
	case t.row.reception == Deaf:
	case t.row.reception == Whole || round.Informed:
		t.quiet += elapsed
	case !w.options.Backend.Shared(): // nobody will ever tell what the others heard meanwhile
		t.quiet = 0
	}
}

func (t *watched) silent() bool { return t.quiet >= t.row.after }

// finding is what a round has found of one row, on all its bridges.
type finding struct {
	tally.Staleness
	after time.Duration
	first []string // the first of its stale topics by name
}

func (w *Watch) judge(round Round, elapsed time.Duration) {
	findings := map[string]*finding{}
	for _, r := range w.rows {
		if findings[r.ID] == nil {
			findings[r.ID] = &finding{after: r.after}
		}
		r.found = findings[r.ID]
		switch {
		case r.reception == Part && !round.Informed:
			findings[r.ID].Warning = blindWarning
		case w.full || w.options.Topics.Missed():
			findings[r.ID].Warning = fullWarning
		}
	}
	refresh := round.Now.Sub(w.refreshedAt) >= refreshEvery
	if refresh {
		w.refreshedAt = round.Now
	}
	for name, t := range w.topics {
		if t.dismissed && round.Now.Sub(time.Unix(0, t.seen)) > dismissalLife {
			w.forget(name)
			continue
		}
		w.listen(t, round, elapsed)
		found, since := t.row.found, int64(0)
		found.Watched++
		switch {
		case t.dismissed || !t.silent() || w.peerSays(name, Heard):
		case t.row.reception == Whole || round.Informed || t.row.reception == Deaf:
			since = t.seen
			found.add(name.Topic)
		}
		if since != t.staleSince {
			t.staleSince = since
			w.options.Topics.SetStale(name, since)
		}
		w.noteChange(name, t, refresh)
	}
	staleness := make(map[string]tally.Staleness, len(findings))
	for id, found := range findings {
		staleness[id] = found.worded()
	}
	w.options.Book.SetStaleness(staleness)
}

func (f *finding) add(topic string) {
	f.Stale++
	if at, _ := slices.BinarySearch(f.first, topic); at < topicsNamed {
		f.first = slices.Insert(f.first[:min(len(f.first), topicsNamed-1)], at, topic)
	}
}

func (f *finding) worded() tally.Staleness {
	if f.Stale == 0 {
		return f.Staleness
	}
	for i, name := range f.first {
		f.first[i] = text.Printable(fmt.Sprintf("%.200s", name))
	}
	named := strings.Join(f.first, ", ")
	switch {
	case f.Stale == 1:
		named += " is"
	case f.Stale > len(f.first):
		named += fmt.Sprintf(" and %d more are", f.Stale-len(f.first))
	default:
		named += " are"
	}
	f.Warning = strings.TrimSuffix(fmt.Sprintf("%s stale, after %v of silence; %s", named, f.after, f.Warning), "; ")
	return f.Staleness
}

// Dismiss ends the staleness of a bridge's topics that a test accepts, until each is heard again. It returns how many there were.
func (w *Watch) Dismiss(bridge string, accepts func(topic string) bool) (count int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for name, t := range w.topics {
		if name.Bridge == bridge && t.row != nil && !t.dismissed && w.staleAnywhere(name, t) && accepts(name.Topic) {
			t.dismissed, t.seen = true, max(w.at.UnixNano(), t.seen+1)
			count++
		}
	}
	return count
}
