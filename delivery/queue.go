// Package delivery is the queue between a source of messages and a sink for them.
// It confirms, spools, expires and caps them, keeps each topic's order, and counts. It knows no protocol.
//
// Queue is the state machine. It has no goroutine, lock or clock, and writes nothing itself,
// so a test can drive it a step at a time. Runner drives it for real.
package delivery

import (
	"errors"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/message"
)

// LaneID names one of a queue's two lanes. Each has its own sink, so that a stall of one does not stop the other.
type LaneID uint8

const (
	// BestEffort sheds what its sink does not take.
	BestEffort LaneID = iota
	// Confirmed settles a message's receipt only once the sink has confirmed it, or it is on disk.
	Confirmed
	lanes
)

const (
	// waitingLimit is the memory of a lane's waiting batches at which its sources pause. More would only
	// push them out of the processor's cache. While they go to the spool, the limit is that of a write.
	waitingLimit = 1 << 20
	// tick paces a queue that waits for a confirmation or a time limit, and idleTick one that does not.
	tick     = 50 * time.Millisecond
	idleTick = 10 * time.Second

	// Best effort is shed once nothing has been confirmed for shedAfter, and it is in the way or older than shedAge.
	shedAfter = 500 * time.Millisecond
	shedAge   = time.Second
)

var (
	errUnconfirmed = errors.New("the link was lost before it confirmed this QoS 0 message")
	errStalled     = errors.New("the link was down or stalled, and QoS 0 does not wait")
)

// Options describes a Queue.
type Options struct {
	Sinks     [lanes]Sink // by LaneID
	Disk      Disk
	Direction message.Direction
	High      bool // it serves the rows of high priority
	Book      *tally.Book
	Budget    *budget.Budget
}

// Queue delivers the messages of one priority in one direction. It is not safe for concurrent use.
type Queue struct {
	book      *tally.Book
	frontier  *tally.Frontier
	memory    *budget.Budget
	high      bool
	direction message.Direction
	routes    *Routes
	lanes     [lanes]lane
	order     order
	backlog   backlog

	// window is that of the source which most needs its acknowledgements, as it last reported.
	window   message.Window
	windowOf message.Ledger

	stopping bool
	stopBy   time.Time

	patient bool
	barrier Barrier
}

// NewQueue returns a queue that goes on with what the disk holds, and counts that as received.
// It sends nothing before SetRoutes.
func NewQueue(options Options) *Queue {
	q := &Queue{book: options.Book, frontier: options.Book.NewFrontier(), memory: options.Budget, high: options.High, direction: options.Direction}
	for id := range q.lanes {
		q.lanes[id] = lane{sink: options.Sinks[id], memory: options.Budget, limiter: newLimiter(options.Book, options.Budget, LaneID(id) == Confirmed)}
	}
	q.restore(options.Disk)
	return q
}

// SetRoutes puts routes in force for all that has yet to be put.
func (q *Queue) SetRoutes(routes *Routes, now time.Time) {
	previous := q.routes
	q.routes = routes
	if previous == nil || !routes.DecidesAs(previous.Table) {
		q.reconsiderParked()
		q.reconsiderCaps(now)
	}
}

// Add queues the messages of a batch that have a row. The rows are of the routes in force, or of earlier ones.
func (q *Queue) Add(in *message.Batch, rows []*Row, now time.Time) (used [lanes]bool) {
	more := 0
	for i, row := range rows {
		if row != nil {
			more += in.Messages[i].RecordSize()
		}
	}
	held := false
	for i, row := range rows {
		if row == nil {
			continue
		}
		m, current := &in.Messages[i], row
		if row.routes != q.routes { // they changed since the source judged it
			current = q.routes.Row(q.routes.Scope(row.origin).Decide(m).Route)
		}
		size, slot, arrived := m.RecordSize(), slotOf(m.Topic), in.ArrivalOf(i)
		id := q.laneFor(current, m, slot)
		l := &q.lanes[id]
		switch {
		case id == BestEffort && current.Fate == message.PolicyError:
			row.Drop(q.book, m, arrived, message.PolicyError, current.Problem)
		case q.caps(current) && l.limiter.hold(row, current.Interval, m, arrived, l.put, now):
			held = held || id == Confirmed
		default:
			b := l.open(size, more, now)
			b.begin(row)
			b.data, b.oldest = m.AppendRecord(b.data, arrived), min(b.oldest, arrived)
			l.limiter.passed(b)
			q.noteOrder(id, slot, b)
			used[id] = true
		}
		more -= size
	}
	for id := range q.lanes {
		q.lanes[id].chargeLast()
	}
	q.withhold(in, used[Confirmed], held)
	return used
}

