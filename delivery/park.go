package delivery

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
)

// The messages of a row in error are parked: they stay in the spool, behind its cursor, while the
// others go on. They get one part in parkedShare of it, so that one bad row never stops the others.
const parkedShare = 4

var errParkedTooLong = errors.New("its row stayed in error until parked messages filled their quarter of the spool")

type parkedRecord struct {
	key   uint64
	size  int
	write uint64 // the one that puts it on disk as it is
}

// markParked holds back the messages of a prepared batch whose row is in error.
func (q *Queue) markParked(b *batch) {
	for i := range b.entries {
		e, item := &b.entries[i], &b.shipment.Items[i]
		if e.parked || item.Fate == message.PolicyError {
			e.parked, item.Fate = true, message.PolicyError
		}
	}
}

func (b *batch) parkedEntries() (parked []entry) {
	for _, e := range b.entries {
		if e.parked {
			parked = append(parked, e)
		}
	}
	return parked
}

// park leaves just some entries of a finished batch in the spool.
func (q *Queue) park(b *batch, entries []entry) {
	backlog := &q.backlog
	record := parkedRecord{key: b.number, size: len(b.data)}
	if b.storage != spooled || len(entries) < len(b.entries) {
		record.size, record.write = backlog.next.replace(b, entries), backlog.next.number
		q.memory.Add(record.size)
	}
	backlog.tail = max(backlog.tail, b.number)
	backlog.parked.Push(record)
	backlog.parkedBytes += record.size
}

// evictParked drops the oldest parked messages that are over the limit.
func (q *Queue) evictParked(now time.Time) {
	backlog := &q.backlog
	for backlog.parkedBytes > backlog.parkedLimit && backlog.parked.Items()[0].write <= backlog.written {
		oldest := backlog.parked.Pop()
		backlog.parkedBytes -= oldest.size
		b, key := q.load(oldest.key-1, now)
		if b == nil {
			continue
		}
		if key == oldest.key {
			for _, e := range b.entries {
				drop(q.book, e.row, b.record(e), message.PolicyError, errParkedTooLong)
			}
			backlog.next.replace(b, nil)
		}
		b.free(q.memory)
	}
}

// reconsiderParked has the parked messages judged again, because the routes have changed.
func (q *Queue) reconsiderParked() {
	l := &q.lanes[Confirmed]
	parks := func(b *batch) bool { return slices.ContainsFunc(b.entries, func(e entry) bool { return e.parked }) }
	if q.backlog.parked.Len() > 0 || slices.ContainsFunc(l.flight.Items(), parks) {
		q.backlog.rewinding = true
	}
}

// rewind moves the cursor back to the parked messages if that is due, and reports whether the lane may go on.
func (q *Queue) rewind() bool {
	l, backlog := &q.lanes[Confirmed], &q.backlog
	if !backlog.rewinding {
		return true
	}
	// What is in flight or confirmed must be off the disk first, or it would be read again.
	if l.flight.Len() > 0 || backlog.next.replaces() || backlog.current.replaces() {
		return false
	}
	backlog.rewinding, backlog.cursor, backlog.parked, backlog.parkedBytes = false, 0, fifo.Queue[parkedRecord]{}, 0
	l.finished, q.order.unlisted = 0, backlog.tail
	return true
}
