package forward

import (
	"fmt"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/internal/message"
)

var routeLists = sync.Pool{New: func() any { return new([]*Route) }}

// Receive judges a batch, sets each message's Fate, and queues what is to be
// forwarded. It blocks while a queue is full, and that is the back-pressure on the broker.
func (f *Forwarder) Receive(batch *message.Batch) {
	routes := f.routes.Load()
	scope, pool := routes.scope(batch.Origin), batch.Origin.Pool
	list := routeLists.Get().(*[]*Route)
	defer routeLists.Put(list)
	chosen := slices.Grow((*list)[:0], len(batch.Messages))[:len(batch.Messages)]
	*list = chosen

	var used [laneCount]bool
	counted := intake{arrived: batch.Arrived.UnixNano()}
	for i := range batch.Messages {
		m := &batch.Messages[i]
		route := scope.winner(m.Topic)
		chosen[i] = route
		if m.Fate == message.Surplus || m.Retain && route.bridge.FlagMeansReplay || !route.claims(m, pool) && scope.surplus(m, pool) {
			m.Fate = message.Surplus
			route.account.fates[message.Surplus].Add(1)
			continue
		}
		counted.add(route.account, m.Size)
		var why error
		if m.Fate == message.TooLarge {
			why = fmt.Errorf("its payload has %d bytes: raise max_message_size to forward it", m.Size)
		} else {
			m.Fate, why = route.admit(m)
		}
		if m.Fate != message.Forwarded {
			counted.flush() // so that no reader of the counters sees more leave than came
			f.accounts.drop(route.account, m.Topic, m.Fate, why)
			continue
		}
		if route.retain == retainAlways {
			f.cache.keep(route.origin, m, batch.Arrived)
		}
		used[route.lane(m)] = true
	}
	counted.flush()
	for id, lane := range f.lanes {
		if used[id] {
			lane.inbox.add(batch, chosen, laneID(id))
		}
	}
}

func (r *Route) lane(m *message.Message) laneID { return r.lanes[min(m.QoS, 1)] }
