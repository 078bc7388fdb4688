package forward

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	queryWorkers = 4
	// maxQueries is how many queries may wait. Further ones get no reply.
	maxQueries = 16384
	// presenceRest gathers changes, since each round compares every token.
	presenceRest = 20 * time.Millisecond
)

// presence is what the forwarder declares in the mesh: ROS 2's tokens and the cache's queryables.
type presence struct {
	sink    *sink // carries no message: its link holds the tokens and answers queries
	graph   *ros2.Graph
	cache   *cache.Cache
	prune   func() // ends the publishers that no route has
	changed nudge.Chan
	queries chan mesh.Query
}

func newPresence(shared *uplink, graph *ros2.Graph, cache *cache.Cache, prune func()) *presence {
	p := &presence{graph: graph, cache: cache, prune: prune, changed: nudge.New(), queries: make(chan mesh.Query, maxQueries)}
	p.sink = shared.newSink(mesh.Class{}, p.changed.Send)
	return p
}

// declarations is what one link holds, by key.
type declarations struct {
	order    []string
	withdraw map[string]func()
}

// match declares and withdraws, in order and in reverse, until just the wanted keys are held.
func (d *declarations) match(wanted []string, declare func(key string) (func(), error)) {
	keep := make(map[string]func(), len(wanted))
	for _, key := range wanted {
		keep[key] = d.withdraw[key]
	}
	for i := len(d.order) - 1; i >= 0; i-- {
		if _, kept := keep[d.order[i]]; !kept && d.withdraw[d.order[i]] != nil {
			d.withdraw[d.order[i]]()
		}
	}
	for _, key := range wanted {
		if keep[key] == nil {
			keep[key], _ = declare(key) // it fails only on a link that is about to be replaced
		}
	}
	d.order, d.withdraw = wanted, keep
}

func (p *presence) run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { p.sink.run(ctx) })
	for range queryWorkers {
		workers.Go(func() { p.answer(ctx) })
	}
	var current *writer
	var tokens, queryables declarations
	for {
		select {
		case <-p.changed:
		case <-p.graph.Changed():
		case <-p.cache.Changed():
		case <-ctx.Done():
			return
		}
		p.prune()
		if now := p.sink.current.Load(); now != current {
			// Those on the embedded router would outlive their link.
			tokens.match(nil, nil)
			queryables.match(nil, nil)
			current = now
		}
		if current != nil {
			// Queryables first: a subscriber asks for history as soon as it sees a token.
			wanted := p.graph.Tokens()
			queryables.match(p.cache.Expressions(), func(key string) (func(), error) { return current.link.Serve(key, p.enqueue) })
			tokens.match(wanted, current.link.Announce)
		}
		time.Sleep(presenceRest)
	}
}

func (p *presence) enqueue(query mesh.Query) {
	select {
	case p.queries <- query:
	default:
		query.Close()
	}
}

func (p *presence) answer(ctx context.Context) {
	for {
		select {
		case query := <-p.queries:
			p.cache.Answer(query)
		case <-ctx.Done():
			return
		}
	}
}
