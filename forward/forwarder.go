// Package forward is the Zenoh side. It judges each message by the routes in
// force, and takes it to the mesh on one of four lanes: confirmed or best effort,
// at normal or high priority. A confirmed lane settles a message's receipt only
// once a router has confirmed it or it is synced to the spool.
package forward

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/report"
)

// Options describes a Forwarder.
type Options struct {
	Dialer     mesh.Dialer
	Spool      *spool.Spool
	Graph      *ros2.Graph
	CacheBytes int64
	// Replay passes on a broker's stored retained messages, once.
	Replay func(ctx context.Context, bridge string, filters []string, receive func(*message.Batch)) error

	// ReplayDelay is how long confirmed delivery waits for subscribers when the router is not LastRouter.
	ReplayDelay time.Duration
	LastRouter  string
	SaveRouter  func(id string)

	Changed func() // State has a new answer; must not block
	Log     *zap.Logger
}

// Forwarder takes batches to the mesh. Apply must be called before Receive and Feed.
type Forwarder struct {
	Options
	routes   atomic.Pointer[Routes]
	applying sync.Mutex
	graph    *ros2.Graph
	accounts *accounts
	lanes    [laneCount]*lane
	cache    *cache
	presence presence
	reloads  nudge.Chan
	health   health
}

// New returns a forwarder that counts what the spool holds as queued.
func New(options Options) *Forwarder {
	f := &Forwarder{Options: options, graph: options.Graph, accounts: newAccounts(), reloads: nudge.New()}
	f.health.router = options.LastRouter
	f.presence = presence{forwarder: f, stirred: nudge.New(), queries: make(chan mesh.Query, maxQueries)}
	f.cache = newCache(f)
	for id := range laneCount {
		f.lanes[id] = newLane(f, id)
	}
	f.lanes[bestEffort].needed.Store(true)
	f.lanes[confirmed].needed.Store(true)
	f.restore(f.lanes[confirmed], options.Spool.Normal)
	f.restore(f.lanes[highConfirmed], options.Spool.High)
	return f
}

func (f *Forwarder) restore(l *lane, queue *spool.Queue) {
	l.backlog, l.limiter.durable = newBacklog(queue), true
	for id, count := range queue.Counts {
		f.accounts.find(id).received.Add(uint64(count))
	}
	if err := queue.EachHeld(func(data []byte) error {
		p, err := decodeParcel(data, f.accounts)
		if err == nil {
			l.limiter.restore(p)
		}
		return err
	}); err != nil {
		f.noteDamage(err)
	}
	if l.backlog.ahead() || len(l.limiter.holding) > 0 {
		l.needed.Store(true)
	}
}

// Apply puts routes in force, in one step.
func (f *Forwarder) Apply(routes *Routes) {
	f.applying.Lock()
	defer f.applying.Unlock()
	routes.bind(f.accounts)
	for route := range routes.each {
		if route.fate != message.Forwarded {
			continue
		}
		f.lanes[route.lanes[0]].needed.Store(true)
		f.lanes[route.lanes[1]].needed.Store(true)
		if route.retain >= retainCached || len(route.Outputs) > 0 {
			f.lanes[presenceLane].needed.Store(true)
		}
	}
	f.routes.Store(routes)
	f.accounts.prune()
	for _, l := range f.lanes {
		l.woken.Send()
	}
	f.reloads.Send()
	f.presence.stirred.Send()
}

// withdrawOutputs ends the ROS 2 publishers of outputs that the routes no longer have.
func (f *Forwarder) withdrawOutputs() {
	f.applying.Lock()
	defer f.applying.Unlock()
	routes := f.routes.Load()
	if routes == nil {
		return
	}
	var outputs []*ros2.Output
	for route := range routes.each {
		if route.fate == message.Forwarded {
			outputs = append(outputs, route.Outputs...)
		}
	}
	f.graph.Keep(outputs)
}

// Run forwards until ctx ends. What is then neither confirmed nor spooled is never acknowledged.
func (f *Forwarder) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for _, l := range f.lanes {
		workers.Go(func() { l.run(ctx) })
	}
	workers.Go(func() { f.cache.run(ctx, f.reloads) })
	workers.Go(func() { f.presence.run(ctx) })
	workers.Wait()
}

// Accounts returns the counters of the rows that have had a message.
func (f *Forwarder) Accounts() []report.Account { return f.accounts.report() }

// Drops returns the last drops, newest first.
func (f *Forwarder) Drops() []report.Drop { return f.accounts.recent() }

// Cached is the number of retained values.
func (f *Forwarder) Cached() int {
	f.cache.mutex.RLock()
	defer f.cache.mutex.RUnlock()
	return len(f.cache.values)
}