// laneFor keeps a best-effort message like a confirmed one while its topic has something
// queued there, which it must not overtake. A capped row stays in one lane, where its held values are.
func (q *Queue) laneFor(row *Row, m *message.Message, slot uint64) LaneID {
	if row.Confirms(m) || row.Ordered && row.Interval == 0 && q.queuedIn(Confirmed, slot) != 0 {
		return Confirmed
	}
	return BestEffort
}

// withhold delays a batch's acknowledgements until the messages that it had are safe.
func (q *Queue) withhold(in *message.Batch, queued, held bool) {
	if in.Receipt.Ledger == nil {
		return
	}
	if queued {
		in.Receipt.Hold()
		last := q.lanes[Confirmed].lastWaiting()
		last.receipts = append(last.receipts, in.Receipt)
	}
	if held {
		in.Receipt.Hold()
		q.backlog.next.needed = append(q.backlog.next.needed, in.Receipt)
	}
	if in.Window >= q.window || in.Receipt.Ledger == q.windowOf {
		q.window, q.windowOf = in.Window, in.Receipt.Ledger
	}
}

// Full reports whether the sources of a lane have to pause. An empty lane never is, whatever the budget says.
func (q *Queue) Full(id LaneID) bool {
	l, limit := &q.lanes[id], waitingLimit
	if id == Confirmed && q.backlog.unread() {
		limit = writeBytes
	}
	return l.waitingBytes >= limit || l.waiting.Len() > 0 && !q.memory.Fits(0)
}

// Has reports whether a message on a topic may be queued or held.
func (q *Queue) Has(bridge string, topic []byte) bool {
	slot := slotOf(topic)
	return q.queuedIn(Confirmed, slot) != 0 || q.queuedIn(BestEffort, slot) != 0 || q.lanes[Confirmed].limiter.holds(bridge, topic)
}

// Holds reports whether a lane has a message in flight, waiting, spooled, or kept back by a cap.
func (q *Queue) Holds(id LaneID) bool {
	l := &q.lanes[id]
	return !l.empty() || l.limiter.bytes > 0 || id == Confirmed && q.backlog.unread()
}

// Empty reports whether the queue has no message at all.
func (q *Queue) Empty() bool { return !q.Holds(BestEffort) && !q.Holds(Confirmed) }

// Stop makes the queue wind down: it takes nothing more from the disk, and asks for confirmations at once.
// What is not confirmed by the deadline is spooled.
func (q *Queue) Stop(deadline time.Time) { q.stopping, q.stopBy = true, deadline }

// Done reports whether a queue that is stopping has done all that it can.
func (q *Queue) Done(now time.Time) bool {
	quick, sure := &q.lanes[BestEffort], &q.lanes[Confirmed]
	settled := func(l *lane) bool { return l.empty() || l.link == nil || now.After(q.stopBy) }
	saved := sure.oldestInMemory() == nil && q.backlog.next.empty() && !sure.limiter.unsaved()
	return q.stopping && settled(quick) && settled(sure) && q.backlog.current == nil && (saved || q.backlog.problem != nil)
}

// Step does all that is due, and returns when it wants the next step if nothing else happens.
// A write may then be ready: see TakeWrite.
func (q *Queue) Step(now time.Time) time.Time {
	quick, sure := &q.lanes[BestEffort], &q.lanes[Confirmed]
	quick.observe(now)
	sure.observe(now)
	q.finishBestEffort(now)
	q.finishConfirmed()
	if sure.empty() && len(q.backlog.next.needed)+len(q.backlog.next.ordered) == 0 {
		q.window = message.WindowOpen
	}
	for id := range lanes {
		if q.lanes[id].note != nil && !q.Holds(id) {
			q.lanes[id].note = nil
		}
	}
	if q.routes != nil {
		q.releaseHeld(now)
		q.sendBestEffort(now)
		q.sendConfirmed(now)
	}
	quick.markIfDue(q.urgency(BestEffort, now), now)
	sure.markIfDue(q.urgency(Confirmed, now), now)
	q.planWrite(now)
	q.frontier.Set(q.oldest())

	next := now.Add(idleTick)
	if !quick.empty() || !sure.empty() || q.backlog.pending() || sure.limiter.unsaved() || sure.link != nil && q.backlog.unread() {
		next = now.Add(tick)
	}
	for id := range lanes {
		if q.releases(id) {
			next = q.lanes[id].limiter.nextTurn(q.lanes[id].put, now, next)
		}
	}
	return next
}

