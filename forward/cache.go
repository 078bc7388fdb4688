package forward

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/message"
)

// valueOverhead is about what a cached value costs beyond its bytes.
const valueOverhead = 320

// cache holds the last retained value of each topic under a cache row.
type cache struct {
	forwarder *Forwarder

	mutex  sync.RWMutex
	values map[cacheKey]*value
	byKey  *btree.BTreeG[indexed]
	roots  map[string]int // how many keys there are under each first level
	bytes  int64
	serial uint64
	fullAt time.Time
	loads  map[string]*load // under way, by bridge
	loaded map[Filter]Load

	renderer renderer
	scratch  mesh.Samples
}

type cacheKey struct {
	origin message.Origin
	topic  string
}

type value struct {
	origin message.Origin
	record []byte // replaced, never changed, so that a reply can use it without the lock
	keys   []string
	serial uint64
	pass   uint64 // the last pass of a load that brought it
}

// indexed is a value under one of its keys. Rewriting can give two values the same key.
type indexed struct {
	key    string
	serial uint64
	value  *value
}

func newCache(f *Forwarder) *cache {
	return &cache{
		forwarder: f, values: map[cacheKey]*value{}, roots: map[string]int{}, loads: map[string]*load{}, loaded: map[Filter]Load{},
		renderer: renderer{graph: f.graph, history: true},
		byKey:    btree.NewG(32, func(a, b indexed) bool { return a.key < b.key || a.key == b.key && a.serial < b.serial }),
	}
}

// Feed takes a batch from the subscriptions that keep the cache current.
func (f *Forwarder) Feed(batch *message.Batch) {
	c, origin := f.cache, originOf(batch.Origin.Bridge, policyPools)
	flagMeansReplay := f.routes.Load().Bridges[origin.Bridge].FlagMeansReplay
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := range batch.Messages {
		// Under MQTT 3.1.1 a live message never has the flag, so each is stored, and replays are left to the load.
		if m := &batch.Messages[i]; m.Retain != flagMeansReplay {
			c.loads[origin.Bridge].touch(m.Topic)
			c.store(origin, m, batch.Arrived)
		}
	}
}

func (c *cache) keep(origin message.Origin, m *message.Message, arrived time.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.store(origin, m, arrived)
}

// store replaces a topic's value. An empty message clears it, and so does one that
// cannot be kept, since the old value must not pass for the last.
func (c *cache) store(origin message.Origin, m *message.Message, arrived time.Time) *value {
	v := c.values[cacheKey{origin, string(m.Topic)}]
	stored := message.Message{Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, Expiry: m.Expiry, Retain: true}
	size := recordHeader + len(m.Topic) + len(m.Properties) + len(m.Payload)
	growth := cost(size, m.Topic)
	if v != nil {
		growth -= cost(len(v.record), m.Topic)
	}
	full := growth > 0 && c.bytes+growth > c.forwarder.CacheBytes
	if full {
		c.fullAt = arrived
	}
	if full || len(m.Payload) == 0 {
		c.remove(cacheKey{origin, string(m.Topic)}, v)
		return nil
	}
	if v == nil {
		c.serial++
		v = &value{origin: origin, serial: c.serial}
		c.values[cacheKey{origin, string(m.Topic)}] = v
	}
	v.record = appendRecord(make([]byte, 0, size), &stored, arrived.UnixNano())
	c.bytes += growth
	c.index(v, c.forwarder.routes.Load())
	return v
}

func cost[T string | []byte](record int, topic T) int64 {
	return int64(record + 2*len(topic) + valueOverhead)
}

func (c *cache) remove(at cacheKey, v *value) {
	if v != nil {
		c.setKeys(v, nil)
		c.bytes -= cost(len(v.record), at.topic)
		delete(c.values, at)
	}
}

// renderCached renders a cached record as it may be served now, which may be not at all.
func (r *renderer) renderCached(out *mesh.Samples, routes *Routes, origin message.Origin, record []byte) {
	out.Reset(record)
	var m message.Message
	arrived, size := readRecord(record, &m)
	route, fate, _ := routes.rejudge(origin, &m)
	// The bridge's expiry_interval is about waiting to be forwarded; a retained value lasts until it is cleared.
	if fate == message.Forwarded && route.retain >= retainCached && !route.outlived(&m, time.Since(time.Unix(0, arrived))) {
		_, _ = r.render(out, route, &m, arrived, uint32(size))
	}
}

// index files a value under the keys that the routes give it.
func (c *cache) index(v *value, routes *Routes) {
	c.renderer.renderCached(&c.scratch, routes, v.origin, v.record)
	if slices.EqualFunc(v.keys, c.scratch.List, func(key string, s mesh.Sample) bool { return key == string(c.scratch.Bytes(s.Key)) }) {
		return
	}
	keys := make([]string, len(c.scratch.List))
	for i, sample := range c.scratch.List {
		keys[i] = string(c.scratch.Bytes(sample.Key))
	}
	c.setKeys(v, keys)
}

func (c *cache) setKeys(v *value, keys []string) {
	for _, key := range v.keys {
		c.byKey.Delete(indexed{key: key, serial: v.serial})
		c.countRoot(key, -1)
	}
	for _, key := range keys {
		c.byKey.ReplaceOrInsert(indexed{key, v.serial, v})
		c.countRoot(key, +1)
	}
	v.keys = keys
}

func (c *cache) countRoot(key string, change int) {
	root, _, _ := strings.Cut(key, "/")
	before := c.roots[root]
	if c.roots[root] += change; c.roots[root] == 0 {
		delete(c.roots, root)
	}
	if before == 0 || before+change == 0 {
		c.forwarder.presence.stirred.Send()
	}
}

// review drops the values that have expired or that no cache row covers and, if asked, files the rest anew.
func (c *cache) review(routes *Routes, reindex bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var m message.Message
	for at, v := range c.values {
		arrived, _ := readRecord(v.record, &m)
		expired := m.Expiry > 0 && time.Since(time.Unix(0, arrived)) > time.Duration(m.Expiry)*time.Second
		if expired || reindex && !routes.scope(at.origin).caches(m.Topic) {
			c.remove(at, v)
		} else if reindex {
			c.index(v, routes)
		}
	}
}

// caches reports whether any cache row matches a topic. It need not win: the row that does may go.
func (s *Scope) caches(name []byte) bool {
	return s.Index.First(name, func(position int) bool {
		route := &s.Routes[position]
		return route.retain >= retainCached && route.fate == message.Forwarded
	}) >= 0
}
