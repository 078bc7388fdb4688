// Package traffic measures what a node receives: each topic's count, rate and latest value, and the
// rates of each row. It posts them to the node's feeds once a round.
package traffic

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// MaxTopics is the most topics that a node lists. Further ones are forwarded as ever, and counted as left out.
const MaxTopics = 120_000

const (
	maxNameBytes  = 32 << 20 // of all topics together
	maxValueBytes = 32 << 20 // past it, a topic keeps minValue

	minValue = 128
	// PreviewValue is the bytes of a value that the list of topics carries.
	PreviewValue = 1 << 10
	// MaxValue is the bytes of a value that a node keeps, and MaxWatchedValue those of a watched topic's.
	MaxValue        = 64 << 10
	MaxWatchedValue = 256 << 10

	maxWatched = 32
	// MaxHistory is the messages that a watched topic keeps.
	MaxHistory      = 60
	maxHistoryBytes = 512 << 10

	// A round posts every new topic, but only this much of the changed ones. The rest wait their turn.
	maxPosted      = 5000
	maxPostedBytes = 2 << 20

	forgetAfter     = 24 * time.Hour
	forgetWhenFull  = 10 * time.Minute
	shortestSilence = 3 * time.Second // after which a topic's rate is zero
)

// TopicRecord is what one node knows of one topic. Times are Unix nanoseconds.
type TopicRecord struct {
	Bridge, Topic  string
	Scanned        bool
	Count, Bytes   uint64
	Rate, ByteRate float64
	Last           SampleRecord
	Sampled        bool // later messages than Last were counted, and not copied
	Retained       bool
	RetainedAt     int64
}

// SampleRecord is one message. Value may be only the start of its payload.
type SampleRecord struct {
	At     int64
	Value  []byte
	Size   uint32
	QoS    byte
	Retain bool
	Fate   message.Fate
}

type topicEntry struct {
	TopicRecord
	roundCount, roundBytes uint64
	measuredAt             int64 // the arrival that ended the last measure of the rate
	queued, measured       bool
}

func (e *topicEntry) preview() TopicRecord {
	record := e.TopicRecord
	record.Last.Value = record.Last.Value[:min(len(record.Last.Value), PreviewValue)]
	return record
}

// Sampler is a node's list of topics. Observe, ObserveScan and ClearRetained may be called from any
// goroutine. The other methods belong to the one that posts.
type Sampler struct {
	tap     *tap
	cleared chan clearing

	entries       map[topicKey]*topicEntry
	fresh, queue  []*topicEntry // not posted yet, and changed since posted
	measured      []*topicEntry // those with a rate
	names, values int
	leftOut       uint64
	swept         time.Time

	histories map[topicKey]*HistoryRecord
	extended  map[topicKey]bool

	topics  *transport.Writer[TopicRecord]
	history *transport.Writer[HistoryRecord]
}

// NewSampler returns a sampler that posts to the feeds of a node.
func NewSampler(backend transport.Backend, node int) *Sampler {
	return &Sampler{
		tap: newTap(), cleared: make(chan clearing, transport.MaxQueued),
		entries: map[topicKey]*topicEntry{}, histories: map[topicKey]*HistoryRecord{}, extended: map[topicKey]bool{},
		topics:  transport.NewWriter[TopicRecord](backend, transport.Feed{Node: node, Name: transport.TopicsFeed}),
		history: transport.NewWriter[HistoryRecord](backend, transport.Feed{Node: node, Name: transport.HistoryFeed}),
	}
}

// Observe counts a bridge's batch. It never blocks, and keeps nothing of the batch.
func (s *Sampler) Observe(batch *message.Batch) {
	s.tap.observe(source{bridge: batch.Origin.Bridge}, batch)
}

// ObserveScan is Observe for a scan. Its counts are kept apart, since the bridge may see the same messages.
func (s *Sampler) ObserveScan(batch *message.Batch) {
	s.tap.observe(source{batch.Origin.Bridge, true}, batch)
}

// Advance ends a round: it takes in what has been observed since the last call.
func (s *Sampler) Advance(now time.Time) {
	s.tap.collect(s.merge)
	s.tap.listFull.Store(s.Full())
	s.leftOut += s.tap.missed.Swap(0)
	s.measured = slices.DeleteFunc(s.measured, func(e *topicEntry) bool {
		s.measure(e, now)
		return !e.measured
	})
	for key := range s.extended {
		s.histories[key].Trim()
	}
	if now.Sub(s.swept) >= time.Minute {
		s.sweep(now)
	}
	for range len(s.cleared) {
		s.applyClearing(<-s.cleared)
	}
}

// LeftOut counts the messages whose topics found no room.
func (s *Sampler) LeftOut() uint64 { return s.leftOut }

// Full reports whether further topics are left out.
func (s *Sampler) Full() bool { return len(s.entries) >= MaxTopics || s.names >= maxNameBytes }

func (b *buffer) sample(c *capture, at int64) SampleRecord {
	return SampleRecord{At: at, Value: b.bytes(c.value), Size: c.size, QoS: c.qos, Retain: c.retain, Fate: c.fate}
}

