package cache

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// maxRoots is the number of first levels past which the cache serves every key with one queryable.
const maxRoots = 64

// Changed receives once after any number of changes to Expressions.
func (c *Cache) Changed() <-chan struct{} { return c.rootsChanged }

// Expressions returns the key expressions on which the cache has to answer. An
// advanced subscriber asks for history below @adv, which no wildcard matches.
func (c *Cache) Expressions() (all []string) {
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

// A hit is a copy of a value, under a key that a query may cover.
type hit struct {
	key string
	value
}

// find returns the newest value of each key that starts like an expression.
func (c *Cache) find(expression string) (hits []hit) {
	prefix, exact := expression, true
	if wildcard := strings.IndexAny(expression, "*$"); wildcard >= 0 {
		prefix, exact = strings.TrimSuffix(expression[:wildcard], "/"), false // a/** covers a
	}
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	c.loans.Add(1)
	c.byKey.AscendGreaterOrEqual(indexed{key: prefix}, func(entry indexed) bool {
		if !strings.HasPrefix(entry.key, prefix) || exact && entry.key != prefix {
			return false
		}
		found := hit{entry.key, *entry.value}
		if last := len(hits) - 1; last < 0 || hits[last].key != found.key {
			hits = append(hits, found)
		} else if found.stamp >= hits[last].stamp {
			hits[last] = found
		}
		return true
	})
	return hits
}

// Answer replies to a query that came on one of Expressions, judging each value by the routes now in force.
// A wide query comes on several, and each answers for its own keys.
func (c *Cache) Answer(served string, query mesh.Query) {
	defer query.Close()
	if len(query.Payload()) > 0 { // it is a command, and a value would pass for its answer
		return
	}
	expression, _, _ := strings.Cut(query.Expression(), "/@adv/")
	served, _, _ = strings.Cut(served, "/@adv/")
	routes, history := c.routes.Load(), newHistorian(c.options)
	samples := &history.samples
	for _, found := range c.find(expression) {
		if !query.Matches(served, found.key) || !query.Matches(expression, found.key) {
			continue
		}
		history.render(routes, found.value)
		for i, sample := range samples.List {
			if string(samples.Bytes(sample.Key)) == found.key && query.Reply(samples, i) != nil {
				return
			}
		}
	}
}
