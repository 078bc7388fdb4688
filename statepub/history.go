package statepub

import (
	"bytes"
	"cmp"
	"context"
	"slices"
)

// historyRecord is the latest messages of a topic that somebody has open, oldest first.
type historyRecord struct {
	Bridge, Topic string
	Scanned       bool
	Samples       []sampleRecord
}

// watch sets the topics whose history is kept. A history starts with the value that the topic has.
func (t *table) watch(topics []TopicName) {
	keys := map[topicKey]bool{}
	for _, name := range topics[:min(len(topics), maxWatched)] {
		for _, scanned := range []bool{false, true} {
			key := t.tap.key(source{name.Bridge, scanned}, name.Topic)
			e := t.entries[key]
			if keys[key] = true; e != nil && t.histories[key] == nil {
				first := e.Last
				first.Value = bytes.Clone(first.Value)
				t.histories[key], t.extended[key] = &historyRecord{name.Bridge, name.Topic, scanned, []sampleRecord{first}}, true
			}
		}
	}
	for key := range t.histories {
		if !keys[key] {
			delete(t.histories, key)
			delete(t.extended, key)
			t.history.intact = false
		}
	}
	t.tap.watched.Store(&keys)
}

func (h *historyRecord) trim() {
	slices.SortStableFunc(h.Samples, func(a, b sampleRecord) int { return cmp.Compare(a.At, b.At) })
	first, size := len(h.Samples), 0
	for first > 0 && len(h.Samples)-first < maxHistory && size+len(h.Samples[first-1].Value) <= maxHistoryBytes {
		first--
		size += len(h.Samples[first].Value)
	}
	h.Samples = slices.Delete(h.Samples, 0, first)
}

func (t *table) postHistories(ctx context.Context) error {
	var changed, all []historyRecord
	for key, history := range t.histories {
		if all = append(all, *history); t.extended[key] {
			changed = append(changed, *history)
		}
	}
	clear(t.extended)
	return t.history.post(ctx, listed(changed), listed(all))
}
