package traffic

import (
	"bytes"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

const (
	// maxFailedBytes bounds the failed payloads of all topics. Past it, a failure keeps none.
	maxFailedBytes = 8 << 20
	// maxEarly bounds the outcomes that wait for their topic to be listed.
	maxEarly = 20_000
)

// FailureRecord is a message of which something was lost or held back that no policy asked for.
type FailureRecord struct {
	Outcome *report.Outcome
	Sample  SampleRecord
}

func (f *FailureRecord) bytes() int {
	if f == nil {
		return 0
	}
	return len(f.Sample.Value)
}

// pack leaves out the outcome that most topics have, which would be half of a reader's allocations.
func (r *TopicRecord) pack() {
	plain, o := tally.PlainOutcome(message.In), r.Outcome
	if o != nil && o.Result == plain.Result && o.Direction == plain.Direction && o.Key != nil && o.Outputs == nil && !o.Parked {
		r.Outcome, r.Plain = nil, true
	}
}

// Unpack completes a record that has been read from a feed.
func (r *TopicRecord) Unpack() {
	if r.Plain {
		r.Outcome = tally.PlainOutcome(message.In)
	}
}

// await has a topic looked at in each round, until its last message has an outcome.
func (s *Sampler) await(e *topicEntry) {
	if !e.awaited {
		e.awaited, s.awaited = true, append(s.awaited, e)
	}
}

func (s *Sampler) takeOutcomes(now time.Time) {
	collection := s.book.Outcomes(now, func(outcome tally.Outcome) {
		switch e := s.entries[outcome.Key]; {
		case e != nil:
			s.setOutcome(e, outcome)
			// A busy topic always has a message on its way, and a capped one may have one held.
			e.patientUntil = now.UnixNano()
			if outcome.Interval > 0 {
				e.patientUntil += int64(outcome.Interval + transport.PostEvery)
			}
		case len(s.early[0]) < maxEarly && !s.Full(): // a batch is observed only once it is queued, and may be confirmed by then
			if failure := outcome.Failure; failure != nil {
				outcome.Failure = new(*failure)
				outcome.Failure.Payload = bytes.Clone(failure.Payload)
			}
			s.early[0][outcome.Key] = outcome
		}
	})
	s.awaited = slices.DeleteFunc(s.awaited, func(e *topicEntry) bool {
		queued := e.Last.At > e.OutcomeAt && now.UnixNano() > e.patientUntil
		switch {
		case e.Last.At <= e.OutcomeAt:
		case queued && !collection.Complete: // its outcome may be among those that found no room
			e.Outcome, e.OutcomeAt, queued = nil, e.Last.At, false
			s.touch(e)
		case e.capped || e.unqueued || !collection.Complete:
		case e.Last.At < collection.ForwardedBefore:
			e.Outcome, e.OutcomeAt, queued = tally.PlainOutcome(e.direction), e.Last.At, false
			s.touch(e)
		case collection.Flowing:
			// Its last message is on its way, so the one that it had a round ago tells how it is doing.
			if e.earlierAt > e.OutcomeAt && e.earlierAt < collection.ForwardedBefore {
				e.Outcome, e.OutcomeAt = tally.PlainOutcome(e.direction), e.earlierAt
			}
			queued = queued && e.Outcome == nil
		}
		e.earlierAt = e.Last.At
		if queued != e.Queued {
			e.Queued = queued
			s.touch(e)
		}
		e.awaited = e.Last.At > e.OutcomeAt
		return !e.awaited
	})
}

func (s *Sampler) takeEarlyOutcome(key topicKey, e *topicEntry) {
	for _, early := range s.early {
		if outcome, found := early[key]; found {
			s.setOutcome(e, outcome)
			delete(early, key)
		}
	}
}

func (s *Sampler) setOutcome(e *topicEntry, outcome tally.Outcome) {
	if outcome.Arrived >= e.OutcomeAt {
		e.Outcome, e.OutcomeAt, e.capped = outcome.Report, outcome.Arrived, outcome.Interval > 0
	}
	if f := outcome.Failure; f != nil && (e.Failure == nil || f.Arrived >= e.Failure.Sample.At) {
		s.failedBytes -= e.Failure.bytes()
		e.Failure = &FailureRecord{f.Report, SampleRecord{At: f.Arrived, Size: f.Size, QoS: f.QoS, Retain: f.Retain}}
		if s.failedBytes+len(f.Payload) <= maxFailedBytes {
			e.Failure.Sample.Value = bytes.Clone(f.Payload)
		}
		s.failedBytes += e.Failure.bytes()
	}
	s.touch(e)
}
