package tally

import (
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Recorder enters what became of messages in the outcomes and the traces. It holds the book's lock
// until Close, so that a batch takes that only once.
type Recorder struct {
	book   *Book
	bridge string
	key    Key // of the bridge
}

// Record returns a recorder. Drop and Note must not be called while it is open.
func (b *Book) Record() Recorder {
	b.recording.Lock()
	return Recorder{book: b, key: noBridge}
}

var noBridge = BridgeKey("")

// Close releases the book.
func (r *Recorder) Close() { r.book.recording.Unlock() }

func (r *Recorder) keyOf(bridge string, topic []byte) Key {
	if bridge != r.bridge {
		r.bridge, r.key = bridge, BridgeKey(bridge)
	}
	return r.key.Topic(topic)
}

// Forwarded is Add for a message that went everywhere that its route leads.
func (r *Recorder) Forwarded(by *route.Route, record message.Record) {
	if len(r.book.traces) > 0 {
		e := Event{Origin: by.Origin, Route: by, Arrived: record.Arrived()}
		record.Read(&e.Message)
		r.Add(&e)
	} else if outcomes := r.book.outcomes; outcomes != nil {
		outcomes.forwarded(r.keyOf(by.Origin.Bridge, record.Topic()), by, record.Arrived())
	}
}

// Add enters an event.
func (r *Recorder) Add(e *Event) {
	for _, trace := range r.book.traces {
		trace.add(e)
	}
	if r.book.outcomes != nil && e.isOutcome() {
		r.book.outcomes.add(r.keyOf(e.Origin.Bridge, e.Message.Topic), e)
	}
}

// isOutcome is false while a fate is open, and for a value that max_hz replaced: the newer one has the topic's outcome.
func (e *Event) isOutcome() bool { return e.Stage <= Parked && e.Fate != message.Rate }

// Note enters one event, and counts nothing.
func (b *Book) Note(e *Event) {
	if e.isOutcome() || b.Tracing() {
		r := b.Record()
		r.Add(e)
		r.Close()
	}
}

// Drop counts a message that is not forwarded, lists it among the recent drops, and notes it.
func (b *Book) Drop(c *Counters, e *Event) {
	b.CountDrop(c, e)
	b.Note(e)
}
