package cache

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/route"
)

const (
	maxPasses  = 5
	maxTouched = 1_000_000
	loadRetry  = 30 * time.Second
	// When more than mostCleared values are gone at once, the broker has lost or withheld its store.
	// They leave the cache, but subscribers are not told that devices cleared them.
	mostCleared = 100

	warnedCutShort = "the load of retained values may have been cut short, since no two tries agreed: raise the broker's limit on queued messages"
	warnedNoReplay = "the broker replayed no retained value under the wildcard: it has none yet or, like RabbitMQ, it replays only to exact topics, " +
		"and then the cache has only what has come live"
	warnedKept = "some cached values were not in the broker's replay, and are kept because nothing shows that the replay was whole: they may have been cleared"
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
// Even then it removes nothing unless the last is known to have come to its end.
type load struct {
	origin message.Origin
	known  *topic.Index // the filters that were loaded before, under which a difference is a change to publish
	pass   int
	ended  bool           // the last pass is known to have come to its end
	seen   map[string]int // the last pass that brought each topic
	fresh  int            // topics of this pass that the one before did not bring
	// touched holds the topics that changed live meanwhile, for which a replay may be stale.
	touched map[string]struct{}
}

func (l *load) touch(name []byte) {
	if l != nil && len(l.touched) < maxTouched {
		l.touched[string(name)] = struct{}{}
	}
}

func (l *load) isTouched(name string) bool {
	_, touched := l.touched[name]
	return touched
}

// due returns the feed of each pattern that has to be loaded, by bridge, and forgets the loads of rows that are gone.
func (c *Cache) due(routes *route.Table) map[string]map[string]uint64 {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	due, current := map[string]map[string]uint64{}, map[Filter]bool{}
	for _, r := range routes.Routes() {
		if r.Cache == route.CacheNone {
			continue
		}
		filter := Filter{r.Origin.Bridge, r.Pattern}
		current[filter] = true
		last := c.loaded[filter]
		if r.Feed != 0 && (last.Feed != r.Feed || last.Warning != "" && time.Since(last.at) > loadRetry) {
			if due[filter.Bridge] == nil {
				due[filter.Bridge] = map[string]uint64{}
			}
			due[filter.Bridge][filter.Pattern] = r.Feed
		}
	}
	known := len(c.known)
	maps.DeleteFunc(c.loaded, func(filter Filter, _ Load) bool { return !current[filter] })
	maps.DeleteFunc(c.known, func(filter Filter, _ bool) bool { return !current[filter] })
	c.knownUnsaved = c.knownUnsaved || len(c.known) < known
	return due
}

// load makes candidates of the stored values that differ from the cache, and returns how that ended for each filter.
func (c *Cache) load(ctx context.Context, bridge string, broker Broker, feeds map[string]uint64) map[Filter]Load {
	l := &load{origin: message.Origin{Bridge: bridge, Pool: route.RowsPool}, seen: map[string]int{}, touched: map[string]struct{}{}}
	var known []string
	c.mutex.Lock()
	for filter := range c.known {
		if filter.Bridge == bridge {
			known = append(known, filter.Pattern)
		}
	}
	l.known, c.loading[bridge] = topic.NewIndex(known), l
	c.mutex.Unlock()

	warning := c.read(ctx, l, broker, slices.Collect(maps.Keys(feeds)))
	// Without an end, only a value that no exact pattern brought shows that wildcards are replayed at all.
	blind := !l.ended && !slices.ContainsFunc(slices.Collect(maps.Keys(l.seen)), func(name string) bool { return feeds[name] == 0 })

	c.mutex.Lock()
	delete(c.loading, bridge)
	c.mutex.Unlock()
	loads := map[Filter]Load{}
	for pattern, feed := range feeds {
		ending := Load{feed, warning, time.Now()}
		if blind && topic.Wildcards(pattern) > 0 && (warning == "" || warning == warnedKept) {
			ending.Warning = warnedNoReplay
		}
		loads[Filter{bridge, pattern}] = ending
	}
	return loads
}

func (c *Cache) finishLoads(loads map[Filter]Load) {
	c.mutex.Lock()
	for filter, load := range loads {
		c.loaded[filter] = load
		if load.Warning == "" && !c.known[filter] {
			c.known[filter], c.knownUnsaved = true, true
		}
	}
	c.mutex.Unlock()
	c.options.Changed()
	c.wake.Send() // a feed may have had a gap meanwhile
}

// read returns a warning unless the load was complete.
func (c *Cache) read(ctx context.Context, l *load, broker Broker, patterns []string) (warning string) {
	whole := false // the pass before has not failed
	for pass := 1; pass <= maxPasses; pass++ {
		l.pass, l.fresh = pass, 0
		var err error
		l.ended, err = broker.Replay(ctx, patterns, func(batch *message.Batch) { c.take(l, batch) })
		switch {
		case err != nil:
			warning, l.ended = "the load of retained values was cut short: "+err.Error(), false
		case whole && c.agrees(l):
			return c.clearAbsent(l, topic.NewIndex(patterns))
		default:
			warning = warnedCutShort
		}
		whole = err == nil
	}
	return warning
}

func (c *Cache) take(l *load, batch *message.Batch) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := range batch.Messages {
		m := &batch.Messages[i]
		name := topicName{l.origin, string(m.Topic)}
		if !m.Retain || l.isTouched(name.topic) || l.seen[name.topic] == l.pass {
			continue
		}
		if l.seen[name.topic] != l.pass-1 {
			l.fresh++
		}
		l.seen[name.topic] = l.pass
		// A value that is not retained is newer than a stored one that has not changed.
		v, digest := c.values[name.id()], digestOf(m.Payload)
		switch {
		case v == nil, v.stored != digest && v.digest != digest, v.unsure && v.digest == digest:
			c.propose(l.origin, m, batch.Arrived, l.known.Best(m.Topic) != topic.None)
		case v.stored != digest:
			v.stored = digest
			c.changed(v)
		}
	}
}

// agrees reports whether the last two passes brought the same topics.
func (c *Cache) agrees(l *load) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if l.fresh > 0 || len(l.touched) == maxTouched {
		return false
	}
	for name, pass := range l.seen {
		if pass == l.pass-1 && !l.isTouched(name) {
			return false
		}
	}
	return true
}

// clearAbsent clears the values that the broker no longer has, or returns a warning if the load does not prove that.
func (c *Cache) clearAbsent(l *load, covered *topic.Index) (warning string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	scope := c.routes.Load().Scope(l.origin)
	var absent []*value
	for _, v := range c.values {
		name := v.name
		if name.origin != l.origin || l.seen[name.topic] == l.pass || l.isTouched(name.topic) || covered.Best(v.record.Topic()) == topic.None {
			continue
		}
		// A value of a "last" row that was never retained is no business of the broker's.
		if r := scope.Caching(v.record.Topic()); v.stored == v.digest || r != nil && r.Cache == route.CacheRetained {
			absent = append(absent, v)
		}
	}
	if !l.ended && len(absent) > 0 {
		return warnedKept
	}
	for _, v := range absent {
		publish := v.stored == v.digest && len(absent) <= mostCleared && l.known.Best(v.record.Topic()) != topic.None
		c.propose(l.origin, &message.Message{Topic: v.record.Topic(), Retain: true}, time.Now(), publish)
	}
	return ""
}
