package forward

import (
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Receive takes a batch from a broker: see delivery's Intake.Receive.
func (f *Forwarder) Receive(batch *message.Batch) { f.intake.Receive(f.routes.Load(), batch) }

// whenIdle implements cache.WhenIdle.
func (f *Forwarder) whenIdle(origin message.Origin, m *message.Message, act func(route.Decision) (publish bool)) {
	routes := f.routes.Load()
	if routes == nil {
		return
	}
	decision := routes.Scope(origin).Decide(m)
	f.intake.QueueOf(decision.Route).WhenIdle(origin.Bridge, m.Topic, func() (*message.Batch, []*delivery.Row) {
		if !act(decision) {
			return nil, nil
		}
		row, now := routes.Row(decision.Route), time.Now()
		row.Counters.Receive(1, uint64(len(m.Payload)), now.UnixNano())
		return &message.Batch{Origin: origin, Messages: []message.Message{*m}, Arrived: now}, []*delivery.Row{row}
	})
}
