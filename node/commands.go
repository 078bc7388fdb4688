package node

import (
	"context"
	"sync"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/call"
	"github.com/sluice-bridge/sluice/bridge/publish"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/reconcile"
)

// A commandPath leads from the mesh to one broker: an outlet, and for each priority a queue and its outbox.
type commandPath struct {
	outlet   *outbound.Outlet
	caller   *call.Caller
	outboxes [2]*publish.Outbox
}

func (e *engine) newCommandPath(b *bridge.Bridge, changed func()) (*commandPath, error) {
	normal, high, err := e.spool.Outbound(b.Settings.Name)
	if err != nil {
		return nil, err
	}
	p := &commandPath{outlet: outbound.NewOutlet(b.Settings.Name, e.memory)}
	p.outlet.Counter, err = e.openCounter(b.Settings.Name, p.outlet.Publishing)
	if err != nil {
		return nil, err
	}
	var queues [2]*delivery.Runner
	for i, disk := range []*spool.File{normal, high} {
		wake := nudge.New()
		p.outboxes[i] = publish.New(publish.Options{
			Broker: b, Settings: b.Settings, High: disk == high, BatchDelay: e.config.BatchDelay.Std(), Stamper: message.NewStamper(e.config.OrgID), Book: e.book,
			Pauses: b.Others.Pauses, Finished: p.outlet.Finish, Wake: wake.Send, Changed: changed,
			CatchUp: func(ctx context.Context, replace func()) {
				if queues[i].Empty() {
					return
				}
				if note := e.cluster.CatchUpCommands(ctx, b.Settings.Name); note != nil {
					replace()
					queues[i].CatchUp(delivery.BestEffort, note)
					queues[i].CatchUp(delivery.Confirmed, note)
				}
			},
		})
		queues[i] = delivery.NewRunner(delivery.Options{
			Sinks: p.outboxes[i].Sinks(), Direction: message.Out, High: disk == high, Book: e.book, Budget: e.memory,
		}, disk, wake, func() {})
		if !queues[i].Empty() {
			p.outboxes[i].Need()
		}
	}
	p.caller = call.New(p.outboxes[0], p.outboxes[1], call.ResponseTopic(e.config))
	p.outlet.Intake, p.outlet.Broker = delivery.Intake{Normal: queues[0], High: queues[1], Book: e.book, Notes: e.notes}, p.caller
	return p, nil
}

// runCommands takes commands until ctx ends, and returns once each is published or spooled.
func (e *engine) runCommands(ctx context.Context) {
	after := context.WithoutCancel(ctx)
	queuing, endQueues := context.WithCancel(after)
	connected, disconnect := context.WithCancel(after)
	var queues, outboxes sync.WaitGroup
	for _, p := range e.commands {
		queues.Go(func() { p.outlet.Intake.Normal.Run(queuing) })
		queues.Go(func() { p.outlet.Intake.High.Run(queuing) })
		for _, outbox := range p.outboxes {
			outboxes.Go(func() { outbox.Run(connected) })
		}
	}
	// A source that waits for room in a full queue ends only when the queue does.
	defer context.AfterFunc(ctx, func() {
		nudge.Sleep(queuing, settleTime/2)
		endQueues()
	})()
	e.source.Run(ctx)
	endQueues()
	queues.Wait()
	disconnect()
	outboxes.Wait()
}

func (e *engine) commandState() reconcile.Commands {
	return reconcile.Commands{
		Listening: e.source.Listening(),
		Warnings:  e.source.Warnings(),
		Problem:   func(bridge string, high bool) error { return e.commands[bridge].outlet.Problem(high) },
	}
}
