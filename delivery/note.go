package delivery

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// maxNoted bounds each part of a Note, which has to fit one reply between nodes.
const maxNoted = 1 << 17

// A Note is what other nodes have received while one was away. With it that node leaves out what they have overtaken.
type Note struct {
	// Repeats counts, by digest, the messages that the broker sent again.
	Repeats map[uint64]int `json:"repeats"`
	// Topics holds the digests of the ordered rows' topics.
	Topics map[uint64]bool `json:"topics"`
	// Before is the time, on the clock of the node that was away, from which its messages are newer than all of these.
	Before time.Time `json:"-"`
	// Covered says that another node has taken over ordered rows of that one, and so may deliver on any of their topics at any moment.
	Covered bool `json:"-"`
}

// NewNote returns an empty note.
func NewNote() *Note { return &Note{Repeats: map[uint64]int{}, Topics: map[uint64]bool{}} }

func topicDigest(r *route.Route, m *message.Message) uint64 {
	return xxh3.HashSeed(m.Topic, xxh3.HashString(r.Origin.Bridge)+uint64(r.Origin.Direction))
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
	if n.Covered && r.Ordered && !r.Confirms(m) {
		return true
	}
	topic := topicDigest(r, m)
	// Late is better than never, but for a command, for a row that is about last values, and for what was best effort anyway.
	if n.Topics[topic] && (r.Origin.Direction == message.Out || r.Interval > 0 || r.Cache != route.CacheNone || m.QoS == 0 && r.QoS != policy.QoS1) {
		return true
	}
	digest := xxh3.HashSeed(m.Payload, topic)
	if m.QoS == 0 || n.Repeats[digest] == 0 {
		return false
	}
	n.Repeats[digest]--
	return true
}

// CatchUp has a lane leave out those of its messages that a note, if there is one, overtakes.
// It is for when the lane has no link.
func (q *Queue) CatchUp(id LaneID, note *Note) { q.lanes[id].note = note }

var errOvertaken = errors.New("while this node was away, another took its row, or delivered it or a newer value")

func (n *Note) markOvertaken(b *batch) {
	var m message.Message
	for i, e := range b.entries {
		item, record := &b.shipment.Items[i], b.record(e)
		if item.Fate != message.Forwarded || record.Arrived() > n.Before.UnixNano() {
			continue
		}
		record.Read(&m)
		if n.overtakes(item.Row.Route, &m) {
			item.Fate, item.Why = message.Overtaken, errOvertaken
		}
	}
}

// Notes holds a note for each node that is away, of what this one has received since. It is safe for concurrent use.
type Notes struct {
	inUse  atomic.Bool
	mutex  sync.Mutex
	byNode map[int]*Note
}

// Keep starts a note for each of some nodes that has none, and ends the others.
func (n *Notes) Keep(nodes []int) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	kept := map[int]*Note{}
	for _, node := range nodes {
		kept[node] = cmp.Or(n.byNode[node], NewNote())
	}
	n.byNode = kept
	n.inUse.Store(len(kept) > 0)
}

// Copy returns the notes, by node.
func (n *Notes) Copy() map[int]Note {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	all := map[int]Note{}
	for node, note := range n.byNode {
		all[node] = Note{Repeats: maps.Clone(note.Repeats), Topics: maps.Clone(note.Topics)}
	}
	return all
}

// Merge takes over the notes of a node that is stopping.
func (n *Notes) Merge(others map[int]Note) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for node, note := range n.byNode {
		note.Merge(others[node])
	}
}

func (n *Notes) add(batch *message.Batch, rows []*Row) {
	if !n.inUse.Load() {
		return
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, note := range n.byNode {
		for i, row := range rows {
			if row != nil {
				note.Add(row.Route, &batch.Messages[i])
			}
		}
	}
}
