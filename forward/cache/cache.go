// Package cache keeps the last value that was sent on each topic of a cache row, for queries and late subscribers.
//
// A value enters as it is sent, with the timestamp and sequence numbers that it was sent with. What the broker
// holds beyond that is only a candidate, which is taken up once no message of its topic can be on the way.
package cache

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/btree"
	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy/route"
)

const (
	// valueOverhead is about what a value costs beyond its bytes.
	valueOverhead = 360
	// fullFor is how long the cache counts as full after it has turned a value away.
	fullFor = 5 * time.Minute
)

// Options describes a Cache.
type Options struct {
	Folder   string // the state folder
	MaxBytes int64
	Graph    *ros2.Graph
	KeyScope string
	Changed  func() // State has a new answer; must not block
}

// Cache is safe for concurrent use.
type Cache struct {
	options      Options
	file         *durable.File
	routes       atomic.Pointer[route.Table]
	rootsChanged nudge.Chan
	wake         nudge.Chan // Follow has work

	// loans counts the times that records were taken for use without the lock. One that may be so used is never overwritten.
	loans atomic.Uint64

	mutex      sync.RWMutex
	values     map[topicID]*value
	byKey      *btree.BTreeG[indexed]
	roots      map[string]int // how many keys there are under each first level
	candidates map[topicID]*candidate
	bytes      int64 // of values and candidates
	serial     uint64
	fullAt     time.Time
	resting    bool // Follow has to be woken for a candidate
	history    *historian

	loading map[string]*load // by bridge
	loaded  map[Filter]Load
	known   map[Filter]bool // those that have been loaded before, in this process or an earlier one

	unsaved      map[topicName]struct{}
	knownUnsaved bool
}

type topicName struct {
	origin message.Origin
	topic  string
}

// A topicID is a hash of a topicName that is wide enough never to collide. It is much the cheaper key.
type topicID xxh3.Uint128

var idSeed = rand.Uint64()

func idOf(origin message.Origin, topic []byte) topicID {
	return topicID(xxh3.Hash128Seed(topic, xxh3.HashStringSeed(origin.Bridge, idSeed)+uint64(origin.Pool)))
}

func (n topicName) id() topicID { return idOf(n.origin, []byte(n.topic)) }

type value struct {
	name    topicName
	record  message.Record
	loans   uint64 // the cache's, when record was allocated
	stamp   int64  // its timestamp in the mesh, in Unix nanoseconds
	latest  int64  // that of the topic's last sample, cached or not
	digest  uint64
	stored  uint64 // the digest of the broker's retained value as last known, or zero for none
	unsure  bool   // the last process crashed, so a later value may have been sent
	heard   bool   // it came by the feed, and this node has not sent it
	unsaved bool
	labels  []label // replaced, never changed
	serial  uint64
}

// A label is one sample of a value.
type label struct {
	key      string
	sequence uint64
}

// indexed is a value under one of its keys. Rewriting can give two values the same key.
type indexed struct {
	key    string
	serial uint64
	value  *value
}

// Open returns a cache with the values that the last process left.
func Open(options Options) (*Cache, error) {
	c := &Cache{
		options: options, rootsChanged: nudge.New(), wake: nudge.New(), history: newHistorian(options),
		values: map[topicID]*value{}, roots: map[string]int{}, candidates: map[topicID]*candidate{},
		loading: map[string]*load{}, loaded: map[Filter]Load{}, known: map[Filter]bool{}, unsaved: map[topicName]struct{}{},
		byKey: btree.NewG(32, func(a, b indexed) bool { return a.key < b.key || a.key == b.key && a.serial < b.serial }),
	}
	if err := c.restore(); err != nil {
		return nil, err
	}
	return c, nil
}

// SetRoutes gives the cache the routes in force.
func (c *Cache) SetRoutes(routes *route.Table) {
	c.routes.Store(routes)
	c.wake.Send()
}

// State is how a cache stands.
type State struct {
	Full  bool
	Loads map[Filter]Load
}

// State returns a copy of how the cache stands.
func (c *Cache) State() State {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return State{Full: time.Since(c.fullAt) < fullFor, Loads: maps.Clone(c.loaded)}
}

// Topics returns those that have a value.
func (c *Cache) Topics() (all []report.Topic) {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	for _, v := range c.values {
		all = append(all, report.Topic{Bridge: v.name.origin.Bridge, Topic: v.name.topic})
	}
	return all
}

// Len is the number of values.
func (c *Cache) Len() int {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return len(c.values)
}

// Stamp returns the timestamp for a message that is about to be sent. That is its arrival, so a repeat has
// the same one. If the clock has gone back, a first sending still comes after the topic's last sample.
func (c *Cache) Stamp(origin message.Origin, topic []byte, arrived int64, replay bool) int64 {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	if v := c.values[idOf(origin, topic)]; v != nil && !replay {
		return max(arrived, v.latest+1)
	}
	return arrived
}

// Sent takes note of a message under a cache row, with the samples that it gave.
func (c *Cache) Sent(in render.Input, labels []render.Label) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	v := c.values[idOf(in.Route.Origin, in.Topic)]
	switch {
	case v != nil && in.Stamp < v.stamp: // a repeat
	case in.Route.Caches(in.Message):
		if kept := c.store(v, in.Route, in.Message, in.Arrived, in.Stamp); kept != nil {
			c.index(kept, labels)
		}
	case v != nil:
		v.latest = max(v.latest, in.Stamp)
	}
}

func digestOf(payload []byte) uint64 { return xxh3.Hash(payload) | 1 }

func cost(record int, topic string) int64 { return int64(record + 2*len(topic) + valueOverhead) }

