package view

import (
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/traffic"
)

// The fates of a topic that no outcome gives.
const (
	// Unseen is a topic that a row now forwards, and whose last message did not come under it.
	Unseen = "unseen"
	// Unknown is a topic whose outcome a node had no room for.
	Unknown = "unknown"
)

// The rows may have changed since the outcome of a topic that has been silent for rejudgeAfter.
const rejudgeAfter = 3 * time.Second

// Outcome is what became of the message that arrived at some time.
type Outcome struct {
	report.Outcome
	At time.Time `json:"at"`
}

// rowFates are those that follow from the rows alone, and so end with a change to them.
var rowFates = []string{message.NoPolicy.String(), message.Denied.String(), message.PolicyError.String()}

func (t *indexed) name() traffic.TopicName {
	return traffic.TopicName{Bridge: t.Bridge, Topic: t.Topic}
}

func (t *indexed) fate(judge Judge) string {
	if t.Scanned || t.Rate == 0 || time.Since(time.Unix(0, t.Last.At)) > rejudgeAfter {
		switch fate, _ := judge(t.name()); {
		case fate != message.Forwarded:
			return fate.String()
		case t.Queued, t.Outcome != nil && t.Outcome.Parked:
			return report.Queued
		case t.Scanned, !t.bridged, t.Outcome != nil && slices.Contains(rowFates, t.Outcome.Fate):
			return Unseen
		}
	}
	switch {
	case t.Queued:
		return report.Queued
	case t.Outcome == nil:
		return Unknown
	}
	return t.Outcome.Fate
}

func (t *indexed) isCommand(judge Judge) bool {
	_, direction := judge(t.name())
	return direction == policy.Out || direction == policy.Both
}

// amiss reports whether a topic with some fate is known not to be getting through in full.
func amiss(fate string) bool {
	return fate != message.Forwarded.String() && fate != Unseen && fate != Unknown
}
