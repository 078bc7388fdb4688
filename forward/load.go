package forward

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
)

const (
	maxPasses      = 5
	maxTouched     = 1_000_000
	loadRetry      = 30 * time.Second
	reviewEvery    = 10 * time.Second
	warnedCutShort = "the load of retained values may have been cut short, since no two tries agreed: raise the broker's max_queued_messages"
)

// Filter is a row's pattern on a bridge.
type Filter struct{ Bridge, Pattern string }

// Load is how the last load of a filter's retained values ended.
type Load struct {
	Feed    uint64 // the Route.Feed that it was made under
	Warning string

	at time.Time
}

// load is the reading of one broker's stored values. A broker may cut its replay
// short and not say so, so a load is complete only when two passes in a row agree.
type load struct {
	origin         message.Origin
	pass, previous uint64
	fresh          int
	// touched holds the topics that changed live meanwhile, for which a replay may be stale.
	touched map[string]struct{}
}

func (l *load) touch(name []byte) {
	if l != nil && len(l.touched) < maxTouched {
		l.touched[string(name)] = struct{}{}
	}
}

// run loads each cache row after every gap in its feed, and keeps the cache true to the routes.
func (c *cache) run(ctx context.Context, stirred <-chan struct{}) {
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	var indexed *Routes
	for {
		select {
		case <-stirred:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		routes := c.forwarder.routes.Load()
		if routes == nil {
			continue
		}
		c.review(routes, indexed == nil || indexed.Table != routes.Table || !maps.Equal(indexed.failing, routes.failing))
		indexed = routes
		for bridge, feeds := range c.due(routes) {
			warning := c.load(ctx, bridge, slices.Collect(maps.Keys(feeds)))
			c.mutex.Lock()
			for pattern, feed := range feeds {
				c.loaded[Filter{bridge, pattern}] = Load{feed, warning, time.Now()}
			}
			c.mutex.Unlock()
			c.forwarder.Changed()
		}
	}
}

// due returns the feed of each pattern that has to be loaded, by bridge, and forgets the loads of rows that are gone.
func (c *cache) due(routes *Routes) map[string]map[string]uint64 {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	due, loaded := map[string]map[string]uint64{}, map[Filter]Load{}
	for route := range routes.each {
		if route.Feed == 0 {
			continue
		}
		filter := Filter{route.origin.Bridge, route.Pattern}
		last, known := c.loaded[filter]
		if known {
			loaded[filter] = last
		}
		if last.Feed != route.Feed || last.Warning != "" && time.Since(last.at) > loadRetry {
			if due[filter.Bridge] == nil {
				due[filter.Bridge] = map[string]uint64{}
			}
			due[filter.Bridge][filter.Pattern] = route.Feed
		}
	}
	c.loaded = loaded
	return due
}

// load returns a warning unless it was complete.
func (c *cache) load(ctx context.Context, bridge string, patterns []string) string {
	l := &load{origin: originOf(bridge, policyPools), touched: map[string]struct{}{}}
	c.mutex.Lock()
	c.loads[bridge] = l
	c.mutex.Unlock()
	defer func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(c.loads, bridge)
	}()
	covered := topic.NewIndex(patterns)
	for pass := range maxPasses {
		c.mutex.Lock()
		c.serial++
		l.pass, l.previous, l.fresh = c.serial, l.pass, 0
		c.mutex.Unlock()
		if err := c.forwarder.Replay(ctx, bridge, patterns, func(batch *message.Batch) { c.take(l, batch) }); err != nil {
			return "the load of retained values was cut short: " + err.Error()
		}
		if pass > 0 && c.conclude(l, covered) {
			return ""
		}
	}
	return warnedCutShort
}

func (c *cache) take(l *load, batch *message.Batch) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if _, touched := l.touched[string(m.Topic)]; touched || !m.Retain {
			continue
		}
		v := c.store(l.origin, m, batch.Arrived)
		if v == nil || v.pass == l.pass {
			continue
		}
		if v.pass != l.previous {
			l.fresh++
		}
		v.pass = l.pass
	}
}

// conclude reports whether the last two passes agree and, if so, drops the values that the broker no longer has.
func (c *cache) conclude(l *load, covered *topic.Index) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var absent []cacheKey
	for at, v := range c.values {
		if _, touched := l.touched[at.topic]; touched || v.pass == l.pass || at.origin != l.origin || covered.Best([]byte(at.topic)) == topic.None {
			continue
		}
		if v.pass == l.previous {
			return false
		}
		absent = append(absent, at)
	}
	if l.fresh > 0 || len(l.touched) == maxTouched {
		return false
	}
	for _, at := range absent {
		c.remove(at, c.values[at])
	}
	return true
}
