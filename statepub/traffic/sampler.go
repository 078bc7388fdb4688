// Package traffic measures what a node receives: each topic's count, rate, latest value and outcome, and the
// rates of each row. It posts them to the node's feeds once a round.
package traffic

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// MaxTopics is the most topics that a node lists. Further ones are forwarded as ever, and counted as left out.
const MaxTopics = 120_000

const (
	maxNameBytes  = 32 << 20 // of all topics together
	maxValueBytes = 32 << 20 // past it, a topic keeps minValue

	minValue      = 128
	maxProperties = 8 << 10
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
	// Up to maxUrgent, those whose standing has changed do not wait.
	maxUrgent = 20_000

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
	Last           SampleRecord // zero for a stale topic that is known only from before a restart, or from another node
	Sampled        bool         // later messages than Last were counted, and not copied
	Retained       bool
	RetainedAt     int64
	// StaleSince is when a topic that is now stale was last heard, or zero.
	StaleSince int64

	// Outcome is that of the last message whose fate is known, which arrived at OutcomeAt. It is nil if none is.
	Outcome   *report.Outcome
	OutcomeAt int64
	// Plain stands on a feed for the Outcome of an inbound message that was simply forwarded. See Unpack.
	Plain bool
	// Queued says that a later message waits, and nothing of the topic is getting through.
	Queued  bool
	Failure *FailureRecord // the last one
}

type topicEntry struct {
	TopicRecord
	room                   []byte // of Last
	roundCount, roundBytes uint64
	measuredAt             int64             // the arrival that ended the last measure of the rate
	patientUntil           int64             // when a message without an outcome counts as queued
	earlierAt              int64             // Last.At as of the round before
	direction              message.Direction // of Last
	unqueued               bool              // Last is a call, so no queue's progress tells of it
	capped                 bool
	unposted, measured     bool
	awaited, hurried       bool
	posted                 standing
}

// standing is the part of a topic that must not lag, since an operator acts on it.
type standing struct {
	fate          string
	queued, stale bool
}

func (e *topicEntry) standing() standing {
	now := standing{queued: e.Queued, stale: e.StaleSince != 0}
	if e.Outcome != nil {
		now.fate = e.Outcome.Fate
	}
	return now
}

func (e *topicEntry) name() TopicName { return TopicName{e.Bridge, e.Topic} }

// empty reports whether nothing is left to tell of the topic: it has had no message, and is neither stored nor stale.
func (e *topicEntry) empty() bool {
	return e.Count+e.roundCount == 0 && !e.Retained && e.StaleSince == 0
}

func (e *topicEntry) preview() TopicRecord {
	record := e.TopicRecord
	record.Last.shortenTo(PreviewValue)
	record.pack()
	return record
}

// Sampler is a node's list of topics. Observe and ObserveScan may be called from any
// goroutine. The other methods belong to the one that posts.
type Sampler struct {
	tap  *tap
	book *tally.Book

	entries       map[topicKey]*topicEntry
	urgent, queue []*topicEntry // to be posted in the next round, and in their turn
	measured      []*topicEntry // those with a rate
	awaited       []*topicEntry // those whose last message has no outcome yet
	heard         []*topicEntry // those on which a bridge had its first message in the last round
	names, values int
	failedBytes   int
	leftOut       uint64
	missed        bool
	swept         time.Time
	unwanted      bool // some entries are to be forgotten at once

	// early has the outcomes that came before their topic was listed: those since the last sweep, and those of the period before.
	early   [2]map[topicKey]tally.Outcome
	cleared map[string]bool // the leases of the clearings that have been applied

	recent    sampleLog // of the last round
	histories map[topicKey]*HistoryRecord
	extended  map[topicKey]bool

	topics  *transport.Writer[TopicRecord]
	history *transport.Writer[HistoryRecord]
}

