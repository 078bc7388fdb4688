// Package forward is the Zenoh end. It decides the fate of each message from a
// broker, queues it for delivery, and is the sink that puts it into the mesh.
package forward

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Options describes a Forwarder.
type Options struct {
	Dialer   mesh.Dialer
	KeyScope string
	Graph    *ros2.Graph
	Shared   []*owners.Exchange // with other nodes, besides the graph's
	Spool    *spool.Spool
	Cache    *cache.Cache
	Brokers  map[string]cache.Broker // by bridge
	Outbound []*delivery.Intake      // the other users of the spool, whose state is reported with it
	Book     *tally.Book
	Budget   *budget.Budget
	// MaxMessage is the size of the largest payload, which the slowest link has to be given time for.
	MaxMessage int

	// ReplayDelay is how long confirmed delivery waits for subscribers that may have been cut off,
	// as they are when the router is not LastRouter.
	ReplayDelay time.Duration
	LastRouter  string
	SaveRouter  func(id string)

	// CatchUp returns what other nodes have received while this one was away, or nil.
	// It is asked before a new link is given messages that were waiting.
	CatchUp func(context.Context) *delivery.Note
	Notes   *delivery.Notes

	// Replan returns once the routes follow the State.
	Replan  func(context.Context) error
	Changed func() // State has a new answer; must not block
	Log     *zap.Logger
}

// Forwarder takes batches to the mesh. Apply must be called before Receive.
type Forwarder struct {
	options      Options
	control      *sink // carries no message: see ControlLink
	normal, high *priority
	intake       delivery.Intake
	listening    [2]*sink // see Listening
	guard        *guard
	presence     *presence
	health       *health
	pauses       *pauseCounter

	applying sync.Mutex
	routes   atomic.Pointer[delivery.Routes]
}

// A priority is a queue with its two sinks. Each sink has sessions of its own, since one that stalls would stall the others.
type priority struct {
	queue                 *delivery.Runner
	bestEffort, confirmed *sink
}

// New returns a forwarder that counts what the spool holds as queued.
func New(options Options) *Forwarder {
	f := &Forwarder{options: options, health: newHealth(options.Log, options.Changed), guard: &guard{replan: options.Replan, shown: map[*sink]string{}}}
	shared := &uplink{
		guard: f.guard, dialer: options.Dialer, health: f.health, patience: patienceFor(options.MaxMessage),
		subscribers: newSubscribers(options.LastRouter, options.ReplayDelay, options.SaveRouter),
		writing:     writerOptions{graph: options.Graph, keyScope: options.KeyScope, cache: options.Cache, memory: options.Budget},
	}
	f.pauses = &shared.subscribers.pauses
	newPriority := func(high bool, disk *spool.File) *priority {
		wake := nudge.New()
		p := &priority{
			bestEffort: shared.newSink(mesh.Class{High: high}, wake.Send),
			confirmed:  shared.newSink(mesh.Class{High: high, Reliable: true}, wake.Send),
		}
		p.queue = delivery.NewRunner(delivery.Options{
			Sinks: [...]delivery.Sink{delivery.BestEffort: p.bestEffort, delivery.Confirmed: p.confirmed},
			High:  high, Book: options.Book, Budget: options.Budget,
		}, disk, wake, f.checkDisk)
		for id, s := range map[delivery.LaneID]*sink{delivery.BestEffort: p.bestEffort, delivery.Confirmed: p.confirmed} {
			s.catchUp = func(ctx context.Context) {
				if p.queue.Holds(id) {
					p.queue.CatchUp(id, options.CatchUp(ctx))
				}
			}
		}
		return p
	}
	f.normal, f.high = newPriority(false, options.Spool.Normal), newPriority(true, options.Spool.High)
	f.intake = delivery.Intake{Normal: f.normal.queue, High: f.high.queue, Book: options.Book, Notes: options.Notes}
	f.presence = newPresence(shared, options.Graph, options.Cache, f.withdrawOutputs)
	f.presence.exchanges = append(f.presence.exchanges, options.Shared...)
	f.control = shared.newSink(mesh.Class{}, options.Changed)
	f.control.need()
	for i := range f.listening {
		f.listening[i] = shared.newSink(mesh.Class{High: i == 1, Listens: true}, options.Changed)
	}
	f.health.require(f.normal.bestEffort, f.normal.confirmed)
	f.normal.connect()
	if !f.high.queue.Empty() {
		f.high.connect()
	}
	return f
}

func (p *priority) connect() {
	p.bestEffort.need()
	p.confirmed.need()
}

func (f *Forwarder) priorityOf(r *route.Route) *priority {
	if r.High {
		return f.high
	}
	return f.normal
}

// Apply puts routes in force, in one step.
func (f *Forwarder) Apply(routes *delivery.Routes) {
	f.applying.Lock()
	defer f.applying.Unlock()
	for _, r := range routes.Routes() {
		if r.Origin.Direction != message.In {
			if len(r.Outputs) > 0 {
				f.presence.inlets.Store(true)
				f.presence.sink.need()
			}
			continue
		}
		if r.Fate == message.Forwarded || r.Fate == message.PolicyError {
			f.priorityOf(r).connect()
		}
		if r.Fate == message.Forwarded && (r.Cache != route.CacheNone || len(r.Outputs) > 0) {
			f.presence.sink.need()
		}
	}
	f.options.Cache.SetRoutes(routes.Table)
	f.intake.SetRoutes(routes)
	f.routes.Store(routes)
	f.presence.changed.Send()
}

// Routes returns the table in force, or nil before the first Apply.
func (f *Forwarder) Routes() *route.Table {
	if routes := f.routes.Load(); routes != nil {
		return routes.Table
	}
	return nil
}

// withdrawOutputs ends the ROS 2 publishers of outputs that the routes no longer have.
func (f *Forwarder) withdrawOutputs() {
	f.applying.Lock()
	defer f.applying.Unlock()
	table := f.Routes()
	if table == nil {
		return
	}
	var outputs []*ros2.Output
	for _, r := range table.Routes() {
		for _, output := range r.Outputs {
			if r.Fate == message.Forwarded && !r.Elsewhere && r.Origin.Direction == message.In {
				outputs = append(outputs, output.(*ros2.Output))
			}
		}
	}
	f.options.Graph.Keep(outputs)
}

// Run forwards until ctx ends. What is then neither confirmed nor spooled is never acknowledged.
func (f *Forwarder) Run(ctx context.Context) {
	// The links and the cache outlast the queues, which still confirm what is in flight.
	linked, unlink := context.WithCancel(context.WithoutCancel(ctx))
	var queues, others sync.WaitGroup
	for _, p := range []*priority{f.normal, f.high} {
		queues.Go(func() { p.queue.Run(ctx) })
		others.Go(func() { p.bestEffort.run(linked) })
		others.Go(func() { p.confirmed.run(linked) })
	}
	others.Go(func() { f.pauses.run(linked) })
	for _, s := range []*sink{f.control, f.listening[0], f.listening[1]} {
		others.Go(func() { s.run(linked) })
	}
	others.Go(func() { f.presence.run(linked) })
	others.Go(func() { f.options.Cache.Follow(ctx, f.options.Brokers, f.whenIdle) })
	others.Go(func() { f.options.Cache.Save(linked) })
	queues.Wait()
	unlink()
	others.Wait()
}
