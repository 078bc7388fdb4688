package delivery

import (
	"time"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// Messages go to the spool once nothing has been confirmed for spoolAfter, or they have
	// waited for spoolAge. A broker keeps little for a subscriber that does not acknowledge.
	spoolAfter = 100 * time.Millisecond
	spoolAge   = time.Second
	// While the sink takes a backlog, the spool gives out catchUp times what it takes in, so that
	// the backlog ends. A message still waits no longer than spoolAfter.
	catchUp = 8

	// Writes are writeGap apart, unless a source or the lane is waiting for one. That spares the disk, and fills its pages.
	writeGap   = 50 * time.Millisecond
	writeRetry = 200 * time.Millisecond
	writeBytes = 4 << 20 // of batches in one write, beyond its first
)

// A write is one change of the disk, and what waits for it.
type write struct {
	spool.Change
	number uint64
	bytes  int // of its Replace, charged to the budget

	batches  []*batch // those of Append
	released []*batch // held values that may leave once no older value of theirs is on the disk
	// needed receipts have their messages nowhere else.
	needed []message.Receipt
	// ordered receipts are for delivered messages. They wait so that a crash cannot bring back an older message and not the newer.
	ordered []message.Receipt
	// stale is true if the disk has a message that has left, until this write is done.
	stale bool
}

// writes is the queue's side of the disk. One write is under way at a time, while the next collects changes.
type writes struct {
	next, current *write
	taken         bool   // current has been handed out
	written       uint64 // the number of the last one that succeeded
	startedAt     time.Time
	retryAt       time.Time
	problem       error
	failing       bool // the last write took not even its removals
}

func newWrites() writes { return writes{next: &write{number: 1}} }

func (w *write) empty() bool {
	return len(w.Replace)+len(w.Held)+len(w.released)+len(w.needed)+len(w.ordered) == 0
}

func (w *write) replaces() bool { return w != nil && len(w.Replace) > 0 }

// replace leaves only some entries of a batch on the disk, or none, and returns their size.
func (w *write) replace(b *batch, entries []entry) int {
	record := encodeBatch(b, entries)
	if b.storage == spooled {
		for _, e := range b.entries {
			record.Counts[e.row.Counters.ID]--
		}
		w.stale = true
	}
	w.Replace = append(w.Replace, record)
	w.bytes += len(record.Data)
	return len(record.Data)
}

// settleInOrder settles the receipts of delivered messages, once no older message can come back from the disk.
func (w *writes) settleInOrder(receipts []message.Receipt) {
	switch {
	case w.failing: // a removal that fails risks only a repeat, whereas withheld acks would make the broker drop
		settle(receipts)
	case w.next.stale:
		w.next.ordered = append(w.next.ordered, receipts...)
	case w.current != nil && w.current.stale:
		w.current.ordered = append(w.current.ordered, receipts...)
	default:
		settle(receipts)
	}
}

// late reports whether the confirmed lane has messages that should wait no longer for the sink.
func (q *Queue) late(now time.Time) bool {
	l := &q.lanes[Confirmed]
	oldest := l.oldestInMemory()
	if oldest == nil {
		return false
	}
	age := now.Sub(oldest.since)
	if q.backlog.unread() && oldest.stage == waiting && (age > spoolAfter || q.backlog.credit >= l.waitingBytes && q.window == message.WindowFull) {
		return true
	}
	return (age > spoolAge || l.stalled(spoolAfter, now)) && !q.waitsForCover(age) || q.stopping && (q.backlog.unread() || now.After(q.stopBy))
}

func (l *lane) oldestInMemory() *batch {
	for _, batches := range [...][]*batch{l.flight.Items(), l.waiting.Items()} {
		for _, b := range batches {
			if b.storage == inMemory {
				return b
			}
		}
	}
	return nil
}

