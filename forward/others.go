package forward

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/message"
)

// ControlLink returns the link on which nodes talk to each other, or nil while there is none that answers.
// Tried is false until the first attempt to open it has ended.
func (f *Forwarder) ControlLink() (link mesh.Link, tried bool) {
	problem := f.health.of(f.control)
	if w := f.control.current.Load(); w != nil && w.doubt() == nil && problem == "" {
		return w.link, true
	}
	return nil, problem != ""
}

// Pauses differs after each time that the process has stood still.
func (f *Forwarder) Pauses() uint64 { return f.pauses.count() }

// SetPatient is delivery's Queue.SetPatient.
func (f *Forwarder) SetPatient(patient bool) {
	f.normal.queue.SetPatient(patient)
	f.high.queue.SetPatient(patient)
}

// Backlog says whether a confirmed message would have to wait now, and whether some wait in the spool.
func (f *Forwarder) Backlog() (behind, spooled bool) {
	spooled = f.normal.queue.Spooled() || f.high.queue.Spooled()
	return spooled || f.normal.confirmed.Link() == nil, spooled
}

// Flush returns once all that was received before the call has been confirmed or shed.
func (f *Forwarder) Flush(ctx context.Context) error {
	return cmp.Or(f.high.queue.Flush(ctx), f.normal.queue.Flush(ctx))
}

// Notes holds a note for each node that is away, of what this one has received since. It is safe for concurrent use.
type Notes struct {
	inUse  atomic.Bool
	mutex  sync.Mutex
	byNode map[int]*delivery.Note
}

// Keep starts a note for each of some nodes that has none, and ends the others.
func (n *Notes) Keep(nodes []int) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	kept := map[int]*delivery.Note{}
	for _, node := range nodes {
		kept[node] = cmp.Or(n.byNode[node], delivery.NewNote())
	}
	n.byNode = kept
	n.inUse.Store(len(kept) > 0)
}

// Copy returns the notes, by node.
func (n *Notes) Copy() map[int]delivery.Note {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	all := map[int]delivery.Note{}
	for node, note := range n.byNode {
		all[node] = delivery.Note{Repeats: maps.Clone(note.Repeats), Topics: maps.Clone(note.Topics)}
	}
	return all
}

// Merge takes over the notes of a node that is stopping.
func (n *Notes) Merge(others map[int]delivery.Note) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for node, note := range n.byNode {
		note.Merge(others[node])
	}
}

func (n *Notes) add(batch *message.Batch, rows []*delivery.Row) {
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
