package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy"
)

func statusOf(kind policy.Kind, stored policy.Stored, problem error) policy.Status {
	status := policy.Status{Kind: kind, ID: stored.ID, Rev: stored.Rev, State: policy.Active}
	if problem != nil {
		status.State, status.Detail = policy.Error, problem.Error()
	}
	return status
}

// workspaceStatuses covers what belongs to no bridge of this node.
func (in *Inputs) workspaceStatuses() []policy.Status {
	access := statusOf(policy.KindAccess, in.Snapshot.Access.Stored, in.AccessProblem)
	switch {
	case in.AccessProblem != nil && in.Access != nil:
		access.Detail += "; the previous lists stay in force"
	case in.AccessProblem == nil && !in.Access.Subscribers.Open():
		access.Detail = in.enforcedBy("subscribers")
	}
	statuses := append(make([]policy.Status, 0, len(in.Rules)*len(in.Config.Bridges)+len(in.Renamings)+1), access)
	for _, rule := range in.Renamings {
		status := statusOf(policy.KindRewrite, rule.Stored, rule.Problem)
		status.Detail = cmp.Or(status.Detail, rule.Warning)
		statuses = append(statuses, status)
	}
	for _, rule := range in.Rules {
		if rule.Bridge != "" && in.Scopes[rule.Bridge] == nil {
			statuses = append(statuses, statusOf(policy.KindPolicy, rule.Stored, rule.Problem))
		}
	}
	return statuses
}

func (in *Inputs) enforcedBy(list string) string {
	return "the " + list + " list is enforced by " + in.enforcer
}

// report adds a rule's status on this bridge.
func (b *bridgePlan) report(rule *policy.Rule, s grant, inScope bool) {
	status := statusOf(policy.KindPolicy, rule.Stored, cmp.Or(rule.Problem, s.problem))
	status.Bridge = b.settings.Name
	switch {
	case status.State == policy.Error:
	case !inScope:
		status.Detail = fmt.Sprintf("on %s, the row that names that bridge is used instead", b.settings.Name)
	case !rule.Forwards():
		status.Detail = strings.Join(s.notes, "; ")
	case s.refusal != nil:
		status.State, status.Detail = policy.Error, s.refusal.Error()
	case s.unanswered && b.state.Problem != "":
		status.State, status.Detail = policy.Pending, "waiting for the broker: "+b.state.Problem
	case s.unanswered && len(b.Peers.Warnings[b.settings.Name]) > 0:
		status.State, status.Detail = policy.Pending, "waiting for the subscription: "+strings.Join(b.Peers.Warnings[b.settings.Name], "; ")
	case s.unanswered && s.elsewhere:
		status.State, status.Detail = policy.Pending, "waiting for the node that holds the row to subscribe to it as it is here"
	case s.unanswered:
		status.State, status.Detail = policy.Pending, "waiting for the broker to grant the subscription"
	case s.lapsed != nil:
		status.State, status.Detail = policy.Pending, s.lapsed.Error()+"; it had granted it before, so what it still sends is forwarded"
	case s.awaited != "":
		status.State, status.Detail = policy.Pending, s.awaited
	default:
		status.Detail = strings.Join(slices.Concat(b.warnings, b.rowWarnings(rule, s)), "; ")
	}
	b.waiting = b.waiting || status.State == policy.Pending && (s.unanswered || s.lapsed == nil)
	b.statuses = append(b.statuses, status)
}

// patternsNamed is how many of a row's parked patterns its status names.
const patternsNamed = 3

// noteParking adds to the status of each row in error what becomes of its messages.
func noteParking(statuses []policy.Status, parked map[string][]string) {
	for i := range statuses {
		if status := &statuses[i]; status.Kind == policy.KindPolicy && status.State == policy.Error && parked[status.ID] != nil {
			patterns := slices.Compact(slices.Sorted(slices.Values(parked[status.ID])))
			status.Detail += "; until it is mended, the confirmed messages of " + strings.Join(patterns[:min(len(patterns), patternsNamed)], ", ") + " are parked"
		}
	}
}

func crossingWarnings(scope *policy.Scope, rule *policy.Rule) []string {
	if crossing, found := scope.Crossing(rule.Pattern); found {
		return []string{crossing.Warning(rule.Pattern)}
	}
	return nil
}

func (b *bridgePlan) bridgeWarnings() (warnings []string) {
	if b.state.Problem != "" {
		warnings = append(warnings, "the broker is away: "+b.state.Problem)
	}
	if b.Mesh.MeshProblem != "" {
		warnings = append(warnings, "the mesh is away: "+b.Mesh.MeshProblem)
	}
	if b.Mesh.DiskProblem != "" {
		warnings = append(warnings, b.Mesh.DiskProblem)
	}
	return slices.Concat(warnings, b.Peers.Warnings[b.settings.Name], b.state.Warnings, GivenUp(b.settings))
}

// GivenUp names the guarantees that a bridge's settings give up.
func GivenUp(settings config.Bridge) (warnings []string) {
	if settings.Clean() {
		warnings = append(warnings, "the session is clean, so what is sent while Sluice is disconnected, or is unconfirmed then, is lost")
	}
	if !settings.MQTT5() {
		warnings = append(warnings, "MQTT 3.1.1 carries no properties, no expiry and no retain flag on live messages")
	}
	return warnings
}

func (b *bridgePlan) rowWarnings(rule *policy.Rule, s grant) []string {
	warnings := slices.Concat(s.notes, b.Mesh.Warnings[rule.ID], b.Commands.Warnings[rule.ID])
	if s.granted < rule.SubscribeQoS() {
		warnings = append(warnings, fmt.Sprintf("the broker granted only QoS %d", s.granted))
	}
	if !rule.Ordered && rule.Inbound() && b.state.NoSharing && b.settings.Shared != config.ShareNever && !b.settings.SingleConnection {
		warnings = append(warnings, "the broker has no shared subscriptions, so one node forwards this unordered row: set shared = false to accept that")
	}
	if rule.Caches() && rule.Inbound() && b.Mesh.Cache.Full {
		warnings = append(warnings, "the cache is full, so some retained values are missing: raise max_size under [cache]")
	}
	if !rule.Audience.Open() {
		warnings = append(warnings, b.enforcedBy("subscribers"))
	}
	if !rule.Commanders.Open() {
		warnings = append(warnings, b.enforcedBy("publishers"))
	}
	return warnings
}
