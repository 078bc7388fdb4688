package delivery

import (
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// coverTime is how long a patient queue leaves unconfirmed messages unacknowledged. By then another node has covered for this one, if any can.
const coverTime = 20 * time.Second

// SetPatient makes the queue wait for coverTime before it spools, for as long as its source and its memory allow.
//
// What is spooled and acknowledged can arrive only when this node is back, behind whatever its cover has delivered.
// What is left unacknowledged goes to the cover, in order.
func (q *Queue) SetPatient(patient bool) { q.patient = patient }

// waitsForCover reports whether a batch of some age stays out of the spool for now.
func (q *Queue) waitsForCover(age time.Duration) bool {
	return q.patient && age < coverTime && !q.stopping && !q.Spooled() && q.window == message.WindowOpen && !q.Full(Confirmed)
}

// Spooled reports whether the queue has acknowledged messages that it is still to deliver.
func (q *Queue) Spooled() bool {
	l := &q.lanes[Confirmed]
	return q.backlog.unread() || l.flight.Len() > 0 && l.flight.Items()[0].storage != inMemory
}

// A Barrier stands behind all that a queue had at one moment.
type Barrier [lanes]uint64

// Barrier returns one, and has the queue ask for confirmations at once until it is passed.
func (q *Queue) Barrier() Barrier {
	q.barrier = Barrier{q.lanes[BestEffort].begun, q.lanes[Confirmed].begun}
	return q.barrier
}

// Passed reports whether all before a barrier has been confirmed, or shed.
func (q *Queue) Passed(barrier Barrier) bool {
	sure := &q.lanes[Confirmed]
	return q.lanes[BestEffort].finished >= barrier[BestEffort] && (sure.finished >= barrier[Confirmed] || sure.empty() && !q.backlog.unread())
}
