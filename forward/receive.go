package forward

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

var rowLists = sync.Pool{New: func() any { return new([]*delivery.Row) }}

// Receive sets the Fate of each message of a batch, and queues what is to be forwarded or parked.
// It blocks while a queue is full, and that is the back-pressure on the broker.
func (f *Forwarder) Receive(batch *message.Batch) {
	routes, count := f.routes.Load(), len(batch.Messages)
	scope := routes.Scope(batch.Origin)
	list := rowLists.Get().(*[]*delivery.Row)
	defer rowLists.Put(list)
	*list = slices.Grow((*list)[:0], 2*count)[:2*count]
	clear(*list)
	normal, high := (*list)[:count], (*list)[count:]

	var anyNormal, anyHigh bool
	received := intake{arrived: batch.Arrived.UnixNano()}
	for i := range batch.Messages {
		m := &batch.Messages[i]
		decision := scope.Decide(m)
		row := routes.Row(decision.Route)
		if scope.Surplus(decision.Route, m, batch.Origin.Pool) {
			m.Fate = message.Surplus
			row.Counters.Surplus()
			continue
		}
		received.add(row.Counters, m.Size)
		m.Fate, batch.Prompt = decision.Fate, batch.Prompt || row.Prompt
		switch {
		case m.Fate != message.Forwarded && m.Fate != message.PolicyError:
			received.flush() // so that no reader of the counters sees more leave than came
			row.Drop(f.options.Book, m, batch.ArrivalOf(i), m.Fate, decision.Why)
		case row.High:
			high[i], anyHigh = row, true
		default:
			normal[i], anyNormal = row, true
		}
	}
	received.flush()
	if anyHigh {
		f.Notes.add(batch, high)
		f.high.queue.Add(batch, high)
	}
	if anyNormal {
		f.Notes.add(batch, normal)
		f.normal.queue.Add(batch, normal)
	}
}

// intake counts a batch's messages with one update for each run of them on the same row.
type intake struct {
	arrived         int64
	counters        *tally.Counters
	messages, bytes uint64
}

func (in *intake) add(counters *tally.Counters, size uint32) {
	if counters != in.counters {
		in.flush()
		in.counters = counters
	}
	in.messages++
	in.bytes += uint64(size)
}

func (in *intake) flush() {
	if in.messages > 0 {
		in.counters.Receive(in.messages, in.bytes, in.arrived)
		in.messages, in.bytes = 0, 0
	}
}

// whenIdle implements cache.WhenIdle.
func (f *Forwarder) whenIdle(origin message.Origin, m *message.Message, act func(route.Decision) (publish bool)) {
	routes := f.routes.Load()
	if routes == nil {
		return
	}
	decision := routes.Scope(origin).Decide(m)
	f.priorityOf(decision.Route).queue.WhenIdle(origin.Bridge, m.Topic, func() (*message.Batch, []*delivery.Row) {
		if !act(decision) {
			return nil, nil
		}
		row, now := routes.Row(decision.Route), time.Now()
		row.Counters.Receive(1, uint64(len(m.Payload)), now.UnixNano())
		return &message.Batch{Origin: origin, Messages: []message.Message{*m}, Arrived: now}, []*delivery.Row{row}
	})
}
