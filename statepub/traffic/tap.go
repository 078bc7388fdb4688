package traffic

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
)

// What one shard may spend in one round. Every message is counted; these bound the copying of values.
const (
	// Up to roundCopies and roundBytes, every message is copied.
	roundCopies = 20_000
	roundBytes  = 4 << 20
	roundNames  = 16 << 20
	// topicsWhenFull is how many topics a round takes once the list is full, so that a flood of new ones costs little.
	topicsWhenFull = 10_000
)

// A tap counts messages by topic on the message path. A caller takes the first free shard for one
// batch, so that counting needs no atomics, nobody waits, and few shards hold the same topics.
type tap struct {
	shards   []shard
	watched  atomic.Pointer[map[topicKey]bool]
	missed   atomic.Uint64 // messages that found no room
	listFull atomic.Bool
	spare    *buffer
}

// topicKey stands for a topic of one source. For a bridge's own, it is the key that the outcomes have.
type topicKey = tally.Key

// A source is where topics are seen: on a bridge's own connections, or by a scan of its broker.
type source struct {
	bridge  string
	scanned bool
}

func (s source) key() topicKey {
	if s.scanned {
		return ^tally.BridgeKey(s.bridge)
	}
	return tally.BridgeKey(s.bridge)
}

func (s source) keyOf(topic string) topicKey { return s.key().Topic([]byte(topic)) }

type shard struct {
	sync.Mutex
	buffer *buffer
	_      [48]byte // keeps each shard on a cache line of its own
}

// A buffer is what a shard has seen in one round, that is, since it was last collected.
type buffer struct {
	places   map[topicKey]int32 // in counts
	counts   []count
	captures []capture // beside counts, and apart so that a flood touches little memory
	arena    arena     // of the captures

	// recent has every message while the budget lasts, so that a history can start from before the node knew that it was wanted.
	recent sampleLog
	// watched has a log for each topic with a history, which always ends on the newest message.
	watched []sampleLog
	named   int
}

// A count is one topic's messages in a buffer.
type count struct {
	key       topicKey
	bytes     uint64
	last      int64  // Unix nanoseconds
	messages  uint32 // without stored values
	retained  retention
	direction message.Direction
	unqueued  bool
	log       uint8 // its place in watched, from 1
	outdated  bool  // a message came after the captured one
}

// retention is what a round's last retained message said of the broker's stored value.
type retention uint8

const (
	retentionUnknown retention = iota
	retentionSet
	retentionCleared
)

// A capture is the copy of a topic's latest message.
type capture struct {
	source     source
	name, room span
	sample     packed
}

func newTap() *tap {
	t := &tap{shards: make([]shard, 4*runtime.GOMAXPROCS(0)+8), spare: &buffer{}}
	t.watched.Store(&map[topicKey]bool{})
	for i := range t.shards {
		t.shards[i].buffer = &buffer{}
	}
	return t
}

func (t *tap) takeShard() *shard {
	for i := range t.shards {
		if t.shards[i].TryLock() {
			return &t.shards[i]
		}
	}
	return nil
}

// observe counts a batch. Stored, if it is not nil, tells the broker's stored values from live messages.
func (t *tap) observe(from source, batch *message.Batch, stored func(*message.Message) bool) {
	free := t.takeShard()
	if free == nil {
		t.missed.Add(uint64(len(batch.Messages)))
		return
	}
	defer free.Unlock()

	b, sourceKey, first := free.buffer, from.key(), batch.ArrivalOf(0)
	room, missed := MaxTopics, uint64(0)
	if t.listFull.Load() {
		room = topicsWhenFull
	}
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if m.Fate == message.Surplus {
			continue
		}
		key := sourceKey.Topic(m.Topic)
		at, known := b.places[key]
		if !known {
			watched := (*t.watched.Load())[key]
			if !watched && (len(b.counts) >= room || b.named+len(m.Topic) > roundNames) {
				missed++
				continue
			}
			at = b.add(key, from, m.Topic, watched)
		}
		c, isStored := &b.counts[at], stored != nil && stored(m)
		c.last, c.direction, c.unqueued = first+int64(i), batch.Origin.Direction, batch.Unqueued
		if !isStored {
			c.messages, c.bytes = c.messages+1, c.bytes+uint64(m.Size)
		}
		if m.Retain {
			c.retained = retentionSet
			if m.Size == 0 {
				c.retained = retentionCleared
			}
		}
		// A batch's last message is always copied, so that a burst on one topic ends on its last value.
		c.outdated = known && c.log == 0 && b.overBudget() && i < len(batch.Messages)-1
		if !c.outdated {
			b.capture(at, m, isStored)
		}
	}
	t.missed.Add(missed)
}

func (b *buffer) overBudget() bool {
	return len(b.recent.samples) >= roundCopies || len(b.recent.arena) >= roundBytes
}

func (b *buffer) add(key topicKey, from source, name []byte, watched bool) int32 {
	b.named += len(name)
	c := count{key: key}
	if watched {
		b.watched = slices.Grow(b.watched, 1)[:len(b.watched)+1]
		c.log = uint8(len(b.watched))
		b.watched[c.log-1] = b.watched[c.log-1].emptied()
	}
	b.counts, b.captures = append(b.counts, c), append(b.captures, capture{source: from, name: b.arena.keep(name)})
	if b.places == nil {
		b.places = map[topicKey]int32{}
	}
	b.places[key] = int32(len(b.counts) - 1)
	return b.places[key]
}

func (b *buffer) capture(at int32, m *message.Message, stored bool) {
	c, kept := &b.counts[at], &b.captures[at]
	sample := sampleOf(m, c.last)
	sample.Stored = stored
	switch {
	case stored:
	case c.log > 0:
		b.watched[c.log-1].add(c.key, &sample)
		b.watched[c.log-1].shorten()
	case !b.overBudget():
		b.recent.add(c.key, &sample)
	}
	switch {
	case len(b.arena) >= maxValueBytes:
		sample.shortenTo(minValue)
	case len(b.arena) >= roundBytes:
		sample.shortenTo(PreviewValue)
	default:
		sample.shortenTo(MaxValue)
	}
	if kept.sample.at != 0 && len(b.arena) >= maxValueBytes && sample.bytes() > int(kept.room.length) {
		c.outdated = true
		return
	}
	kept.sample = b.arena.pack(&sample, &kept.room)
}

// collect hands each shard's buffer to take, and starts the next. One goroutine calls it.
func (t *tap) collect(take func(*buffer)) {
	idle := true
	for i := range t.shards {
		shard := &t.shards[i]
		shard.Lock()
		b := shard.buffer
		if len(b.counts) == 0 {
			*b = buffer{} // an idle shard gives its memory back
			shard.Unlock()
			continue
		}
		shard.buffer = t.spare
		shard.Unlock()
		take(b)
		if cap(b.counts) > 4*max(len(b.counts), topicsWhenFull) {
			*b = buffer{} // a burst's memory is given back
		}
		clear(b.places)
		*b = buffer{places: b.places, counts: b.counts[:0], captures: b.captures[:0], arena: b.arena[:0], recent: b.recent.emptied(), watched: b.watched[:0]}
		t.spare, idle = b, false
	}
	if idle {
		*t.spare = buffer{}
	}
}
