package stale

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// refreshEvery is how often the time of a topic that keeps being heard is posted and saved again.
const refreshEvery = time.Minute

// Record is what one node tells the others of a topic.
type Record struct {
	Name  traffic.TopicName
	State State
	Seen  int64
}

// State is what a node knows of a topic by itself.
type State uint8

// The states.
const (
	Unsure    State = iota // it has not heard the topic, and has not listened for long enough
	Heard                  // within the row's stale_after_ms
	Silent                 // for at least that
	Dismissed              // by an operator
)

type peer struct {
	cursor  transport.Cursor
	records map[traffic.TopicName]Record
}

func (t *watched) state() State {
	switch {
	case t.dismissed:
		return Dismissed
	case t.silent():
		return Silent
	case t.heardHere && t.row.reception != Deaf:
		return Heard
	}
	return Unsure
}

// noteChange has a topic posted and saved if its state has changed or, with refresh, its time.
func (w *Watch) noteChange(name traffic.TopicName, t *watched, refresh bool) {
	if now := (Record{name, t.state(), t.seen}); now.State != t.posted.State || t.posted.Seen == 0 || refresh && now.Seen != t.posted.Seen {
		t.posted, w.unposted[name], w.unsaved = now, t, true
	}
}

func (w *Watch) peerSays(name traffic.TopicName, state State) bool {
	for _, p := range w.peers {
		if p.records[name].State == state {
			return true
		}
	}
	return false
}

// staleAnywhere is true also while only another node has listened for long enough.
func (w *Watch) staleAnywhere(name traffic.TopicName, t *watched) bool {
	return t.staleSince != 0 || t.state() != Heard && w.peerSays(name, Silent) && !w.peerSays(name, Heard)
}

// Follow reads what some other nodes have to tell, and forgets the rest. After an error it has forgotten all. It belongs before Advance.
func (w *Watch) Follow(ctx context.Context, nodes []int) error {
	for _, id := range nodes {
		p := cmp.Or(w.peers[id], &peer{})
		records, afresh, err := transport.Follow[Record](ctx, w.options.Backend, transport.Feed{Node: id, Name: transport.SilenceFeed}, &p.cursor)
		if err != nil {
			w.keepPeers(nil)
			return err
		}
		w.mutex.Lock()
		w.peers[id] = p
		w.apply(p, records, afresh)
		w.mutex.Unlock()
	}
	w.keepPeers(nodes)
	return nil
}

func (w *Watch) keepPeers(nodes []int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for id, p := range w.peers {
		if !slices.Contains(nodes, id) {
			w.apply(p, nil, true)
			delete(w.peers, id)
		}
	}
}

func (w *Watch) apply(p *peer, records []Record, afresh bool) {
	before := p.records
	if afresh || before == nil {
		p.records = make(map[traffic.TopicName]Record, len(records))
	}
	for _, record := range records {
		if before[record.Name].State == Heard && record.State == Unsure {
			w.loseWitness(record.Name)
		}
		p.records[record.Name] = record
		w.learn(record)
	}
	if !afresh {
		return
	}
	for name, record := range before {
		if _, kept := p.records[name]; record.State == Heard && !kept {
			w.loseWitness(name)
		}
	}
}

// loseWitness starts a topic's silence afresh, since the node that heard it may have done so until a moment ago.
func (w *Watch) loseWitness(name traffic.TopicName) {
	if t := w.topics[name]; t != nil && t.row != nil && t.state() != Heard {
		t.quiet, t.heardHere = 0, false
	}
}

// learn has this node watch what another does, so that a silent topic is still known when that node has gone.
func (w *Watch) learn(record Record) {
	t := w.find(record.Name)
	if t == nil {
		return
	}
	if t.seen == 0 && record.State == Silent {
		t.quiet = t.row.after
	}
	if record.Seen > t.seen {
		t.seen, t.dismissed = record.Seen, record.State == Dismissed
	}
}

// Post brings this node's feed up to date.
func (w *Watch) Post(ctx context.Context) error {
	defer clear(w.unposted)
	if !w.options.Backend.Shared() {
		return nil
	}
	return w.feed.Post(ctx, postedOf(w.unposted), postedOf(w.topics))
}

func postedOf(topics map[traffic.TopicName]*watched) transport.Records[Record] {
	return transport.Records[Record]{Count: len(topics), Each: func(yield func(Record) bool) {
		for _, t := range topics {
			if t.posted.Seen != 0 && !yield(t.posted) {
				return
			}
		}
	}}
}
