package delivery

import (
	"slices"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Drop books a message that is dropped as it comes in.
func (r *Row) Drop(book *tally.Book, m *message.Message, arrived int64, fate message.Fate, why error) {
	book.Drop(r.Counters, &tally.Event{Origin: r.origin, Route: r.Route, Message: *m, Arrived: arrived, Verdict: tally.Verdict{Fate: fate, Why: why}})
}

// Forward books a message that was delivered past the queue.
func (r *Row) Forward(book *tally.Book, m *message.Message, arrived int64) {
	r.Counters.Forward(1)
	recorder := book.Record()
	defer recorder.Close()
	recorder.Forwarded(r.Route, m.AppendRecord(nil, arrived))
}

// describe tells in an event what has become of a waiting message under the row.
func (r *Row) describe(into *tally.Event, record message.Record, verdict tally.Verdict) *tally.Event {
	into.Origin, into.Route, into.Arrived, into.Verdict = r.origin, r.Route, record.Arrived(), verdict
	record.Read(&into.Message)
	return into
}

// drop books a waiting message that is given up.
func drop(book *tally.Book, row *Row, record message.Record, fate message.Fate, why error) {
	book.Drop(row.Counters, row.describe(&tally.Event{}, record, tally.Verdict{Fate: fate, Why: why}))
}

// trace tells whoever traces a message that it has to wait.
func trace(book *tally.Book, row *Row, record message.Record, stage tally.Stage) {
	if book.Tracing() {
		book.Note(row.describe(&tally.Event{}, record, tally.Verdict{Stage: stage}))
	}
}

// oldest returns the queue's frontier. Values that a rate cap has held do not count.
func (q *Queue) oldest() int64 {
	if q.backlog.unread() {
		return tally.Backlogged
	}
	oldest := int64(tally.Drained)
	for id := range q.lanes {
		for _, batches := range [...][]*batch{q.lanes[id].flight.Items(), q.lanes[id].waiting.Items()} {
			at := slices.IndexFunc(batches, func(b *batch) bool { return b.oldest != tally.Drained || b.storage == spooled })
			switch {
			case at < 0:
			case batches[at].storage == spooled:
				return tally.Backlogged
			default:
				oldest = min(oldest, batches[at].oldest)
			}
		}
	}
	return oldest
}

// count books the fate of each message of a confirmed batch. Parked ones stay queued.
func (q *Queue) count(b *batch) {
	recorder := q.book.Record()
	defer recorder.Close()
	var run *tally.Counters
	var forwarded uint64
	results, thinned := b.shipment.Outputs, recorder.Thins(b.oldest)
	for i, e := range b.entries {
		item, own := &b.shipment.Items[i], 0
		for own < len(results) && int(results[own].Item) == i {
			own++
		}
		if item.Fate == message.Forwarded {
			if e.row.Counters != run {
				run.Forward(forwarded)
				run, forwarded = e.row.Counters, 0
			}
			forwarded++
		}
		switch {
		case item.Fate != message.Forwarded || own > 0:
			q.countInDetail(&recorder, e, b.record(e), item, results[:own])
			results = results[own:]
		case !thinned || item.Row.Interval > 0:
			recorder.Forwarded(item.Row.Route, b.data[e.start:])
		}
	}
	run.Forward(forwarded)
}

// countInDetail books a message that has outputs, or was not forwarded.
func (q *Queue) countInDetail(recorder *tally.Recorder, e entry, record message.Record, item *Item, results []OutputResult) {
	event := item.Row.describe(&tally.Event{}, record, tally.Verdict{Fate: item.Fate, Why: item.Why, Outputs: results})
	switch {
	case e.parked:
		event.Stage = tally.Parked
	case item.Fate != message.Forwarded:
		q.book.CountDrop(e.row.Counters, event)
	}
	for _, result := range results {
		item.Row.outputs[result.Output].Count(result.Fate)
		if result.Fate.Failed() && result.Fate != item.Fate { // otherwise the message itself is listed
			q.book.ListDrop(item.Row.Counters, event, result.Fate, result.Why)
		}
	}
	recorder.Add(event)
}
