package forward

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	queryWorkers = 4
	// So many queries may wait. Further ones get no reply.
	maxQueries      = 16384
	maxOwnerQueries = 256
	// maxListeners is how many transient-local subscribers are known. Further ones get only the history that they ask for as they start.
	maxListeners = 100_000
	// presenceRest gathers changes, since each round compares every token.
	presenceRest = 20 * time.Millisecond
)

// presence is what the forwarder declares in the mesh: ROS 2's tokens, and the queryables of the cache and of what nodes exchange about ROS names.
type presence struct {
	sink      *sink // carries no message: its link holds the tokens and answers queries
	graph     *ros2.Graph
	cache     *cache.Cache
	exchanges []*owners.Exchange // the graph's, and then those for outbound rows
	inlets    atomic.Bool        // some outbound row has had ROS entries
	prune     func()             // ends the publishers that no route has
	changed   nudge.Chan
	// Other nodes' queries for owners have a queue of their own, since the cache's may hold thousands.
	cacheQueries, ownerQueries queryQueue
}

func newPresence(shared *uplink, graph *ros2.Graph, cache *cache.Cache, prune func()) *presence {
	p := &presence{graph: graph, cache: cache, exchanges: []*owners.Exchange{graph.Owners()}, prune: prune, changed: nudge.New()}
	p.cacheQueries, p.ownerQueries = make(queryQueue, maxQueries), make(queryQueue, maxOwnerQueries)
	p.sink = shared.newSink(mesh.Class{}, p.changed.Send)
	return p
}

// link returns the link in service, or nil.
func (p *presence) link() mesh.Link {
	if w := p.sink.current.Load(); w != nil {
		return w.link
	}
	return nil
}

func (p *presence) run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	graphChanged := nudge.New()
	workers.Go(func() { p.sink.run(ctx) })
	workers.Go(func() { p.announceGraph(ctx, graphChanged) })
	var exchangeKeys []string
	for i, exchange := range p.exchanges {
		exchangeKeys = append(exchangeKeys, exchange.Key())
		workers.Go(func() {
			exchange.Run(ctx, func() mesh.Link {
				if i > 0 && !p.inlets.Load() { // a node with no use for them asks nobody
					return nil
				}
				return p.link()
			})
		})
	}
	workers.Go(func() { p.ownerQueries.run(ctx) })
	for range queryWorkers {
		workers.Go(func() { p.cacheQueries.run(ctx) })
	}
	subscribers := new(listeners)
	var tokens, queryables declarations
	for nudge.Sleep(ctx, presenceRest) {
		select {
		case <-p.changed:
		case <-p.graph.Changed():
		case <-p.cache.Changed():
		case <-ctx.Done():
			return
		}
		p.prune()
		graphChanged.Send()
		link := p.link()
		if link != nil && link != tokens.link {
			subscribers = watchListeners(link, p.graph.Listeners(), p.changed.Send)
		}
		// Queryables first: a subscriber asks for history as soon as it sees a token.
		wanted := p.graph.CacheTokens(subscribers.list())
		queryables.match(ctx, link, append(p.cache.Expressions(), exchangeKeys...), p.serve)
		tokens.match(ctx, link, wanted, mesh.Link.Announce)
	}
}

// announceGraph has a goroutine of its own, since thousands of tokens take seconds, and no history must wait for them.
func (p *presence) announceGraph(ctx context.Context, changed nudge.Chan) {
	var tokens declarations
	for nudge.Sleep(ctx, presenceRest) {
		select {
		case <-changed:
			tokens.match(ctx, p.link(), p.graph.Tokens(), mesh.Link.Announce)
		case <-ctx.Done():
		}
	}
}

func (p *presence) serve(link mesh.Link, key string) (func(), error) {
	for _, exchange := range p.exchanges {
		if key == exchange.Key() {
			return link.Serve(key, p.ownerQueries.enqueuer(exchange.Answer))
		}
	}
	return link.Serve(key, p.cacheQueries.enqueuer(func(query mesh.Query) { p.cache.Answer(key, query) }))
}

// A queryQueue holds the answering of queries.
type queryQueue chan func()

// enqueuer returns a queryable's callback.
func (q queryQueue) enqueuer(answer func(mesh.Query)) func(mesh.Query) {
	return func(query mesh.Query) {
		select {
		case q <- func() { answer(query) }:
		default:
			query.Close()
		}
	}
}

func (q queryQueue) run(ctx context.Context) {
	for {
		select {
		case answer := <-q:
			answer()
		case <-ctx.Done():
			return
		}
	}
}

// listeners is the tokens of the transient-local subscribers that one link sees.
type listeners struct {
	mutex  sync.Mutex
	tokens map[string]bool
}

func watchListeners(link mesh.Link, expression string, changed func()) *listeners {
	l := &listeners{tokens: map[string]bool{}}
	// It fails only on a link that is about to be replaced.
	_ = link.Watch(expression, func(token string, held bool) {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		if !held {
			delete(l.tokens, token)
		} else if len(l.tokens) < maxListeners {
			l.tokens[token] = true
		}
		changed()
	})
	return l
}

func (l *listeners) list() []string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.Collect(maps.Keys(l.tokens))
}
