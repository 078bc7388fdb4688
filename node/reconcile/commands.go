package reconcile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/call"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

// Commands is how the way from the mesh to the brokers stands. The zero value is that of a node that has not started.
type Commands struct {
	Listening func(outbound.Revision) bool
	Problem   func(bridge string, high bool) error
	Warnings  map[string][]string // by row id
}

// awaitedForCommands says what keeps a rule's commands from their broker, if anything.
func (b *bridgePlan) awaitedForCommands(rule *policy.Rule) string {
	if !rule.Outbound() {
		return ""
	}
	if b.Commands.Listening == nil || !b.Commands.Listening(outbound.Revision{ID: rule.ID, Rev: rule.Rev}) {
		return "waiting for the mesh: " + cmp.Or(b.Mesh.MeshProblem, "subscribing")
	}
	if err := b.Commands.Problem(b.settings.Name, rule.Priority == policy.High); err != nil {
		return "waiting for the broker: " + err.Error()
	}
	return b.Peers.Unpublished[b.settings.Name]
}

// planAnswers subscribes to the answers of a scope's calls, and returns how that stands for a rule.
// No filter lies inside another, since an answer that came twice could be taken for the next call's.
func (b *bridgePlan) planAnswers(scope *policy.Scope) func(*policy.Rule) grant {
	filterOf := func(rule *policy.Rule) string { return cmp.Or(rule.Call.Filter, call.ResponseTopic(b.Config)) }
	if b.settings.SingleConnection {
		return func(rule *policy.Rule) grant {
			if rule.Call == nil {
				return grant{}
			}
			return forwardedAnswers(scope, filterOf(rule))
		}
	}
	var filters []string
	for _, rule := range scope.Rules {
		if rule.Call != nil && rule.Forwards() {
			filters = append(filters, filterOf(rule))
		}
	}
	filters = topic.Broadest(filters)
	index, grants := topic.NewIndex(filters), make([]grant, len(filters))
	for i, filter := range filters {
		grants[i] = b.want(bridge.Subscription{Member: bridge.Member{Pool: bridge.AnswerPool, Number: 1}, Filter: bridge.Filter{Text: filter, QoS: 1}})
	}
	return func(rule *policy.Rule) grant {
		if rule.Call == nil {
			return grant{}
		}
		own := filterOf(rule)
		return grants[index.First([]byte(own), func(i int) bool { return topic.Covers(filters[i], own) })]
	}
}

// forwardedAnswers is for a single connection, where a subscription of their own would repeat the messages of the rows that it overlaps.
func forwardedAnswers(scope *policy.Scope, filter string) grant {
	if slices.ContainsFunc(scope.Index.Overlapping(filter), func(position int) bool {
		return scope.Rules[position].Subscribes() && topic.Covers(scope.Rules[position].Pattern, filter)
	}) {
		return grant{}
	}
	return grant{problem: fmt.Errorf("with single_connection the answers come through another row: add one that forwards %s", filter)}
}
