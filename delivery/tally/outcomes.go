package tally

import (
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

const (
	// maxSlots bounds the topics between two collections to half as many.
	minSlots, maxSlots = 1 << 8, 1 << 18
	// FailedPayload is how much is kept of a payload that failed. Past maxFailedBytes between two collections, none is.
	FailedPayload  = 1 << 10
	maxFailedBytes = 4 << 20
)

// withoutOutcomes is set by the linker, in the build that the benchmark sets against the real one.
var withoutOutcomes string

// Outcome is what became of the last message on a topic whose fate is known.
type Outcome struct {
	Key     Key
	Arrived int64
	// Interval is the topic's rate cap, for which a later message may rightly wait.
	Interval time.Duration
	Report   *report.Outcome // shared, and never changed
	// Failure is the last message that failed since the previous collection, if one did.
	Failure *Failure
}

// Failure is a message of which something was lost or held back that no policy asked for.
type Failure struct {
	Arrived int64
	Report  *report.Outcome
	Payload []byte // up to FailedPayload
	Size    uint32
	QoS     byte
	Retain  bool
}

// An outcomeTable holds each topic's last outcome since it was collected. It is on the message path,
// so it is a bare open-addressed table, which allocates only to grow.
type outcomeTable struct {
	slots    []slot
	used     int
	details  []detail
	payloads int // bytes
	overflow bool
	forwards int
	thinned  bool
}

type slot struct {
	key     Key
	arrived int64 // zero in a free slot
	route   *route.Route
	detail  int32 // the place in details, from 1
	plain   bool  // the last message was simply forwarded, so only the detail's failure holds
}

// A detail is kept for a topic that has had anything but plain forwarding.
type detail struct {
	last, failed judged
	failure      Failure
}

type judged struct {
	Verdict
	route     *route.Route
	direction message.Direction
}

func (j *judged) set(e *Event) {
	outputs := append(j.Outputs[:0], e.Outputs...)
	*j = judged{e.Verdict, e.Route, e.Origin.Direction}
	j.Outputs = outputs
}

func (t *outcomeTable) probe(key Key) *slot {
	for at := uint64(key); ; at++ {
		if s := &t.slots[at&uint64(len(t.slots)-1)]; s.key == key || s.arrived == 0 {
			return s
		}
	}
}

// find returns a topic's slot, or nil if there is no room for it.
func (t *outcomeTable) find(key Key) *slot {
	s := t.probe(key)
	switch {
	case s.arrived != 0:
		return s
	case 2*t.used >= maxSlots:
		t.overflow = true
		return nil
	case 2*t.used >= len(t.slots):
		t.grow()
		s = t.probe(key)
	}
	t.used++
	*s = slot{key: key, arrived: 1}
	return s
}

func (t *outcomeTable) grow() {
	old := t.slots
	t.slots = make([]slot, 2*len(old))
	for _, s := range old {
		if s.arrived != 0 {
			*t.probe(s.key) = s
		}
	}
}

func (t *outcomeTable) forwarded(key Key, r *route.Route, arrived int64) {
	t.forwards++
	if s := t.find(key); s != nil && arrived >= s.arrived {
		s.arrived, s.route, s.plain = arrived, r, true
	}
}

func (t *outcomeTable) add(key Key, e *Event) {
	if e.plain() {
		t.forwarded(key, e.Route, e.Arrived)
		return
	}
	s := t.find(key)
	if s == nil {
		return
	}
	d := t.detailOf(s)
	if e.Arrived >= s.arrived {
		s.arrived, s.route, s.plain = e.Arrived, e.Route, false
		d.last.set(e)
	}
	if m := &e.Message; e.Failed() && e.Arrived >= d.failure.Arrived {
		t.payloads -= len(d.failure.Payload)
		kept := min(len(m.Payload), FailedPayload, maxFailedBytes-t.payloads)
		t.payloads += kept
		d.failure = Failure{Arrived: e.Arrived, Payload: append(d.failure.Payload[:0], m.Payload[:kept]...), Size: max(m.Size, uint32(len(m.Payload))), QoS: m.QoS, Retain: m.Retain}
		d.failed.set(e)
	}
}

// detailOf takes a detail that an earlier collection left, with its buffers, if there is one.
func (t *outcomeTable) detailOf(s *slot) *detail {
	if s.detail == 0 {
		if len(t.details) == cap(t.details) {
			t.details = append(t.details, detail{})
		} else {
			t.details = t.details[:len(t.details)+1]
		}
		s.detail = int32(len(t.details))
		failure := &t.details[s.detail-1].failure
		*failure = Failure{Payload: failure.Payload[:0]}
	}
	return &t.details[s.detail-1]
}

func (t *outcomeTable) each(take func(Outcome)) {
	// Most topics of a row end alike, and share one report.
	type likeness struct {
		route *route.Route
		fate  message.Fate
		stage Stage
	}
	shared := map[likeness]*report.Outcome{}
	reportOf := func(j *judged) *report.Outcome {
		if j.route == nil || j.Why != nil || len(j.Outputs) > 0 {
			return j.outcome(j.route, j.direction)
		}
		like := likeness{j.route, j.Fate, j.Stage}
		if shared[like] == nil {
			shared[like] = j.outcome(j.route, j.direction)
		}
		return shared[like]
	}
	for i := range t.slots {
		s := &t.slots[i]
		if s.arrived == 0 {
			continue
		}
		outcome := Outcome{Key: s.key, Arrived: s.arrived}
		if s.route != nil {
			outcome.Interval = s.route.Interval
		}
		if s.plain {
			outcome.Report = reportOf(&judged{route: s.route, direction: s.route.Origin.Direction})
		} else {
			outcome.Report = reportOf(&t.details[s.detail-1].last)
		}
		if s.detail != 0 && t.details[s.detail-1].failure.Arrived != 0 {
			d := &t.details[s.detail-1]
			outcome.Failure, d.failure.Report = &d.failure, outcome.Report
			if d.failure.Arrived != s.arrived || s.plain {
				d.failure.Report = reportOf(&d.failed)
			}
		}
		take(outcome)
	}
}

// reset empties the table, and gives back the memory of a burst.
func (t *outcomeTable) reset() {
	if len(t.slots) == 0 || len(t.slots) > max(16*t.used, minSlots) {
		t.slots = make([]slot, max(len(t.slots)/4, minSlots))
	}
	if len(t.details) < cap(t.details)/4 {
		t.details = nil
	}
	clear(t.slots)
	for i := range t.details { // a route keeps its whole table in memory
		t.details[i].last.route, t.details[i].failed.route = nil, nil
	}
	*t = outcomeTable{slots: t.slots, details: t.details[:0]}
}

// KeepOutcomes has the book keep each topic's last outcome, for one goroutine to collect.
func (b *Book) KeepOutcomes() {
	b.recording.Lock()
	defer b.recording.Unlock()
	if withoutOutcomes == "" {
		b.outcomes, b.collected = &outcomeTable{}, &outcomeTable{}
		b.outcomes.reset()
		b.collected.reset()
	}
}

// Outcomes hands over those since the last call. A Failure is valid only during take.
func (b *Book) Outcomes(now time.Time, take func(Outcome)) Collection {
	b.recording.Lock()
	b.outcomes, b.collected = b.collected, b.outcomes
	frontier := b.frontier()
	b.recording.Unlock()
	t := b.collected
	if t == nil {
		return Collection{}
	}
	defer t.reset()
	t.each(take)
	if t.thinned {
		b.thinnedAt = time.Now().UnixNano() // messages have come since the round began
	}
	return Collection{Complete: !t.overflow, ForwardedBefore: min(frontier, b.thinnedAt), Flowing: t.thinned && frontier > now.Add(-maxLag).UnixNano()}
}

// PlainOutcome is that of a message that was forwarded on its plain key alone. The caller must not change it.
func PlainOutcome(direction message.Direction) *report.Outcome { return plainOutcomes[direction] }

var plainOutcomes = func() (all [2]*report.Outcome) {
	raw := &route.Route{Spec: route.Spec{Rule: &policy.Rule{Row: new(policy.NewRow("#"))}}}
	for direction := range all {
		all[direction] = new(Verdict).outcome(raw, message.Direction(direction))
	}
	return all
}()
