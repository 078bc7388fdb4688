package statepub

import (
	"hash/maphash"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/sluice-bridge/sluice/internal/message"
)

// What one lane may spend in one round. Every message is counted; these bound the copying of values.
const (
	roundCopies  = 20_000
	roundBytes   = 4 << 20
	roundNames   = 16 << 20
	roundSamples = 200
	// crowdedTopics is how many topics a round takes once the list is full, so that a flood of new ones costs little.
	crowdedTopics = 10_000
)

// A tap counts messages by topic on the message path. A caller takes the first free lane for one
// batch, so that counting needs no atomics, nobody waits, and few lanes hold the same topics.
type tap struct {
	seed    maphash.Seed
	lanes   []lane
	watched atomic.Pointer[map[topicKey]bool]
	missed  atomic.Uint64 // messages that found no room
	crowded atomic.Bool
	spare   *round
}

// topicKey stands for a topic of one source. With 64 seeded bits, two of MaxTopics collide about once in a billion runs.
type topicKey uint64

// A source is where topics are seen: on a bridge's own connections, or by a scan of its broker.
type source struct {
	bridge  string
	scanned bool
}

type lane struct {
	sync.Mutex
	round *round
	_     [48]byte // keeps each lane on a cache line of its own
}

// A round is what a lane has seen since it was last collected.
type round struct {
	places   map[topicKey]int32 // in tallies
	tallies  []tally
	captures []capture // beside tallies, and apart so that a flood touches little memory
	arena    []byte
	samples  []watchedSample

	copies, copied, named int
}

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
	untold retention = iota
	stored
	cleared
)

type span struct{ start, length uint32 }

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
	t := &tap{seed: maphash.MakeSeed(), lanes: make([]lane, 4*runtime.GOMAXPROCS(0)+8), spare: &round{}}
	t.watched.Store(&map[topicKey]bool{})
	for i := range t.lanes {
		t.lanes[i].round = &round{}
	}
	return t
}

func (t *tap) salt(from source) topicKey { return topicKey(maphash.Comparable(t.seed, from)) }

func (t *tap) key(from source, name string) topicKey {
	return t.salt(from) ^ topicKey(maphash.String(t.seed, name))
}

func (t *tap) takeLane() *lane {
	for i := range t.lanes {
		if t.lanes[i].TryLock() {
			return &t.lanes[i]
		}
	}
	return nil
}

func (t *tap) observe(from source, batch *message.Batch) {
	free := t.takeLane()
	if free == nil {
		t.missed.Add(uint64(len(batch.Messages)))
		return
	}
	defer free.Unlock()

	r, salt, now := free.round, t.salt(from), batch.Arrived.UnixNano()
	room, missed := MaxTopics, uint64(0)
	if t.crowded.Load() {
		room = crowdedTopics
	}
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if m.Fate == message.Surplus {
			continue
		}
		key := salt ^ topicKey(maphash.Bytes(t.seed, m.Topic))
		at, known := r.places[key]
		if !known {
			watched := (*t.watched.Load())[key]
			if !watched && (len(r.tallies) >= room || r.named+len(m.Topic) > roundNames) {
				missed++
				continue
			}
			at = r.add(key, from, m.Topic, watched)
		}
		tally := &r.tallies[at]
		tally.count, tally.bytes, tally.last = tally.count+1, tally.bytes+uint64(m.Size), now
		if m.Retain {
			if tally.retained = stored; m.Size == 0 {
				tally.retained = cleared
			}
		}
		if tally.outdated = tally.count > 1 && !tally.watched && r.spent(); !tally.outdated {
			r.capture(at, m)
		}
	}
	t.missed.Add(missed)
}

func (r *round) spent() bool { return r.copies >= roundCopies || r.copied >= roundBytes }

func (r *round) add(key topicKey, from source, name []byte, watched bool) int32 {
	r.named += len(name)
	r.tallies = append(r.tallies, tally{key: key, watched: watched})
	r.captures = append(r.captures, capture{source: from, name: r.keep(name)})
	if r.places == nil {
		r.places = map[topicKey]int32{}
	}
	r.places[key] = int32(len(r.tallies) - 1)
	return r.places[key]
}

func (r *round) capture(at int32, m *message.Message) {
	c, tally := &r.captures[at], &r.tallies[at]
	sample := tally.watched && len(r.samples) < roundSamples && len(r.arena) < 2*roundBytes
	limit := maxValue
	switch {
	case sample:
		limit = maxWatchedValue
	case r.copied >= roundBytes:
		limit = minValue
	}
	value := m.Payload[:min(len(m.Payload), limit)]
	r.copies, r.copied = r.copies+1, r.copied+len(value)
	c.size, c.qos, c.retain, c.fate = m.Size, m.QoS, m.Retain, m.Fate
	if sample {
		r.samples = append(r.samples, watchedSample{*c, tally.key, tally.last})
		r.samples[len(r.samples)-1].value = r.keep(value)
		value = value[:min(len(value), maxValue)]
	}
	if len(value) > int(c.value.length) && tally.count > 1 && len(r.arena) >= 2*roundBytes {
		value = value[:c.value.length]
	}
	if len(value) > int(c.value.length) {
		c.value = r.keep(value)
	} else {
		c.value.length = uint32(copy(r.bytes(c.value), value))
	}
}

func (r *round) keep(data []byte) span {
	r.arena = append(r.arena, data...)
	return span{uint32(len(r.arena) - len(data)), uint32(len(data))}
}

func (r *round) bytes(s span) []byte { return r.arena[s.start : s.start+s.length] }

// collect hands each lane's round to take, and starts the next. One goroutine calls it.
func (t *tap) collect(take func(*round)) {
	idle := true
	for i := range t.lanes {
		lane := &t.lanes[i]
		lane.Lock()
		r := lane.round
		if len(r.tallies) == 0 {
			*r = round{} // an idle lane gives its memory back
			lane.Unlock()
			continue
		}
		lane.round = t.spare
		lane.Unlock()
		take(r)
		if cap(r.tallies) > 4*max(len(r.tallies), crowdedTopics) {
			*r = round{} // a burst's memory is given back
		}
		clear(r.places)
		*r = round{places: r.places, tallies: r.tallies[:0], captures: r.captures[:0], arena: r.arena[:0], samples: r.samples[:0]}
		t.spare, idle = r, false
	}
	if idle {
		*t.spare = round{}
	}
}
