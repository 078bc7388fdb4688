package traffic

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-bridge/sluice/statepub/transport"
)

// HistoryRecord is the latest messages of a topic that somebody has open, oldest first.
type HistoryRecord struct {
	Bridge, Topic string
	Scanned       bool
	Samples       []SampleRecord
}

// watch keeps the history of the topics that have a lease. A history starts with the messages
// of the last round, which came while the lease was on its way, or else with the value that the topic has.
func (s *Sampler) watch(leases []string) {
	topics := watchedTopics(leases)
	keys := map[topicKey]bool{}
	for _, name := range topics[:min(len(topics), maxWatched)] {
		for _, scanned := range []bool{false, true} {
			key := source{name.Bridge, scanned}.keyOf(name.Topic)
			keys[key] = true
			if s.histories[key] == nil {
				s.histories[key] = &HistoryRecord{Bridge: name.Bridge, Topic: name.Topic, Scanned: scanned}
				s.beginHistory(key)
			}
		}
	}
	for key := range s.histories {
		if !keys[key] {
			delete(s.histories, key)
			delete(s.extended, key)
			s.history.Invalidate()
		}
	}
	s.tap.watched.Store(&keys)
}

func (s *Sampler) beginHistory(key topicKey) {
	history := s.histories[key]
	for _, logged := range s.recent.samples {
		if logged.key == key {
			history.Samples = append(history.Samples, s.recent.arena.unpack(logged.packed).clone())
		}
	}
	if e := s.entries[key]; e != nil {
		s.catchUp(key, e)
	}
	history.Trim()
	s.extended[key] = true
}

// catchUp ends a topic's history, if it has one, on the topic's value.
func (s *Sampler) catchUp(key topicKey, e *topicEntry) {
	history := s.histories[key]
	if history == nil || e.Last.At == 0 || slices.ContainsFunc(history.Samples, func(sample SampleRecord) bool { return sample.At >= e.Last.At }) {
		return
	}
	history.Samples, s.extended[key] = append(history.Samples, e.Last.clone()), true
}

// extendHistories takes in a log of messages.
func (s *Sampler) extendHistories(log *sampleLog) {
	if len(s.histories) == 0 {
		return
	}
	for _, logged := range log.samples {
		if history := s.histories[logged.key]; history != nil {
			history.Samples, s.extended[logged.key] = append(history.Samples, log.arena.unpack(logged.packed).clone()), true
		}
	}
}

// Trim puts the samples in order, and drops the oldest that exceed the limits.
func (h *HistoryRecord) Trim() {
	slices.SortStableFunc(h.Samples, func(a, b SampleRecord) int { return cmp.Compare(a.At, b.At) })
	h.Samples = slices.Delete(h.Samples, 0, firstOfHistory(len(h.Samples), func(i int) int { return h.Samples[i].bytes() }))
}

// firstOfHistory returns the oldest of some samples that a history has room for.
func firstOfHistory(samples int, sizeOf func(int) int) int {
	first, size := samples, 0
	for first > 0 && samples-first < MaxHistory && size+sizeOf(first-1) <= maxHistoryBytes {
		first--
		size += sizeOf(first)
	}
	return first
}

func (s *Sampler) postHistories(ctx context.Context) error {
	var changed, all []HistoryRecord
	for key, history := range s.histories {
		all = append(all, *history)
		if s.extended[key] {
			changed = append(changed, *history)
		}
	}
	clear(s.extended)
	return s.history.Post(ctx, transport.Listed(changed), transport.Listed(all))
}
