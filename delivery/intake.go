package delivery

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Intake is where one direction's messages come in. It decides each one's fate, and queues it by its row's priority.
type Intake struct {
	Normal, High *Runner
	Book         *tally.Book
	Notes        *Notes
}

var rowLists = sync.Pool{New: func() any { return new([]*Row) }}

// QueueOf returns the queue of a route.
func (in *Intake) QueueOf(r *route.Route) *Runner {
	if r.High {
		return in.High
	}
	return in.Normal
}

// SetRoutes puts routes in force for all that has yet to be put.
func (in *Intake) SetRoutes(routes *Routes) {
	in.Normal.SetRoutes(routes)
	in.High.SetRoutes(routes)
}

// Spooled reports whether there are acknowledged messages that are still to be delivered.
func (in *Intake) Spooled() bool { return in.Normal.Spooled() || in.High.Spooled() }

// Holds is Queue.Holds, of either queue.
func (in *Intake) Holds(id LaneID) bool { return in.Normal.Holds(id) || in.High.Holds(id) }

// Empty reports whether nothing is queued.
func (in *Intake) Empty() bool { return in.Normal.Empty() && in.High.Empty() }

// Problem is Queue.Problem, of either queue.
func (in *Intake) Problem() (problem, damage error) {
	normal, normalDamage := in.Normal.Problem()
	high, highDamage := in.High.Problem()
	return cmp.Or(normal, high), cmp.Or(normalDamage, highDamage)
}

// ParkedBytes is how much of the spool holds parked messages.
func (in *Intake) ParkedBytes() int { return in.Normal.ParkedBytes() + in.High.ParkedBytes() }

// Flush returns once all that was received before the call has been confirmed or shed.
func (in *Intake) Flush(ctx context.Context) error {
	return cmp.Or(in.High.Flush(ctx), in.Normal.Flush(ctx))
}

// Receive sets the Fate of each message of a batch, and queues what is to be forwarded or parked.
// It blocks while a queue is full, and that is the back-pressure on the source.
func (in *Intake) Receive(routes *Routes, batch *message.Batch) {
	scope, count := routes.Scope(batch.Origin), len(batch.Messages)
	list := rowLists.Get().(*[]*Row)
	defer rowLists.Put(list)
	*list = slices.Grow((*list)[:0], 2*count)[:2*count]
	defer clear(*list)
	normal, high := (*list)[:count], (*list)[count:]

	var anyNormal, anyHigh bool
	received := arrivals{arrived: batch.Arrived.UnixNano()}
	for i := range batch.Messages {
		m := &batch.Messages[i]
		decision := scope.Decide(m)
		row := routes.Row(decision.Route)
		// A copy of what flows the other way is no message of this direction.
		if decision.Fate == message.WrongWay || scope.Surplus(decision.Route, m, batch.Origin.Pool) {
			m.Fate = message.Surplus
			row.Counters.Surplus()
			continue
		}
		received.add(row.Counters, m.Size)
		m.Fate, batch.Prompt = decision.Fate, batch.Prompt || row.Prompt
		switch {
		case m.Fate != message.Forwarded && m.Fate != message.PolicyError:
			received.flush() // so that no reader of the counters sees more leave than came
			row.Drop(in.Book, m, batch.ArrivalOf(i), m.Fate, decision.Why)
		case row.High:
			high[i], anyHigh = row, true
		default:
			normal[i], anyNormal = row, true
		}
	}
	received.flush()
	if anyHigh {
		in.Notes.add(batch, high)
		in.High.Add(batch, high)
	}
	if anyNormal {
		in.Notes.add(batch, normal)
		in.Normal.Add(batch, normal)
	}
}

// arrivals counts a batch's messages with one update for each run of them on the same row.
type arrivals struct {
	arrived         int64
	counters        *tally.Counters
	messages, bytes uint64
}

func (in *arrivals) add(counters *tally.Counters, size uint32) {
	if counters != in.counters {
		in.flush()
		in.counters = counters
	}
	in.messages++
	in.bytes += uint64(size)
}

func (in *arrivals) flush() {
	if in.messages > 0 {
		in.counters.Receive(in.messages, in.bytes, in.arrived)
		in.messages, in.bytes = 0, 0
	}
}