// grow takes some bytes of the cache's room, and reports whether there were any.
func (c *Cache) grow(bytes int64) bool {
	if bytes > 0 && c.bytes+bytes > c.options.MaxBytes {
		c.fullAt = time.Now()
		return false
	}
	c.bytes += bytes
	return true
}

// store replaces a topic's value, which is nil if it has none, and returns the new one. A message that cannot
// be kept clears it too, since the old value must not pass for the last.
func (c *Cache) store(v *value, r *route.Route, m *message.Message, arrived, stamp int64) *value {
	if v == nil {
		v = c.add(topicName{r.Origin, string(m.Topic)})
	}
	if r.Clears(m) || !c.grow(int64(m.RecordSize()-len(v.record))) {
		c.remove(v)
		return nil
	}
	if size, loans := m.RecordSize(), c.loans.Load(); v.loans != loans || size > cap(v.record) || 2*size < cap(v.record) {
		v.record, v.loans = make([]byte, 0, size), loans
	}
	v.record, v.digest = m.AppendRecord(v.record[:0], arrived), digestOf(m.Payload)
	v.stamp, v.latest, v.unsure, v.heard = stamp, max(v.latest, stamp), false, false
	if m.Retain {
		v.stored = v.digest
	}
	c.changed(v)
	return v
}

// add makes a value with no record yet.
func (c *Cache) add(name topicName) *value {
	c.serial++
	v := &value{name: name, serial: c.serial}
	c.values[name.id()] = v
	c.bytes += cost(0, name.topic)
	return v
}

func (c *Cache) remove(v *value) {
	c.index(v, nil)
	c.bytes -= cost(len(v.record), v.name.topic)
	delete(c.values, v.name.id())
	if v.record != nil {
		c.changed(v)
	}
}

func (c *Cache) changed(v *value) {
	if !v.unsaved {
		v.unsaved, c.unsaved[v.name] = true, struct{}{}
	}
}

// index files a value under the keys of its samples.
func (c *Cache) index(v *value, labels []render.Label) {
	if slices.EqualFunc(v.labels, labels, func(old label, l render.Label) bool { return old.key == string(l.Key) && old.sequence == l.Sequence }) {
		return
	}
	old := v.labels
	v.labels = make([]label, len(labels))
	for i, l := range labels {
		if i < len(old) && old[i].key == string(l.Key) {
			v.labels[i] = label{old[i].key, l.Sequence}
		} else {
			v.labels[i] = label{string(l.Key), l.Sequence}
		}
	}
	if slices.EqualFunc(old, v.labels, func(a, b label) bool { return a.key == b.key }) {
		return
	}
	for _, l := range old {
		c.byKey.Delete(indexed{key: l.key, serial: v.serial})
		c.countRoot(l.key, -1)
	}
	for _, l := range v.labels {
		c.byKey.ReplaceOrInsert(indexed{l.key, v.serial, v})
		c.countRoot(l.key, +1)
	}
}

// reindex files a value under the keys that the routes give it now.
func (c *Cache) reindex(v *value, routes *route.Table) {
	c.history.render(routes, *v)
	c.index(v, c.history.renderer.Labels)
}

func (c *Cache) countRoot(key string, change int) {
	root, _, _ := strings.Cut(key, "/")
	before := c.roots[root]
	c.roots[root] += change
	if before+change == 0 {
		delete(c.roots, root)
	}
	if before == 0 || before+change == 0 {
		c.rootsChanged.Send()
	}
}

// review drops the values that have expired or that no cache row covers and, if asked, files the rest anew.
func (c *Cache) review(routes *route.Table, reindex bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var m message.Message
	for _, v := range c.values {
		name := v.name
		v.record.Read(&m)
		expired := m.Expiry > 0 && time.Since(time.Unix(0, v.record.Arrived())) > time.Duration(m.Expiry)*time.Second
		if expired || reindex && routes.Scope(name.origin).Caching(m.Topic) == nil {
			c.remove(v)
		} else if reindex {
			c.reindex(v, routes)
		}
	}
}

// A historian renders cached values again, with the timestamp and sequence numbers that they have.
type historian struct {
	renderer render.Renderer
	samples  mesh.Samples
	labels   []label // of the value being rendered
}

func newHistorian(options Options) *historian {
	h := &historian{}
	h.renderer = render.Renderer{Graph: options.Graph, KeyScope: options.KeyScope, Sequence: func(publisher *ros2.Publisher) uint64 {
		if at := slices.IndexFunc(h.labels, func(l label) bool { return l.key == publisher.Key() }); at >= 0 {
			return h.labels[at].sequence
		}
		return publisher.Sequence() // it takes none, which the live subscribers would miss
	}}
	return h
}

// render renders a value as it may be served now, which may be not at all.
func (h *historian) render(routes *route.Table, v value) {
	h.samples.Reset(v.record)
	h.labels, h.renderer.Labels = v.labels, h.renderer.Labels[:0]
	var m message.Message
	v.record.Read(&m)
	decision, arrived := routes.Scope(v.name.origin).Decide(&m), v.record.Arrived()
	// The bridge's expiry_interval is about waiting to be forwarded; a retained value lasts until it is cleared.
	if serves(decision) && !decision.Route.Outlived(&m, time.Since(time.Unix(0, arrived))) {
		_, _ = h.renderer.Render(&h.samples, render.Input{Message: &m, Route: decision.Route, Arrived: arrived, Stamp: v.stamp, PayloadEnd: uint32(len(v.record))})
	}
}

// serves reports whether this node gives out the cached value of a message.
func serves(d route.Decision) bool {
	return d.Fate == message.Forwarded && d.Route.Cache != route.CacheNone && !d.Route.Standby
}
