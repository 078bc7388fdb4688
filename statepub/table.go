package statepub

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// MaxTopics is the most topics that a node lists. Further ones are forwarded as ever, and counted as left out.
const MaxTopics = 120_000

const (
	maxNameBytes  = 32 << 20 // of all topics together
	maxValueBytes = 32 << 20 // past it, a topic keeps minValue

	minValue        = 128
	previewValue    = 1 << 10 // what the list of topics carries
	maxValue        = 64 << 10
	maxWatchedValue = 256 << 10

	maxWatched      = 32
	maxHistory      = 60
	maxHistoryBytes = 512 << 10

	// A round posts every new topic, but only this much of the changed ones. The rest wait their turn.
	maxPosted      = 5000
	maxPostedBytes = 2 << 20

	forgetAfter     = 24 * time.Hour
	forgetWhenFull  = 10 * time.Minute
	shortestSilence = 3 * time.Second // after which a topic's rate is zero
)

// topicRecord is one node's account of one topic. Times are Unix nanoseconds.
type topicRecord struct {
	Bridge, Topic  string
	Scanned        bool
	Count, Bytes   uint64
	Rate, ByteRate float64
	Last           sampleRecord
	Sampled        bool // later messages than Last were counted, and not copied
	Retained       bool
	RetainedAt     int64
}

type sampleRecord struct {
	At     int64
	Value  []byte
	Size   uint32
	QoS    byte
	Retain bool
	Fate   message.Fate
}

type topicEntry struct {
	topicRecord
	roundCount, roundBytes uint64
	measuredAt             int64 // the arrival that ended the last measure of the rate
	queued, moving         bool
}

func (e *topicEntry) preview() topicRecord {
	record := e.topicRecord
	record.Last.Value = record.Last.Value[:min(len(record.Last.Value), previewValue)]
	return record
}

// A table is a node's topics. Only the publishing goroutine uses it.
type table struct {
	tap           *tap
	entries       map[topicKey]*topicEntry
	fresh, queue  []*topicEntry // not posted yet, and changed since posted
	moving        []*topicEntry // those with a rate
	names, values int
	leftOut       uint64
	swept         time.Time

	histories map[topicKey]*historyRecord
	extended  map[topicKey]bool

	topics  journal[topicRecord]
	history journal[historyRecord]
}

func newTable(tap *tap, board Board, node int) *table {
	return &table{
		tap: tap, entries: map[topicKey]*topicEntry{}, histories: map[topicKey]*historyRecord{}, extended: map[topicKey]bool{},
		topics:  journal[topicRecord]{board: board, feed: Feed{node, topicsFeed}},
		history: journal[historyRecord]{board: board, feed: Feed{node, historyFeed}},
	}
}

// advance takes in what the tap has seen since the last call.
func (t *table) advance(now time.Time) {
	t.tap.collect(t.absorb)
	t.tap.crowded.Store(t.full())
	t.leftOut += t.tap.missed.Swap(0)
	t.moving = slices.DeleteFunc(t.moving, func(e *topicEntry) bool {
		t.measure(e, now)
		return !e.moving
	})
	for key := range t.extended {
		t.histories[key].trim()
	}
	if now.Sub(t.swept) >= time.Minute {
		t.sweep(now)
	}
}

func (t *table) full() bool { return len(t.entries) >= MaxTopics || t.names >= maxNameBytes }

func (r *round) sample(c *capture, at int64) sampleRecord {
	return sampleRecord{At: at, Value: r.bytes(c.value), Size: c.size, QoS: c.qos, Retain: c.retain, Fate: c.fate}
}

func (t *table) absorb(r *round) {
	for i := range r.tallies {
		tally, c := &r.tallies[i], &r.captures[i]
		e := t.entries[tally.key]
		if e == nil {
			if t.full() {
				t.leftOut += uint64(tally.count)
				continue
			}
			e = &topicEntry{topicRecord: topicRecord{Bridge: c.source.bridge, Scanned: c.source.scanned, Topic: string(r.bytes(c.name))}, queued: true}
			t.entries[tally.key], t.fresh, t.names = e, append(t.fresh, e), t.names+len(e.Topic)
		}
		e.roundCount, e.roundBytes = e.roundCount+uint64(tally.count), e.roundBytes+tally.bytes
		if tally.retained != untold && tally.last >= e.RetainedAt {
			e.Retained, e.RetainedAt = tally.retained == stored, tally.last
		}
		if tally.last >= e.Last.At {
			t.setLast(e, r.sample(c, tally.last))
			e.Sampled = tally.outdated
		}
		if !e.moving {
			e.moving, t.moving = true, append(t.moving, e)
		}
	}
	for i := range r.samples {
		s := &r.samples[i]
		if history := t.histories[s.key]; history != nil {
			sample := r.sample(&s.capture, s.at)
			sample.Value = bytes.Clone(sample.Value)
			history.Samples, t.extended[s.key] = append(history.Samples, sample), true
		}
	}
}

