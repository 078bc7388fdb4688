package traffic

import (
	"bytes"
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

// Watch keeps the history of the topics that have a lease. A history starts with the value that the topic has.
func (s *Sampler) Watch(leases []string) {
	topics := watchedTopics(leases)
	keys := map[topicKey]bool{}
	for _, name := range topics[:min(len(topics), maxWatched)] {
		for _, scanned := range []bool{false, true} {
			key := s.tap.key(source{name.Bridge, scanned}, name.Topic)
			e := s.entries[key]
			keys[key] = true
			if e != nil && s.histories[key] == nil {
				first := e.Last
				first.Value = bytes.Clone(first.Value)
				s.histories[key], s.extended[key] = &HistoryRecord{name.Bridge, name.Topic, scanned, []SampleRecord{first}}, true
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

// Trim puts the samples in order, and drops the oldest that exceed the limits.
func (h *HistoryRecord) Trim() {
	slices.SortStableFunc(h.Samples, func(a, b SampleRecord) int { return cmp.Compare(a.At, b.At) })
	first, size := len(h.Samples), 0
	for first > 0 && len(h.Samples)-first < MaxHistory && size+len(h.Samples[first-1].Value) <= maxHistoryBytes {
		first--
		size += len(h.Samples[first].Value)
	}
	h.Samples = slices.Delete(h.Samples, 0, first)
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
