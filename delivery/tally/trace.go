package tally

import (
	"bytes"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
)

const (
	// maxTraced is how many events a trace holds between two readings. Failures have as many again, so that no flood hides them.
	maxTraced = 250
	// TracedPayload is how much of a payload a trace shows.
	TracedPayload = 256
)

// Trace collects what becomes of each message that a filter matches. It is the only part of the book that allocates for a message.
type Trace struct {
	book   *Book
	bridge string // or "" for all
	filter *topic.Index

	// The book's recording mutex guards these.
	events           []Traced
	failures, others int
	leftOut          uint64
}

// Traced is one event of a trace.
type Traced struct {
	At, Arrived            time.Time
	Bridge, Topic, Pattern string
	Payload                []byte // up to TracedPayload
	Size                   uint32
	QoS                    byte
	Retain                 bool
	Outcome                *report.Outcome
}

// StartTrace follows a valid filter on a bridge, or on all for "", until Stop.
func (b *Book) StartTrace(bridge, filter string) *Trace {
	t := &Trace{book: b, bridge: bridge, filter: topic.NewIndex([]string{filter})}
	b.recording.Lock()
	defer b.recording.Unlock()
	b.traces = append(b.traces, t)
	b.tracing.Store(true)
	return t
}

// Tracing reports whether any trace runs, so that callers can skip the events that only a trace shows.
func (b *Book) Tracing() bool { return b.tracing.Load() }

// Stop ends the trace.
func (t *Trace) Stop() {
	b := t.book
	b.recording.Lock()
	defer b.recording.Unlock()
	b.traces = slices.DeleteFunc(b.traces, func(other *Trace) bool { return other == t })
	b.tracing.Store(len(b.traces) > 0)
}

// Read returns the events since the last call, and how many more found no room.
func (t *Trace) Read() (events []Traced, leftOut uint64) {
	t.book.recording.Lock()
	defer t.book.recording.Unlock()
	events, leftOut = t.events, t.leftOut
	t.events, t.failures, t.others, t.leftOut = nil, 0, 0, 0
	return events, leftOut
}

func (t *Trace) add(e *Event) {
	m := &e.Message
	if t.bridge != "" && t.bridge != e.Origin.Bridge || t.filter.Best(m.Topic) == topic.None {
		return
	}
	taken := &t.others
	if e.Failed() {
		taken = &t.failures
	}
	if *taken == maxTraced {
		t.leftOut++
		return
	}
	*taken++
	traced := Traced{
		At: time.Now(), Arrived: time.Unix(0, e.Arrived), Bridge: e.Origin.Bridge, Topic: string(m.Topic), Outcome: e.outcome(e.Route, e.Origin.Direction),
		Payload: bytes.Clone(m.Payload[:min(len(m.Payload), TracedPayload)]), Size: max(m.Size, uint32(len(m.Payload))), QoS: m.QoS, Retain: m.Retain,
	}
	if e.Route != nil {
		traced.Pattern = e.Route.Pattern
	}
	t.events = append(t.events, traced)
}
