package experiment

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

const (
	// A record holds so many messages that some step may want, with so many bytes.
	maxArrivals, maxArrivalBytes = 100_000, 64 << 20
	// maxOthers is how many of the rest it holds, for a failure to show.
	maxOthers = 100
)

var errFlood = errors.New("over 100,000 messages, or 64 MiB, have come since the last thing that was sent: narrow the filters")

// An arrival is a message that the experiment has seen.
type arrival struct {
	watch.Observation
	side  side
	at    time.Time
	taken bool // by an expectation
}

// A record holds what has arrived since the steps last began to act.
type record struct {
	changed nudge.Chan
	wanted  map[side]*topic.Index // the steps' filters

	mutex    sync.Mutex
	arrivals []*arrival
	others   []*arrival
	bytes    int
	flooded  bool
	own      map[echo]int
	cursors  map[cursor]int // where the next expectation with that filter starts
}

// An echo is a step's message as it comes back on the side that it was sent on.
type echo struct {
	side          side
	name, payload string
}

type cursor struct {
	side   side
	filter string
}

func newRecord(filters map[side][]string) *record {
	r := &record{changed: nudge.New(), wanted: map[side]*topic.Index{}, own: map[echo]int{}, cursors: map[cursor]int{}}
	for side, list := range filters {
		r.wanted[side] = topic.NewIndex(topic.Broadest(list))
	}
	return r
}

// restart forgets what has arrived.
func (r *record) restart() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.arrivals, r.others, r.bytes, r.flooded = nil, nil, 0, false
	clear(r.cursors)
}

// ignore keeps a step's own message from meeting an expectation.
func (r *record) ignore(e echo) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.own[e]++
}

func (r *record) add(side side, s watch.Observation) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	defer r.changed.Send()
	a, e := &arrival{Observation: s, side: side, at: time.Now()}, echo{side, cmp.Or(s.Key, s.Topic), s.Content()}
	switch wanted := r.wanted[side]; {
	case r.own[e] > 0:
		r.own[e]--
	case wanted == nil || wanted.Best([]byte(s.Topic)) == topic.None:
		if len(r.others) < maxOthers && s.Size() <= maxArrivalBytes/maxOthers {
			r.others = append(r.others, a)
		}
	case len(r.arrivals) == maxArrivals || r.bytes > maxArrivalBytes:
		r.flooded = true
	default:
		r.arrivals, r.bytes = append(r.arrivals, a), r.bytes+s.Size()
	}
}

func (s *step) covers(a *arrival) bool { return a.side == s.side && topic.Covers(s.topic, a.Topic) }

// take uses up the first message that a step looks for. From is how far the step has looked already.
func (r *record) take(s *step, from *int) (*arrival, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	at := cursor{s.side, s.topic}
	if s.kind == expect {
		*from = max(*from, r.cursors[at])
	}
	for ; *from < len(r.arrivals); *from++ {
		if a := r.arrivals[*from]; !a.taken && s.covers(a) && s.want.Miss(a.Observation) == "" {
			a.taken, r.cursors[at] = true, *from+1
			return a, nil
		}
	}
	if r.flooded {
		return nil, errFlood
	}
	return nil, nil
}

// all returns the arrivals in order of time.
func (r *record) all() []*arrival {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	all := slices.Concat(r.arrivals, r.others)
	slices.SortStableFunc(all, func(a, b *arrival) int { return a.at.Compare(b.at) })
	return all
}
