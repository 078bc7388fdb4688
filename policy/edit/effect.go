package edit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

const (
	// maxTopics is how many live topics a write is tried on, and maxListed how many an effect names.
	maxTopics = 20_000
	maxListed = 20
	// maxFilters is how many patterns are looked up one by one. Past it, all live topics are tried.
	maxFilters = 8
)

// Values of an Effect's Change.
const (
	Added     = "added"
	Changed   = "changed"
	Unchanged = "unchanged"
	Deleted   = "deleted"
)

// Effect is what a write does to one record.
type Effect struct {
	Change string              `json:"change"`
	Kind   policy.Kind         `json:"kind"`
	ID     string              `json:"id,omitempty"`
	Name   string              `json:"name"`
	Fields []policy.Difference `json:"fields"`
	// Topics holds the first of the TopicCount live topics whose fate changes.
	Topics     []TopicChange `json:"topics,omitempty"`
	TopicCount int           `json:"topic_count,omitempty"`
	// Record is as it is stored now or, if it is deleted, as it was.
	Record policy.Record `json:"-"`
}

// TopicChange is a live topic with its fate before and after a write, in words.
type TopicChange struct {
	report.Topic
	Before string `json:"before"`
	After  string `json:"after"`
}

// TopicLister returns up to limit of the live topics that a filter matches, or of all for "".
type TopicLister func(ctx context.Context, filter string, limit int) ([]report.Topic, error)

func effectOf(step policy.Step) Effect {
	record := step.Record()
	effect := Effect{Change: Changed, Kind: record.Kind(), ID: record.Meta().ID, Name: record.Name(), Fields: step.Differences(), Record: record}
	switch {
	case step.Before == nil:
		effect.Change = Added
	case step.After == nil:
		effect.Change = Deleted
	case len(effect.Fields) == 0:
		effect.Change = Unchanged
	}
	return effect
}

// addTopics gives each live topic whose fate changes to the effect on the row that wins it, or else to the first.
func (r *review) addTopics(ctx context.Context, list TopicLister, effects []Effect) error {
	first, byID := -1, map[string]*Effect{}
	var steps []policy.Step
	for i, effect := range slices.Backward(effects) {
		if effect.Change != Unchanged {
			first, byID[r.ids[i]], steps = i, &effects[i], append(steps, r.steps[i])
		}
	}
	if first < 0 {
		return nil
	}
	topics, err := candidates(ctx, list, r.filters(steps))
	for _, live := range topics {
		question := report.Question{Bridge: live.Bridge, Topic: live.Topic}
		before, errBefore := r.before().Explain(question)
		after, errAfter := r.after.Explain(question)
		change := TopicChange{live, fate(before, after), fate(after, before)}
		if errBefore != nil || errAfter != nil || change.Before == change.After { // an error is another node's bridge
			continue
		}
		effect := cmp.Or(byID[winner(after)], byID[winner(before)], &effects[first])
		effect.TopicCount++
		if len(effect.Topics) < maxListed {
			effect.Topics = append(effect.Topics, change)
		}
	}
	return err
}

// filters covers the topics that steps can affect. Only a sound row keeps to its own pattern.
func (r *review) filters(steps []policy.Step) []string {
	all := []string{""}
	patterns := map[string]bool{}
	for _, step := range steps {
		for _, side := range []policy.Record{step.Before, step.After} {
			if row, isRow := side.(*policy.Row); isRow && topic.CheckFilter(row.Pattern) == nil {
				patterns[row.Pattern] = true
			} else if side != nil {
				return all
			}
		}
	}
	if len(patterns) > maxFilters || r.overruled != nil {
		return all
	}
	return slices.Sorted(maps.Keys(patterns))
}

func candidates(ctx context.Context, list TopicLister, filters []string) (topics []report.Topic, err error) {
	seen := map[report.Topic]bool{}
	for _, filter := range filters {
		found, err := list(ctx, filter, maxTopics+1)
		if err != nil {
			return topics, err
		}
		for _, live := range found {
			if !seen[live] {
				seen[live], topics = true, append(topics, live)
			}
		}
		if len(topics) > maxTopics {
			return topics[:maxTopics], fmt.Errorf("only the first %d were tried", maxTopics)
		}
	}
	return topics, nil
}

func winner(x report.Explanation) string {
	if at := slices.IndexFunc(x.Matches, func(match report.Match) bool { return match.Wins }); at >= 0 {
		return x.Matches[at].PolicyID
	}
	return ""
}

// fate puts an explanation in one line. It tells of the key and of access only where the other differs.
func fate(x, other report.Explanation) string {
	line := x.Why
	if x.Key != "" && (x.Renamed != "" || other.Forwarded && x.Key != other.Key) {
		line += ", as " + x.Key
	}
	for _, output := range x.ROS2 {
		line += fmt.Sprintf(", to ROS 2 as %s %s", output.Topic, output.Type)
	}
	if x.ACL != "" && other.ACL != "" && x.ACL != other.ACL {
		line += " (" + x.ACL + ")"
	}
	for _, entry := range x.Entries {
		line += "; by an entry, " + fate(entry, entry)
	}
	return line
}
