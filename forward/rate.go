package forward

import (
	"container/heap"
	"crypto/sha256"
	"errors"
	"maps"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// Limits on one lane's rate caps. Past them, further topics pass uncapped, which loses nothing.
const (
	maxCappedTopics = 1_000_000
	maxHeldBytes    = 128 << 20
	sweepEvery      = 10 * time.Second
)

var (
	errReplaced  = errors.New("a newer value came within the row's max_hz")
	errCapsSpent = errors.New("max_hz is following as many topics as it can, so further ones pass uncapped")
)

// limiter applies max_hz. A value that comes too soon is held, and replaced by any newer one, until its topic's turn.
type limiter struct {
	slots   map[string]*slot
	holding slotHeap
	dirty   map[*slot]struct{} // those whose value on disk is out of date
	durable bool
	bytes   int
	name    []byte
	sweptAt time.Time
}

// A slot is one topic.
type slot struct {
	name     string
	key      string // of its value in the spool; made when first needed
	turn     time.Time
	interval time.Duration
	held     []byte // a record; kept, though no longer holding, until it is confirmed
	route    *Route
	holding  bool
	flying   int
}

// setCap moves the topic's turn to where a cap puts it. Zero is no cap.
func (s *slot) setCap(hz float64) {
	var interval time.Duration
	if hz > 0 {
		interval = time.Duration(float64(time.Second) / hz)
	}
	if interval != s.interval {
		s.turn, s.interval = s.turn.Add(interval-s.interval), interval
	}
}

// reconsider gives each held value the cap that its topic has now. One whose cap
// is gone is then due, and so leaves before the newer values, which no longer come by here.
func (r *limiter) reconsider(routes *Routes) {
	var m message.Message
	for _, s := range r.holding {
		readRecord(s.held, &m)
		if route, fate, _ := routes.rejudge(s.route.origin, &m); fate == message.Forwarded {
			s.setCap(route.MaxHz)
		}
	}
	heap.Init(&r.holding)
}

func (r *limiter) slotFor(origin message.Origin, topic []byte) *slot {
	r.name = append(append(append(r.name[:0], origin.Bridge...), 0), topic...)
	s := r.slots[string(r.name)]
	if s == nil && len(r.slots) < maxCappedTopics {
		s = &slot{name: string(r.name)}
		r.slots[s.name] = s
	}
	return s
}

// hold reports whether the limiter has taken a record, which otherwise may go now.
func (r *limiter) hold(accounts *accounts, route *Route, hz float64, record []byte, now time.Time) bool {
	var m, older message.Message
	arrived, _ := readRecord(record, &m)
	s := r.slotFor(route.origin, m.Topic)
	if s == nil || !s.holding && r.bytes > maxHeldBytes {
		accounts.warn(route.account, errCapsSpent.Error())
		return false
	}
	s.setCap(hz)
	switch {
	case s.holding:
		// After a restart the spool can replay a value that is older than the held one.
		if heldAt, _ := readRecord(s.held, &older); arrived < heldAt {
			accounts.drop(route.account, m.Topic, message.Rate, errReplaced)
			return true
		}
		accounts.drop(s.route.account, m.Topic, message.Rate, errReplaced)
	case !now.Before(s.turn):
		s.turn = now.Add(s.interval)
		return false
	}
	r.keep(s, route, record)
	r.touch(s)
	return true
}

func (r *limiter) keep(s *slot, route *Route, record []byte) {
	r.bytes += len(record) - len(s.held)
	if s.held, s.route = append(s.held[:0], record...), route; !s.holding {
		s.holding = true
		heap.Push(&r.holding, s)
	}
}

func (r *limiter) touch(s *slot) {
	if !r.durable {
		return
	}
	if r.dirty == nil {
		r.dirty = map[*slot]struct{}{}
	}
	r.dirty[s] = struct{}{}
}

// restore takes back a value that was held when the process last ran.
func (r *limiter) restore(p *parcel) {
	var m message.Message
	for _, it := range p.items {
		readRecord(p.record(it), &m)
		if s := r.slotFor(it.route.origin, m.Topic); s != nil {
			it.route.account.received.Add(1)
			r.keep(s, it.route, p.record(it))
		}
	}
}

// collect adds what has to be written to the disk.
func (r *limiter) collect(into map[string][]byte) {
	heads := map[*Route][]byte{}
	for s := range r.dirty {
		if s.key == "" {
			digest := sha256.Sum256([]byte(s.name)) // a topic can be longer than a key
			s.key = string(digest[:])
		}
		if into[s.key] = nil; len(s.held) == 0 {
			continue
		}
		if heads[s.route] == nil {
			heads[s.route] = appendSources(nil, sourceOf(s.route))
		}
		head := heads[s.route]
		into[s.key] = appendSourced(append(make([]byte, 0, len(head)+len(s.held)+spare), head...), 0, s.held)
	}
	clear(r.dirty)
}

func (r *limiter) nextDue() (time.Time, bool) {
	if len(r.holding) == 0 {
		return time.Time{}, false
	}
	return r.holding[0].turn, true
}

// release returns a parcel of the held values whose turn has come, or nil.
func (r *limiter) release(now time.Time) (p *parcel) {
	for len(r.holding) > 0 && !now.Before(r.holding[0].turn) && (p == nil || len(p.data) < parcelFull) {
		s := heap.Pop(&r.holding).(*slot)
		if p == nil {
			p = newParcel(len(s.held), now)
		}
		p.items, p.slots = append(p.items, item{s.route, uint32(len(p.data))}), append(p.slots, s)
		p.data = append(p.data, s.held...)
		s.turn, s.holding = now.Add(s.interval), false
		s.flying++
	}
	return p
}

// landed forgets the values of a parcel that is no longer in flight.
func (r *limiter) landed(p *parcel) {
	for _, s := range p.slots {
		if s.flying--; s.flying == 0 && !s.holding {
			r.bytes -= len(s.held)
			s.held, s.route = nil, nil
			r.touch(s)
		}
	}
}

// sweep forgets the topics that have been quiet for longer than their cap.
func (r *limiter) sweep(now time.Time) {
	if now.Sub(r.sweptAt) < sweepEvery {
		return
	}
	r.sweptAt = now
	maps.DeleteFunc(r.slots, func(_ string, s *slot) bool {
		_, dirty := r.dirty[s]
		return s.held == nil && !dirty && now.After(s.turn)
	})
}

type slotHeap []*slot

func (h slotHeap) Len() int           { return len(h) }
func (h slotHeap) Less(i, j int) bool { return h[i].turn.Before(h[j].turn) }
func (h slotHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *slotHeap) Push(s any)        { *h = append(*h, s.(*slot)) }

func (h *slotHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return s
}
