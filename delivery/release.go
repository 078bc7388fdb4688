package delivery

import (
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// releaseHeld moves the held values whose turn has come into their lane.
func (q *Queue) releaseHeld(now time.Time) {
	for id := range lanes {
		l := &q.lanes[id]
		var b *batch
		unsaved := false
		for q.releases(id) && (b == nil || len(b.data) < batchFull) {
			s := l.limiter.due(l.put, now)
			if s == nil {
				break
			}
			if b == nil {
				b = newBatch(len(s.value), now)
			}
			unsaved = unsaved || s.write > l.limiter.written
			l.limiter.release(s, b, now)
		}
		switch {
		case b == nil:
		case unsaved: // the disk may have an older value, which a crash would send after this one
			q.backlog.next.released = append(q.backlog.next.released, b)
		default:
			q.enqueueReleased(id, b)
		}
		l.limiter.sweep(l.put, now)
	}
}

func (q *Queue) releases(id LaneID) bool { return q.routes != nil && !q.stopping && !q.Full(id) }

// enqueueReleased adds a batch of held values to the end of a lane.
func (q *Queue) enqueueReleased(id LaneID, b *batch) {
	l := &q.lanes[id]
	l.push(b)
	l.chargeLast()
	for _, s := range b.slots {
		s.batch = b.number
	}
	for _, e := range b.entries {
		q.noteOrder(id, slotOf(b.record(e).Topic()), b)
	}
}

// reconsiderCaps gives each held value the cap that its topic has now. One that is no longer
// capped in its lane is released at once, since newer values will not pass through the limiter.
func (q *Queue) reconsiderCaps(now time.Time) {
	for _, w := range [...]*write{q.backlog.current, q.backlog.next} {
		for w != nil && slices.ContainsFunc(w.released, q.hasUncapped) {
			q.enqueueReleased(Confirmed, w.released[0])
			w.released, q.backlog.next.stale = w.released[1:], true
		}
	}
	for id := range lanes {
		r := &q.lanes[id].limiter
		slots := slices.Concat(r.byTurn, r.byBatch)
		r.byTurn, r.byBatch = nil, nil
		for _, keyed := range slots {
			s := keyed.slot
			if s.state != held {
				continue
			}
			if interval := q.capIn(id, s.row, s.value); interval > 0 {
				s.row = s.row.unjudged() // it may wait for hours, and through many edits
				s.setInterval(interval)
				r.schedule(s)
				continue
			}
			b := newBatch(len(s.value), now)
			r.release(s, b, now)
			q.enqueueReleased(id, b)
			q.backlog.next.stale = true
		}
	}
}

func (q *Queue) hasUncapped(b *batch) bool {
	return slices.ContainsFunc(b.entries, func(e entry) bool { return q.capIn(Confirmed, e.row, b.record(e)) == 0 })
}

// capIn returns the interval at which a lane now lets a message's topic through, or zero if it does not cap it.
func (q *Queue) capIn(id LaneID, cameUnder *Row, record message.Record) time.Duration {
	var m message.Message
	record.Read(&m)
	if row := q.routes.judge(cameUnder.origin, record).Row; q.caps(row) && row.Confirms(&m) == (id == Confirmed) {
		return row.Interval
	}
	return 0
}

// caps reports whether this queue applies a rate cap to a row.
// A row that has gone to another node keeps no value back, since newer ones now come from there.
func (q *Queue) caps(row *Row) bool { return row.Interval > 0 && row.High == q.high && !row.Elsewhere }
