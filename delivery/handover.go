package delivery

import (
	"errors"
	"maps"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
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

// maxNoted bounds each part of a Note.
const maxNoted = 1 << 20

// A Note is what other nodes have received while one was away. With it that node leaves out what they have overtaken.
type Note struct {
	// Repeats counts, by digest, the messages that the broker sent again.
	Repeats map[uint64]int `json:"repeats"`
	// Topics holds the digests of the ordered rows' topics.
	Topics map[uint64]bool `json:"topics"`
	// Before is the time, on the clock of the node that was away, from which its messages are newer than all of these.
	Before time.Time `json:"-"`
}

// NewNote returns an empty note.
func NewNote() *Note { return &Note{Repeats: map[uint64]int{}, Topics: map[uint64]bool{}} }

func topicDigest(r *route.Route, m *message.Message) uint64 {
	return xxh3.HashSeed(m.Topic, xxh3.HashString(r.Origin.Bridge))
}

// Add notes a message that this node forwards under a route.
func (n *Note) Add(r *route.Route, m *message.Message) {
	if m.Repeated && len(n.Repeats) < maxNoted {
		n.Repeats[xxh3.HashSeed(m.Payload, topicDigest(r, m))]++
	}
	if r.Ordered && len(n.Topics) < maxNoted {
		n.Topics[topicDigest(r, m)] = true
	}
}

// Merge adds another node's note.
func (n *Note) Merge(other Note) {
	for digest, count := range other.Repeats {
		n.Repeats[digest] = max(n.Repeats[digest], count)
	}
	maps.Copy(n.Topics, other.Topics)
}

// overtakes reports whether a message from before the note is not to be sent.
func (n *Note) overtakes(r *route.Route, m *message.Message) bool {
	topic := topicDigest(r, m)
	// Late is better than never, but for a row that is about last values, and for what was best effort anyway.
	if n.Topics[topic] && (r.Interval > 0 || r.Cache != route.CacheNone || m.QoS == 0 && r.QoS != policy.QoS1) {
		return true
	}
	digest := xxh3.HashSeed(m.Payload, topic)
	if m.QoS == 0 || n.Repeats[digest] == 0 {
		return false
	}
	n.Repeats[digest]--
	return true
}

// CatchUp has the queue leave out those of its confirmed messages that a note, if there is one, overtakes.
// It is for when the confirmed lane has no link.
func (q *Queue) CatchUp(note *Note) { q.note = note }

var errOvertaken = errors.New("while this node was away, another delivered it or a newer value")

func (q *Queue) markOvertaken(b *batch) {
	var m message.Message
	for i, e := range b.entries {
		item, record := &b.shipment.Items[i], b.record(e)
		if item.Fate != message.Forwarded || record.Arrived() > q.note.Before.UnixNano() {
			continue
		}
		record.Read(&m)
		if q.note.overtakes(item.Row.Route, &m) {
			item.Fate, item.Why = message.Overtaken, errOvertaken
		}
	}
}