func (q *Queue) urgency(id LaneID, now time.Time) urgency {
	l := &q.lanes[id]
	switch {
	case q.stopping, !l.hasRoom(now), l.finished < q.barrier[id] && !l.empty():
		return blocked
	case id == BestEffort && q.awaitsBestEffort(), id == Confirmed && (q.window == message.WindowFull || q.backlog.rewinding):
		return blocked
	case id == Confirmed && q.window == message.WindowFilling:
		return soon
	}
	return relaxed
}

// awaitsBestEffort reports whether the confirmed lane's next batch has a topic that best effort has yet to finish.
func (q *Queue) awaitsBestEffort() bool {
	after := q.backlog.after
	if waiting := q.lanes[Confirmed].waiting.Items(); len(waiting) > 0 {
		after = max(after, waiting[0].after)
	}
	return after > q.lanes[BestEffort].finished
}

func (q *Queue) sendBestEffort(now time.Time) {
	l := &q.lanes[BestEffort]
	for l.waiting.Len() > 0 && l.hasRoom(now) {
		b := l.popWaiting()
		l.launch(b)
		q.prepare(b)
		b.shipment.staleAt = now.Add(shedAge)
		l.send(b, now)
	}
}

func (q *Queue) sendConfirmed(now time.Time) {
	l := &q.lanes[Confirmed]
	if l.link == nil {
		return
	}
	send := func(b *batch) {
		q.prepare(b)
		q.markParked(b)
		l.send(b, now)
	}
	for _, b := range l.recalled() {
		send(b)
	}
	for l.hasRoom(now) && !q.awaitsBestEffort() {
		b := q.nextConfirmed(now)
		if b == nil {
			return
		}
		l.launch(b)
		send(b)
	}
}

// prepare fills a batch's shipment, with each message judged by the routes now in force.
func (q *Queue) prepare(b *batch) {
	s := b.shipment
	s.Data, s.Replay = b.data, b.stage == recalled || b.storage == spooled
	for _, e := range b.entries {
		var item Item
		if e.row.routes == q.routes {
			item = Item{Row: e.row, Fate: e.row.Fate}
		} else {
			item = q.routes.judge(e.row.origin, b.data[e.start:])
		}
		item.Start = e.start
		s.Items = append(s.Items, item)
	}
}

// finishBestEffort counts what was confirmed, and sheds what a stalled or lost link holds up.
func (q *Queue) finishBestEffort(now time.Time) {
	l := &q.lanes[BestEffort]
	for l.flight.Len() > 0 && l.flight.Items()[0].stage != sent {
		if b := l.popFlight(); b.stage == confirmed {
			q.count(b)
			b.free(q.memory)
		} else {
			q.shed(b, errUnconfirmed)
		}
	}
	for l.waiting.Len() > 0 && l.stalled(shedAfter, now) && (q.Full(BestEffort) || now.Sub(l.waiting.Items()[0].since) > shedAge) {
		q.shed(l.popWaiting(), errStalled)
	}
	switch {
	case l.flight.Len() > 0:
		l.finished = l.flight.Items()[0].number - 1
	case l.waiting.Len() > 0:
		l.finished = l.waiting.Items()[0].number - 1
	default:
		l.finished = l.begun
	}
}

func (q *Queue) shed(b *batch, why error) {
	l := &q.lanes[BestEffort]
	for _, e := range b.entries {
		drop(q.book, e.row, b.record(e), message.Shed, why)
	}
	l.put = max(l.put, b.number)
	b.free(q.memory)
}

// finishConfirmed counts what was confirmed, and settles its receipts.
func (q *Queue) finishConfirmed() {
	l := &q.lanes[Confirmed]
	for l.flight.Len() > 0 && l.flight.Items()[0].stage == confirmed && l.flight.Items()[0].storage != writing {
		b := l.popFlight()
		l.finished = b.number
		q.count(b)
		q.retire(b)
		b.free(q.memory)
	}
}