// planWrite starts a write if one is due.
func (q *Queue) planWrite(now time.Time) {
	l, backlog := &q.lanes[Confirmed], &q.backlog
	q.evictParked(now)
	if backlog.current != nil || now.Before(backlog.retryAt) {
		return
	}
	w, late := backlog.next, q.late(now)
	if !late && w.empty() && !l.limiter.unsaved() {
		backlog.problem, backlog.failing = nil, false
		return
	}
	awaited := q.window == message.WindowFull && (late || len(w.needed)+len(w.ordered) > 0) ||
		late && q.Full(Confirmed) || len(w.released) > 0 || w.bytes >= window || backlog.rewinding || q.stopping
	if !awaited && now.Sub(backlog.startedAt) < writeGap {
		return
	}
	if late {
		q.spill(w)
	}
	l.limiter.collect(w)
	backlog.current, backlog.taken, backlog.next, backlog.startedAt = w, false, &write{number: w.number + 1}, now
	q.window = message.WindowOpen
}

// spill adds the batches that are only in memory to a write, oldest first. Those in flight
// stay there, since the link may yet confirm them.
func (q *Queue) spill(w *write) {
	l, size := &q.lanes[Confirmed], 0
	for _, batches := range [...][]*batch{l.flight.Items(), l.waiting.Items()} {
		for _, b := range batches {
			if b.storage != inMemory {
				continue
			}
			if size > 0 && size+len(b.data) > writeBytes {
				return
			}
			record := encodeBatch(b, b.entries)
			w.Append, w.batches, b.storage = append(w.Append, record), append(w.batches, b), writing
			size += len(record.Data)
			q.memory.Add(len(record.Data))
		}
	}
}

// WriteReady reports whether TakeWrite has a change.
func (q *Queue) WriteReady() bool { return q.backlog.current != nil && !q.backlog.taken }

// TakeWrite returns a change to commit to the disk, or nil. Written must follow it.
func (q *Queue) TakeWrite() *spool.Change {
	if !q.WriteReady() {
		return nil
	}
	q.backlog.taken = true
	return &q.backlog.current.Change
}

// Written takes the outcome of the last write.
func (q *Queue) Written(result spool.Result, now time.Time) {
	l, backlog := &q.lanes[Confirmed], &q.backlog
	w := backlog.current
	backlog.current, backlog.problem, backlog.failing = nil, result.Err, !result.Committed
	if result.Err != nil {
		backlog.retryAt = now.Add(writeRetry)
	}
	for i, b := range w.batches {
		q.memory.Add(-len(w.Append[i].Data))
		b.storage = inMemory
		if i < result.Appended {
			q.spooled(b)
		}
	}
	for _, b := range w.released {
		q.enqueueReleased(Confirmed, b)
	}
	settle(w.ordered)
	if !result.Committed {
		backlog.carryOver(w)
		return
	}
	backlog.written, l.limiter.written = w.number, w.number
	q.memory.Add(-w.bytes)
	backlog.settleInOrder(w.needed)
}

// spooled lets go of a batch that is now on the disk.
func (q *Queue) spooled(b *batch) {
	l, backlog := &q.lanes[Confirmed], &q.backlog
	b.storage, backlog.tail = spooled, b.number
	l.limiter.safe(b)
	settle(b.receipts)
	b.receipts = b.receipts[:0]
	for _, e := range b.entries {
		trace(q.book, e.row, b.record(e), tally.Spooled)
	}
	if b.stage == waiting {
		backlog.after, backlog.credit = max(backlog.after, b.after), max(backlog.credit-len(b.data), 0)
		l.popWaiting().free(q.memory)
	}
}

// carryOver puts what a failed write held before what the next one has collected.
func (w *writes) carryOver(failed *write) {
	next := w.next
	next.Replace, next.Held = append(failed.Replace, next.Replace...), failed.Held
	next.bytes, next.stale = next.bytes+failed.bytes, next.stale || failed.stale
	next.needed = append(failed.needed, next.needed...)
	settle(next.ordered)
	next.ordered = nil
}