func (t *table) setLast(e *topicEntry, sample sampleRecord) {
	room := e.Last.Value[:0]
	t.values -= cap(room)
	if t.values+len(sample.Value) > maxValueBytes {
		sample.Value = sample.Value[:min(len(sample.Value), minValue)]
	}
	if cap(room) > 2*max(len(sample.Value), minValue) {
		room = nil
	}
	sample.Value = append(room, sample.Value...)
	e.Last, t.values = sample, t.values+cap(sample.Value)
}

// measure ends a topic's round. Its rate is taken from arrival to arrival, so that a slow topic shows a steady one.
func (t *table) measure(e *topicEntry, now time.Time) {
	switch silence := time.Duration(now.UnixNano() - e.Last.At); {
	case e.roundCount > 0:
		seconds := max(time.Duration(e.Last.At-e.measuredAt), postEvery/2).Seconds()
		if e.measuredAt == 0 || e.Rate == 0 && e.roundCount > 1 {
			seconds = postEvery.Seconds()
		}
		e.Rate, e.ByteRate, e.measuredAt = float64(e.roundCount)/seconds, float64(e.roundBytes)/seconds, e.Last.At
		e.Count, e.Bytes, e.roundCount, e.roundBytes = e.Count+e.roundCount, e.Bytes+e.roundBytes, 0, 0
	case silence > shortestSilence && silence.Seconds()*e.Rate > 2:
		e.Rate, e.ByteRate, e.moving = 0, 0, false
	default:
		return
	}
	t.touch(e)
}

func (t *table) touch(e *topicEntry) {
	if !e.queued {
		e.queued, t.queue = true, append(t.queue, e)
	}
}

// clearRetained notes that the broker's stored value was cleared, which no subscription may be there to see.
func (t *table) clearRetained(bridge, name string, now time.Time) {
	for _, scanned := range []bool{false, true} {
		if e := t.entries[t.tap.key(source{bridge, scanned}, name)]; e != nil && e.Last.At <= now.UnixNano() {
			e.Retained, e.RetainedAt = false, now.UnixNano()
			t.touch(e)
		}
	}
}

func (t *table) sweep(now time.Time) {
	oldest, before := now.Add(-forgetAfter), len(t.entries)
	if t.swept = now; t.full() {
		oldest = now.Add(-forgetWhenFull)
	}
	silent := func(e *topicEntry) bool { return e.Last.At < oldest.UnixNano() }
	for key, e := range t.entries {
		if silent(e) {
			t.names, t.values = t.names-len(e.Topic), t.values-cap(e.Last.Value)
			delete(t.entries, key)
		}
	}
	if len(t.entries) < before {
		t.fresh, t.queue, t.moving = slices.DeleteFunc(t.fresh, silent), slices.DeleteFunc(t.queue, silent), slices.DeleteFunc(t.moving, silent)
		t.topics.intact, t.leftOut = false, 0
	}
}

func (t *table) postTopics(ctx context.Context) error {
	taken := 0
	for size := 0; taken < len(t.queue) && taken < maxPosted && size < maxPostedBytes; taken++ {
		size += min(len(t.queue[taken].Last.Value), previewValue) + len(t.queue[taken].Topic)
	}
	changed := append(t.fresh, t.queue[:taken]...)
	t.fresh, t.queue = nil, slices.Delete(t.queue, 0, taken)
	for _, e := range changed {
		e.queued = false
	}
	return t.topics.post(ctx, previews(listed(changed)), previews(valuesOf(t.entries)))
}

func previews(entries records[*topicEntry]) records[topicRecord] {
	return records[topicRecord]{entries.count, func(yield func(topicRecord) bool) {
		entries.each(func(e *topicEntry) bool { return yield(e.preview()) })
	}}
}
