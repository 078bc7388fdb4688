package traffic

import (
	"hash/maphash"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/sluice-bridge/sluice/internal/message"
)

// What one shard may spend in one round. Every message is counted; these bound the copying of values.
const (
	roundCopies  = 20_000
	roundBytes   = 4 << 20
	roundNames   = 16 << 20
	roundSamples = 200
	// topicsWhenFull is how many topics a round takes once the list is full, so that a flood of new ones costs little.
	topicsWhenFull = 10_000
)

// A tap counts messages by topic on the message path. A caller takes the first free shard for one
// batch, so that counting needs no atomics, nobody waits, and few shards hold the same topics.
type tap struct {
	seed     maphash.Seed
	shards   []shard
	watched  atomic.Pointer[map[topicKey]bool]
	missed   atomic.Uint64 // messages that found no room
	listFull atomic.Bool
	spare    *buffer
}

// topicKey stands for a topic of one source. With 64 seeded bits, two of MaxTopics collide about once in a billion runs.
type topicKey uint64

// A source is where topics are seen: on a bridge's own connections, or by a scan of its broker.
type source struct {
	bridge  string
	scanned bool
}

type shard struct {
	sync.Mutex
	buffer *buffer
	_      [48]byte // keeps each shard on a cache line of its own
}

// A buffer is what a shard has seen in one round, that is, since it was last collected.
type buffer struct {
	places   map[topicKey]int32 // in tallies
	tallies  []tally
	captures []capture // beside tallies, and apart so that a flood touches little memory
	arena    []byte
	samples  []watchedSample

	copies, copied, named int
}

// A tally counts one topic's messages in a buffer.
type tally struct {
	key      topicKey
	bytes    uint64
	last     int64 // Unix nanoseconds
	count    uint32
	retained retention
	watched  bool
	outdated bool // a message came after the captured one
}

// retention is what a round's last retained message said of the broker's stored value.
type retention uint8

const (
	retentionUnknown retention = iota
	retentionSet
	retentionCleared
)

// A span is a piece of a buffer's arena.
type span struct{ start, length uint32 }

// A capture is the copy of a topic's latest message.
type capture struct {
	source      source
	name, value span
	size        uint32
	qos         byte
	retain      bool
	fate        message.Fate
}

type watchedSample struct {
	capture
	key topicKey
	at  int64
}

func newTap() *tap {
	t := &tap{seed: maphash.MakeSeed(), shards: make([]shard, 4*runtime.GOMAXPROCS(0)+8), spare: &buffer{}}
	t.watched.Store(&map[topicKey]bool{})
	for i := range t.shards {
		t.shards[i].buffer = &buffer{}
	}
	return t
}

func (t *tap) salt(from source) topicKey { return topicKey(maphash.Comparable(t.seed, from)) }

func (t *tap) key(from source, name string) topicKey {
	return t.salt(from) ^ topicKey(maphash.String(t.seed, name))
}

func (t *tap) takeShard() *shard {
	for i := range t.shards {
		if t.shards[i].TryLock() {
			return &t.shards[i]
		}
	}
	return nil
}

func (t *tap) observe(from source, batch *message.Batch) {
	free := t.takeShard()
	if free == nil {
		t.missed.Add(uint64(len(batch.Messages)))
		return
	}
	defer free.Unlock()

	b, salt, now := free.buffer, t.salt(from), batch.Arrived.UnixNano()
	room, missed := MaxTopics, uint64(0)
	if t.listFull.Load() {
		room = topicsWhenFull
	}
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if m.Fate == message.Surplus {
			continue
		}
		key := salt ^ topicKey(maphash.Bytes(t.seed, m.Topic))
		at, known := b.places[key]
		if !known {
			watched := (*t.watched.Load())[key]
			if !watched && (len(b.tallies) >= room || b.named+len(m.Topic) > roundNames) {
				missed++
				continue
			}
			at = b.add(key, from, m.Topic, watched)
		}
		tally := &b.tallies[at]
		tally.count, tally.bytes, tally.last = tally.count+1, tally.bytes+uint64(m.Size), now
		if m.Retain {
			tally.retained = retentionSet
			if m.Size == 0 {
				tally.retained = retentionCleared
			}
		}
		tally.outdated = tally.count > 1 && !tally.watched && b.overBudget()
		if !tally.outdated {
			b.capture(at, m)
		}
	}
	t.missed.Add(missed)
}

func (b *buffer) overBudget() bool { return b.copies >= roundCopies || b.copied >= roundBytes }

func (b *buffer) add(key topicKey, from source, name []byte, watched bool) int32 {
	b.named += len(name)
	b.tallies = append(b.tallies, tally{key: key, watched: watched})
	b.captures = append(b.captures, capture{source: from, name: b.keep(name)})
	if b.places == nil {
		b.places = map[topicKey]int32{}
	}
	b.places[key] = int32(len(b.tallies) - 1)
	return b.places[key]
}

func (b *buffer) capture(at int32, m *message.Message) {
	c, tally := &b.captures[at], &b.tallies[at]
	sample := tally.watched && len(b.samples) < roundSamples && len(b.arena) < 2*roundBytes
	limit := MaxValue
	switch {
	case sample:
		limit = MaxWatchedValue
	case b.copied >= roundBytes:
		limit = minValue
	}
	value := m.Payload[:min(len(m.Payload), limit)]
	b.copies, b.copied = b.copies+1, b.copied+len(value)
	c.size, c.qos, c.retain, c.fate = m.Size, m.QoS, m.Retain, m.Fate
	if sample {
		b.samples = append(b.samples, watchedSample{*c, tally.key, tally.last})
		b.samples[len(b.samples)-1].value = b.keep(value)
		value = value[:min(len(value), MaxValue)]
	}
	if len(value) > int(c.value.length) && tally.count > 1 && len(b.arena) >= 2*roundBytes {
		value = value[:c.value.length]
	}
	if len(value) > int(c.value.length) {
		c.value = b.keep(value)
	} else {
		c.value.length = uint32(copy(b.bytes(c.value), value))
	}
}

func (b *buffer) keep(data []byte) span {
	b.arena = append(b.arena, data...)
	return span{uint32(len(b.arena) - len(data)), uint32(len(data))}
}

func (b *buffer) bytes(s span) []byte { return b.arena[s.start : s.start+s.length] }

// collect hands each shard's buffer to take, and starts the next. One goroutine calls it.
func (t *tap) collect(take func(*buffer)) {
	idle := true
	for i := range t.shards {
		shard := &t.shards[i]
		shard.Lock()
		b := shard.buffer
		if len(b.tallies) == 0 {
			*b = buffer{} // an idle shard gives its memory back
			shard.Unlock()
			continue
		}
		shard.buffer = t.spare
		shard.Unlock()
		take(b)
		if cap(b.tallies) > 4*max(len(b.tallies), topicsWhenFull) {
			*b = buffer{} // a burst's memory is given back
		}
		clear(b.places)
		*b = buffer{places: b.places, tallies: b.tallies[:0], captures: b.captures[:0], arena: b.arena[:0], samples: b.samples[:0]}
		t.spare, idle = b, false
	}
	if idle {
		*t.spare = buffer{}
	}
}