// NewSampler returns a sampler that takes its outcomes from a book, and posts to the feeds of a node.
func NewSampler(backend transport.Backend, node int, book *tally.Book) *Sampler {
	book.KeepOutcomes()
	return &Sampler{
		tap: newTap(), book: book, early: [2]map[topicKey]tally.Outcome{{}},
		entries: map[topicKey]*topicEntry{}, histories: map[topicKey]*HistoryRecord{}, extended: map[topicKey]bool{},
		topics:  transport.NewWriter[TopicRecord](backend, transport.Feed{Node: node, Name: transport.TopicsFeed}),
		history: transport.NewWriter[HistoryRecord](backend, transport.Feed{Node: node, Name: transport.HistoryFeed}),
	}
}

// Observe counts a bridge's batch. It never blocks, and keeps nothing of the batch.
func (s *Sampler) Observe(batch *message.Batch) {
	s.tap.observe(source{bridge: batch.Origin.Bridge}, batch, nil)
}

// ObserveScan is Observe for a scan. Its counts are kept apart, since the bridge may see the same messages.
// A stored value, which the broker sends on subscribing, is not counted as a message.
func (s *Sampler) ObserveScan(batch *message.Batch, stored func(*message.Message) bool) {
	s.tap.observe(source{batch.Origin.Bridge, true}, batch, stored)
}

// Advance ends a round: it takes in what has been observed since the last call.
func (s *Sampler) Advance(now time.Time) {
	leftOut := s.leftOut
	s.heard, s.recent = s.heard[:0], s.recent.emptied()
	s.tap.collect(s.merge)
	s.tap.listFull.Store(s.Full())
	missed := s.tap.missed.Swap(0)
	s.leftOut, s.missed = s.leftOut+missed, missed > 0 || s.leftOut > leftOut
	s.takeOutcomes(now)
	s.measured = slices.DeleteFunc(s.measured, func(e *topicEntry) bool {
		s.measure(e, now)
		return !e.measured
	})
	for key := range s.histories {
		if e := s.entries[key]; e != nil {
			s.catchUp(key, e)
			if e.unposted {
				s.hurry(e)
			}
		}
		s.histories[key].Trim()
	}
	if now.Sub(s.swept) >= time.Minute {
		s.sweep(now)
	}
}

// Follow acts on the leases that concern the topics. It belongs between Advance and Post.
func (s *Sampler) Follow(leases []string) {
	s.watch(leases)
	s.applyClearings(leases)
}

// LeftOut counts the messages whose topics found no room.
func (s *Sampler) LeftOut() uint64 { return s.leftOut }

// Full reports whether further topics are left out.
func (s *Sampler) Full() bool { return len(s.entries) >= MaxTopics || s.names >= maxNameBytes }

func (s *Sampler) add(key topicKey, from source, topic string) *topicEntry {
	e := &topicEntry{TopicRecord: TopicRecord{Bridge: from.bridge, Scanned: from.scanned, Topic: topic}, hurried: true}
	s.entries[key], s.urgent, s.names = e, append(s.urgent, e), s.names+len(topic)
	s.takeEarlyOutcome(key, e)
	return e
}

func (s *Sampler) merge(b *buffer) {
	for i := range b.counts {
		count, c := &b.counts[i], &b.captures[i]
		e := s.entries[count.key]
		if e == nil {
			if s.Full() {
				s.leftOut += uint64(max(count.messages, 1))
				continue
			}
			e = s.add(count.key, c.source, string(b.arena.bytes(c.name)))
		}
		e.roundCount, e.roundBytes = e.roundCount+uint64(count.messages), e.roundBytes+count.bytes
		if count.retained != retentionUnknown && count.last >= e.RetainedAt {
			e.Retained, e.RetainedAt = count.retained == retentionSet, count.last
		}
		if !e.Scanned && e.Last.At == 0 {
			s.heard = append(s.heard, e)
		}
		if sample := b.arena.unpack(c.sample); count.last >= e.Last.At && sample.Outdates(&e.Last) {
			s.setLast(e, sample)
			e.Last.At, e.Sampled, e.direction, e.unqueued = count.last, count.outdated, count.direction, count.unqueued
		}
		s.touch(e)
		if count.messages > 0 && !e.measured {
			e.measured, s.measured = true, append(s.measured, e)
		}
		if !e.Scanned {
			s.await(e)
		}
	}
	for i := range b.watched {
		s.extendHistories(&b.watched[i])
	}
	s.extendHistories(&b.recent)
	for _, logged := range b.recent.samples {
		s.recent.add(logged.key, new(b.recent.arena.unpack(logged.packed)))
	}
}

