package traffic

import "iter"

// Fresh yields the topics on which a bridge had its first message in the last round, each with where the time
// of its last message is kept. Reading that costs less than a look-up, which matters for every topic in every round.
func (s *Sampler) Fresh() iter.Seq2[TopicName, *int64] {
	return func(yield func(TopicName, *int64) bool) {
		for _, e := range s.heard {
			if !yield(e.name(), &e.Last.At) {
				return
			}
		}
	}
}

// Listed is Fresh for all rounds.
func (s *Sampler) Listed() iter.Seq2[TopicName, *int64] {
	return func(yield func(TopicName, *int64) bool) {
		for _, e := range s.entries {
			if !e.Scanned && e.Last.At != 0 && !yield(e.name(), &e.Last.At) {
				return
			}
		}
	}
}

// Missed reports whether the last round had messages that no topic's time tells of.
func (s *Sampler) Missed() bool { return s.missed }

// SetStale marks a topic as stale since it was last heard or, with zero, as not stale. A stale topic is listed even if the list is full.
func (s *Sampler) SetStale(name TopicName, since int64) {
	from := source{bridge: name.Bridge}
	key := from.keyOf(name.Topic)
	e := s.entries[key]
	switch {
	case e == nil && since == 0:
		return
	case e == nil:
		e = s.add(key, from, name.Topic)
	}
	e.StaleSince = since
	s.unwanted = s.unwanted || e.empty()
	s.touch(e)
}
