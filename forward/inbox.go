package forward

import (
	"sync"

	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
)

// inboxLimit is the weight at which readers wait.
const inboxLimit = 1 << 20

// inbox is the one part of a lane that the connections' readers touch.
type inbox struct {
	mutex   sync.Mutex
	room    sync.Cond
	parcels []*parcel
	weight  int
	closed  bool
	wake    func()
}

// add copies in the batch's messages for a lane, and holds their receipt if the lane confirms.
func (in *inbox) add(batch *message.Batch, routes []*Route, id laneID) {
	size := 0
	for i := range batch.Messages {
		m := &batch.Messages[i]
		size += recordHeader + len(m.Topic) + len(m.Properties) + len(m.Payload)
	}
	hold := id.class().Reliable && batch.Receipt.Ledger != nil
	if hold {
		batch.Receipt.Hold()
	}
	in.mutex.Lock()
	defer in.mutex.Unlock()
	for in.weight >= inboxLimit && !in.closed {
		in.room.Wait()
	}
	if in.closed {
		return // unacknowledged, so the broker keeps it
	}
	if len(in.parcels) == 0 {
		defer in.wake() // otherwise the lane knows already
	}
	var p *parcel
	if last := len(in.parcels) - 1; last >= 0 && len(in.parcels[last].data)+size <= parcelFull {
		p = in.parcels[last]
		in.weight -= p.weight()
	} else {
		p = newParcel(size, batch.Arrived)
		in.parcels = append(in.parcels, p)
	}
	arrived := batch.Arrived.UnixNano()
	for i := range batch.Messages {
		if m := &batch.Messages[i]; m.Fate == message.Forwarded && routes[i].lane(m) == id {
			p.add(routes[i], m, arrived)
		}
	}
	if hold {
		p.receipts = append(p.receipts, batch.Receipt)
	}
	in.weight += p.weight()
}

// moveTo empties the inbox into a queue.
func (in *inbox) moveTo(queue *fifo.Queue[*parcel]) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	for _, p := range in.parcels {
		queue.Push(p)
	}
	clear(in.parcels)
	in.parcels, in.weight = in.parcels[:0], 0
	in.room.Broadcast()
}

func (in *inbox) load() int {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.weight
}

func (in *inbox) close() {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.closed = true
	in.room.Broadcast()
}
