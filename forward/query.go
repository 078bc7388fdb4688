package forward

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/message"
)

// maxRoots is the number of first levels past which the cache serves every key with one queryable.
const maxRoots = 64

// expressions returns the key expressions on which the cache has to answer. An
// advanced subscriber asks for history below @adv, which no wildcard matches.
func (c *cache) expressions() (all []string) {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	prefixes := []string{""}
	if len(c.roots) <= maxRoots {
		prefixes = slices.Sorted(maps.Keys(c.roots))
	}
	for _, prefix := range prefixes {
		keys := strings.TrimPrefix(prefix+"/**", "/")
		all = append(all, keys, keys+"/@adv/pub/*/uhlc/_")
	}
	return all
}

// A hit is a cached record under a key that a query may cover.
type hit struct {
	key     string
	origin  message.Origin
	record  []byte
	arrived int64
}

// find returns the newest record of each key that starts like an expression.
func (c *cache) find(expression string) (hits []hit) {
	prefix, exact := expression, true
	if wildcard := strings.IndexAny(expression, "*$"); wildcard >= 0 {
		prefix, exact = strings.TrimSuffix(expression[:wildcard], "/"), false // a/** covers a
	}
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	var m message.Message
	c.byKey.AscendGreaterOrEqual(indexed{key: prefix}, func(entry indexed) bool {
		if !strings.HasPrefix(entry.key, prefix) || exact && entry.key != prefix {
			return false
		}
		found := hit{key: entry.key, origin: entry.value.origin, record: entry.value.record}
		found.arrived, _ = readRecord(found.record, &m)
		if last := len(hits) - 1; last < 0 || hits[last].key != found.key {
			hits = append(hits, found)
		} else if found.arrived >= hits[last].arrived {
			hits[last] = found
		}
		return true
	})
	return hits
}

// answer replies to a query, judging each value by the routes now in force.
func (c *cache) answer(query mesh.Query) {
	defer query.Close()
	expression, _, _ := strings.Cut(query.Expression(), "/@adv/")
	routes := c.forwarder.routes.Load()
	r := renderer{graph: c.forwarder.graph, history: true}
	var samples mesh.Samples
	for _, found := range c.find(expression) {
		if !query.Matches(expression, found.key) {
			continue
		}
		r.renderCached(&samples, routes, found.origin, found.record)
		for i, sample := range samples.List {
			if string(samples.Bytes(sample.Key)) == found.key && query.Reply(&samples, i) != nil {
				return
			}
		}
	}
}