func (s *Sampler) merge(b *buffer) {
	for i := range b.tallies {
		tally, c := &b.tallies[i], &b.captures[i]
		e := s.entries[tally.key]
		if e == nil {
			if s.Full() {
				s.leftOut += uint64(tally.count)
				continue
			}
			e = &topicEntry{TopicRecord: TopicRecord{Bridge: c.source.bridge, Scanned: c.source.scanned, Topic: string(b.bytes(c.name))}, queued: true}
			s.entries[tally.key], s.fresh, s.names = e, append(s.fresh, e), s.names+len(e.Topic)
		}
		e.roundCount, e.roundBytes = e.roundCount+uint64(tally.count), e.roundBytes+tally.bytes
		if tally.retained != retentionUnknown && tally.last >= e.RetainedAt {
			e.Retained, e.RetainedAt = tally.retained == retentionSet, tally.last
		}
		if tally.last >= e.Last.At {
			s.setLast(e, b.sample(c, tally.last))
			e.Sampled = tally.outdated
		}
		if !e.measured {
			e.measured, s.measured = true, append(s.measured, e)
		}
	}
	for i := range b.samples {
		watched := &b.samples[i]
		if history := s.histories[watched.key]; history != nil {
			sample := b.sample(&watched.capture, watched.at)
			sample.Value = bytes.Clone(sample.Value)
			history.Samples, s.extended[watched.key] = append(history.Samples, sample), true
		}
	}
}

func (s *Sampler) setLast(e *topicEntry, sample SampleRecord) {
	room := e.Last.Value[:0]
	s.values -= cap(room)
	if s.values+len(sample.Value) > maxValueBytes {
		sample.Value = sample.Value[:min(len(sample.Value), minValue)]
	}
	if cap(room) > 2*max(len(sample.Value), minValue) {
		room = nil
	}
	sample.Value = append(room, sample.Value...)
	e.Last, s.values = sample, s.values+cap(sample.Value)
}

// measure ends a topic's round. Its rate is taken from arrival to arrival, so that a slow topic shows a steady one.
func (s *Sampler) measure(e *topicEntry, now time.Time) {
	switch silence := time.Duration(now.UnixNano() - e.Last.At); {
	case e.roundCount > 0:
		seconds := max(time.Duration(e.Last.At-e.measuredAt), transport.PostEvery/2).Seconds()
		if e.measuredAt == 0 || e.Rate == 0 && e.roundCount > 1 {
			seconds = transport.PostEvery.Seconds()
		}
		e.Rate, e.ByteRate, e.measuredAt = float64(e.roundCount)/seconds, float64(e.roundBytes)/seconds, e.Last.At
		e.Count, e.Bytes, e.roundCount, e.roundBytes = e.Count+e.roundCount, e.Bytes+e.roundBytes, 0, 0
	case silence > shortestSilence && silence.Seconds()*e.Rate > 2:
		e.Rate, e.ByteRate, e.measured = 0, 0, false
	default:
		return
	}
	s.touch(e)
}

func (s *Sampler) touch(e *topicEntry) {
	if !e.queued {
		e.queued, s.queue = true, append(s.queue, e)
	}
}

// A clearing is the deletion of a topic's retained value.
type clearing struct {
	TopicName
	at int64
}

// ClearRetained notes that the broker's stored value was cleared, which no subscription may be there
// to see. It never blocks: past transport.MaxQueued in one round, the note is dropped.
func (s *Sampler) ClearRetained(name TopicName) {
	select {
	case s.cleared <- clearing{name, time.Now().UnixNano()}:
	default:
	}
}

func (s *Sampler) applyClearing(c clearing) {
	for _, scanned := range []bool{false, true} {
		if e := s.entries[s.tap.key(source{c.Bridge, scanned}, c.Topic)]; e != nil && e.Last.At <= c.at {
			e.Retained, e.RetainedAt = false, c.at
			s.touch(e)
		}
	}
}

// sweep forgets the topics that have been silent for long.
func (s *Sampler) sweep(now time.Time) {
	oldest, before := now.Add(-forgetAfter), len(s.entries)
	s.swept = now
	if s.Full() {
		oldest = now.Add(-forgetWhenFull)
	}
	silent := func(e *topicEntry) bool { return e.Last.At < oldest.UnixNano() }
	for key, e := range s.entries {
		if silent(e) {
			s.names, s.values = s.names-len(e.Topic), s.values-cap(e.Last.Value)
			delete(s.entries, key)
		}
	}
	if len(s.entries) < before {
		s.fresh, s.queue, s.measured = slices.DeleteFunc(s.fresh, silent), slices.DeleteFunc(s.queue, silent), slices.DeleteFunc(s.measured, silent)
		s.leftOut = 0
		s.topics.Invalidate()
	}
}

// Post brings the feeds of topics and histories up to date.
func (s *Sampler) Post(ctx context.Context) error {
	if err := s.postHistories(ctx); err != nil {
		return err
	}
	taken := 0
	for size := 0; taken < len(s.queue) && taken < maxPosted && size < maxPostedBytes; taken++ {
		size += min(len(s.queue[taken].Last.Value), PreviewValue) + len(s.queue[taken].Topic)
	}
	changed := append(s.fresh, s.queue[:taken]...)
	s.fresh, s.queue = nil, slices.Delete(s.queue, 0, taken)
	for _, e := range changed {
		e.queued = false
	}
	return s.topics.Post(ctx, previews(transport.Listed(changed)), previews(transport.ValuesOf(s.entries)))
}

func previews(entries transport.Records[*topicEntry]) transport.Records[TopicRecord] {
	return transport.Records[TopicRecord]{Count: entries.Count, Each: func(yield func(TopicRecord) bool) {
		entries.Each(func(e *topicEntry) bool { return yield(e.preview()) })
	}}
}
