package forward

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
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
	forwarder *Forwarder
	stirred   nudge.Chan
	link      atomic.Pointer[mesh.Link]
	queries   chan mesh.Query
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
	f := p.forwarder
	var workers sync.WaitGroup
	defer workers.Wait()
	for range queryWorkers {
		workers.Go(func() { p.answer(ctx) })
	}
	var link *mesh.Link
	var tokens, queryables declarations
	for {
		select {
		case <-p.stirred:
		case <-f.graph.Changed():
		case <-ctx.Done():
			return
		}
		f.withdrawOutputs()
		if now := p.link.Load(); now != link {
			// Those on the embedded router would outlive their link.
			tokens.match(nil, nil)
			queryables.match(nil, nil)
			link = now
		}
		if link != nil {
			// Queryables first: a subscriber asks for history as soon as it sees a token.
			wanted := f.graph.Tokens()
			queryables.match(f.cache.expressions(), func(key string) (func(), error) { return (*link).Serve(key, p.enqueue) })
			tokens.match(wanted, (*link).Announce)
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
			p.forwarder.cache.answer(query)
		case <-ctx.Done():
			return
		}
	}
}