func (s *Sampler) setLast(e *topicEntry, sample SampleRecord) {
	s.values -= cap(e.room)
	if s.values+sample.bytes() > maxValueBytes {
		sample.shortenTo(minValue)
	}
	if cap(e.room) > 2*max(sample.bytes(), minValue) {
		e.room = nil
	}
	e.Last, e.room = sample.copyTo(e.room[:0])
	s.values += cap(e.room)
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
		s.touch(e)
	}
}

// touch has a topic posted in its turn, or at once if it stands otherwise than it did.
func (s *Sampler) touch(e *topicEntry) {
	switch {
	case e.standing() != e.posted && len(s.urgent) < maxUrgent:
		s.hurry(e)
	case !e.unposted && !e.hurried:
		e.unposted, s.queue = true, append(s.queue, e)
	}
}

func (s *Sampler) hurry(e *topicEntry) {
	if !e.hurried {
		e.hurried, s.urgent = true, append(s.urgent, e)
	}
}

// sweep forgets the topics that have been silent for long, unless that has made them stale.
func (s *Sampler) sweep(now time.Time) {
	oldest := now.Add(-forgetAfter)
	if s.Full() {
		oldest = now.Add(-forgetWhenFull)
	}
	s.swept, s.early = now, [2]map[topicKey]tally.Outcome{{}, s.early[0]}
	s.forget(func(e *topicEntry) bool { return e.Last.At < oldest.UnixNano() && e.StaleSince == 0 })
}

func (s *Sampler) forget(unwanted func(*topicEntry) bool) {
	before := len(s.entries)
	for key, e := range s.entries {
		if unwanted(e) {
			s.names, s.values, s.failedBytes = s.names-len(e.Topic), s.values-cap(e.room), s.failedBytes-e.Failure.bytes()
			delete(s.entries, key)
		}
	}
	if len(s.entries) == before {
		return
	}
	for _, list := range []*[]*topicEntry{&s.urgent, &s.queue, &s.measured, &s.awaited, &s.heard} {
		*list = slices.DeleteFunc(*list, unwanted)
	}
	s.leftOut = 0
	s.topics.Invalidate()
}

// Post brings the feeds of topics and histories up to date.
func (s *Sampler) Post(ctx context.Context) error {
	if s.unwanted {
		s.unwanted = false
		s.forget((*topicEntry).empty)
	}
	if err := s.postHistories(ctx); err != nil {
		return err
	}
	taken := 0
	for size := 0; taken < len(s.queue) && taken < maxPosted && size < maxPostedBytes; taken++ {
		size += min(len(s.queue[taken].Last.Value), PreviewValue) + len(s.queue[taken].Topic)
	}
	changed := append(s.urgent, s.queue[:taken]...)
	s.urgent, s.queue = nil, slices.Delete(s.queue, 0, taken)
	for i, e := range changed {
		e.hurried, e.posted = false, e.standing()
		if i >= len(changed)-taken {
			e.unposted = false
		}
	}
	return s.topics.Post(ctx, previews(transport.Listed(changed)), previews(transport.ValuesOf(s.entries)))
}

func previews(entries transport.Records[*topicEntry]) transport.Records[TopicRecord] {
	return transport.Records[TopicRecord]{Count: entries.Count, Each: func(yield func(TopicRecord) bool) {
		entries.Each(func(e *topicEntry) bool { return yield(e.preview()) })
	}}
}
