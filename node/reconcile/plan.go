package reconcile

import (
	"cmp"
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward"
	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Inputs is all that a plan depends on.
type Inputs struct {
	*Compiled
	Bridges  map[string]bridge.State // a missing one has not been reached
	Mesh     forward.State
	Commands Commands
	Peers    Peers
}

// Peers is what the other nodes mean for this one.
type Peers struct {
	Warnings map[string][]string // by bridge
	// Second holds the bridges on which another node serves the cached values of rows that have no holder.
	Second map[string]bool
	// Unpublished says, by bridge, why no node publishes this one's commands.
	Unpublished map[string]string
}

// Result is what should be in force.
type Result struct {
	Routes        *route.Table
	Subscriptions map[string][]bridge.Subscription // by bridge
	Statuses      []policy.Status
	// Settled says that no row in force is pending, but for those that wait for one broker while another is there.
	Settled bool
}

// Plan is a pure function.
func Plan(in Inputs) Result {
	policies := in.Table
	result, routes := planBridges(in)
	result.Routes = route.NewTable(policies, routes)
	return result
}

// Statuses returns those of a node that has not reached its brokers. It builds no routes.
func (c *Compiled) Statuses() []policy.Status {
	result, _ := planBridges(Inputs{Compiled: c})
	return result.Statuses
}

// planBridges is Plan, with what the routes are to be built from in their place.
func planBridges(in Inputs) (Result, map[string]route.Bridge) {
	result := Result{Subscriptions: map[string][]bridge.Subscription{}, Statuses: in.workspaceStatuses()}
	routes, parked := map[string]route.Bridge{}, map[string][]string{}
	anyUp, waiting, waitingForAway := false, false, false
	for _, settings := range in.Config.Bridges {
		b := bridgePlan{Inputs: &in, settings: settings, state: in.Bridges[settings.Name], statuses: result.Statuses, parked: parked, inputs: map[int][]route.Output{}}
		b.state.NoIDs = b.state.NoIDs || !settings.MQTT5()
		b.warnings = b.bridgeWarnings()
		planned := route.Bridge{Rows: in.Scopes[settings.Name], FlagMeansReplay: settings.FlagMeansReplay(), Expiry: settings.ExpiryInterval.Std(), MaxPayload: uint32(in.Config.MaxMessageSize)}
		planned.Specs, planned.Departed = b.planRows()
		planned.Inputs = b.inputs
		for position, pool := range entryPools(settings.Entries, b.state.Held) {
			planned.Entries = append(planned.Entries, b.planEntry(position, pool))
		}
		routes[settings.Name], result.Subscriptions[settings.Name], result.Statuses = planned, b.subscriptions, b.statuses
		away := b.state.Problem != "" && b.state.Problem != bridge.Connecting
		anyUp, waiting, waitingForAway = anyUp || !away, waiting || b.waiting && !away, waitingForAway || b.waiting && away
	}
	noteParking(result.Statuses, parked)
	result.Settled = !waiting && (anyUp || !waitingForAway)
	return result, routes
}

// bridgePlan is the making of one bridge's part.
type bridgePlan struct {
	*Inputs
	settings config.Bridge
	state    bridge.State
	warnings []string // those that hold for every row

	subscriptions []bridge.Subscription
	inputs        map[int][]route.Output // see route.Bridge
	statuses      []policy.Status
	waiting       bool                // a row is pending, and can be expected to get further
	parked        map[string][]string // the patterns whose messages park, by the id of their row
}

// grant is what the broker has said to a rule's subscriptions.
type grant struct {
	unanswered bool
	elsewhere  bool // another node holds the rule
	refusal    *bridge.Refusal
	lapsed     *bridge.Refusal // of a filter that the session was granted before
	granted    byte
	epoch      uint64
	// awaited is what else the rule waits for, if anything.
	awaited string
	notes   []string
	// problem is why the rule is in error on this bridge alone.
	problem error
}

// add makes a grant also wait for another, or fail with it.
func (s *grant) add(other grant) {
	s.unanswered, s.refusal, s.awaited = s.unanswered || other.unanswered, cmp.Or(s.refusal, other.refusal), cmp.Or(s.awaited, other.awaited)
	s.problem = cmp.Or(s.problem, other.problem)
}

// grants holds one for each rule of a scope. Most are as the one before, and share it.
type grants struct {
	byRule map[*policy.Rule]*grant
	last   *grant
}

func (g *grants) set(rule *policy.Rule, s grant) {
	if g.last == nil || !g.last.readsAs(&s) {
		g.last = new(s)
	}
	g.byRule[rule] = g.last
}

func (g *grants) of(rule *policy.Rule) (_ grant, found bool) {
	if s := g.byRule[rule]; s != nil {
		return *s, true
	}
	return grant{}, false
}

// readsAs reports whether two grants give a rule the same status, with nothing to say of its own.
func (s *grant) readsAs(other *grant) bool {
	plain := func(s *grant) bool { return s.refusal == nil && s.lapsed == nil && s.notes == nil && s.problem == nil }
	return plain(s) && plain(other) && s.unanswered == other.unanswered && s.elsewhere == other.elsewhere && s.granted == other.granted && s.awaited == other.awaited
}

// want adds subscriptions to the plan, and returns how they stand.
func (b *bridgePlan) want(subscriptions ...bridge.Subscription) grant {
	s := grant{granted: 2}
	for _, wanted := range subscriptions {
		wanted.Attempt += b.Snapshot.Saved
		answer, answered := b.state.AnswerAt(wanted.Place())
		if answered && answer.Fence == wanted.Fence { // the bridge's strings, so that the plan holds no copies
			wanted.Text, wanted.Fence = answer.Text, answer.Fence
		}
		b.subscriptions = append(b.subscriptions, wanted)
		switch {
		case !answered || answer.Filter != wanted.Filter || answer.Refusal != nil && answer.Attempt != wanted.Attempt:
			s.unanswered = true
		case answer.Lapsed:
			s.lapsed = answer.Refusal
		case answer.Refusal != nil:
			s.refusal = answer.Refusal
		default:
			s.granted, s.epoch = min(s.granted, answer.Granted), answer.Epoch
		}
	}
	return s
}

func (b *bridgePlan) planRows() (specs, departed []route.Spec) {
	scope := b.Scopes[b.settings.Name]
	placer, answers := newPlacer(b.settings, b.state, scope), b.planAnswers(scope)
	specs = make([]route.Spec, len(scope.Rules))
	grants := grants{byRule: make(map[*policy.Rule]*grant, len(specs))}
	b.subscriptions = slices.Grow(b.subscriptions, len(specs)+len(b.settings.Entries))
	for position, rule := range scope.Rules {
		spec := &specs[position]
		spec.Rule, spec.Unguarded = rule, b.unguarded(rule)
		if rule.ROS2 != nil && rule.Listens() {
			b.inputs[position] = b.outputs[keyOf(rule.Row)].outputs
		}
		underBroader := func() bool {
			return slices.ContainsFunc(scope.Broader(position), func(other int) bool { return scope.Rules[other].Subscribes() })
		}
		if rule.Problem != nil && len(b.state.Held) > 0 && (rule.Subscribes() || underBroader()) {
			b.parked[rule.ID] = append(b.parked[rule.ID], rule.Pattern)
		}
		if !rule.Subscribes() {
			grants.set(rule, grant{granted: 2})
			if rule.StandsFor != nil {
				grants.set(rule.StandsFor, grant{problem: rule.Problem})
			}
			continue
		}
		placed := placer.place(position)
		b.want(placed.trial...)
		s, first := b.want(placed.subscriptions...), placed.subscriptions[0]
		spec.Elsewhere = b.state.Elsewhere[first.Member]
		spec.Standby = spec.Elsewhere || !b.state.Here[first.Member] && b.Peers.Second[b.settings.Name]
		s.elsewhere = spec.Elsewhere
		spec.Subscribed, spec.SubscriptionID, spec.Pool, spec.Settled = true, first.ID, first.Pool, b.state.Settled[first.Fence]
		spec.Refused = s.refusal != nil
		if rule.ROS2 != nil {
			spec.Outputs = b.outputs[keyOf(rule.Row)].outputs
		}
		if rule.Caches() && !spec.Refused {
			spec.Feed = b.planCache(rule, first, &s)
		}
		if rule.StandsFor != nil {
			grants.set(rule.StandsFor, grant{problem: rule.Problem})
			continue
		}
		if !spec.Settled && !s.unanswered && underBroader() {
			s.awaited = "taking its topics over from a broader row, whose backlog is draining"
		}
		if placed.lacking {
			s.notes = append(s.notes, "another node has other rows, so this one has no single holder and may come out of order: give every node the same policies")
		}
		grants.set(rule, s)
	}
	for _, rule := range b.Rules {
		if rule.Bridge == "" || rule.Bridge == b.settings.Name {
			s, inScope := grants.of(rule)
			s.notes = append(s.notes, crossingWarnings(scope, rule)...)
			if inScope && rule.Forwards() {
				s.awaited = cmp.Or(b.awaitedRouter(rule), s.awaited, b.awaitedForCommands(rule))
				s.add(answers(rule))
			}
			b.report(rule, s, inScope)
		}
	}
	return specs, placer.departed(b.subscriptions)
}

// planCache adds a cache row's feed, and returns its epoch.
func (b *bridgePlan) planCache(rule *policy.Rule, own bridge.Subscription, s *grant) uint64 {
	if !b.settings.SingleConnection {
		own = feed(rule)
	}
	fed := b.want(own)
	load := b.Mesh.Cache.Loads[cache.Filter{Bridge: b.settings.Name, Pattern: rule.Pattern}]
	switch {
	case fed.refusal != nil:
		s.notes = append(s.notes, "no retained value is cached, because "+fed.refusal.Error())
		return 0
	case load.Feed == 0:
		s.awaited = "loading the broker's retained values"
	case load.Feed != fed.epoch:
		s.notes = append(s.notes, "the retained values are being loaded again after a gap")
	case load.Warning != "":
		s.notes = append(s.notes, load.Warning)
	}
	return fed.epoch
}

func (b *bridgePlan) planEntry(position, pool int) route.Spec {
	spec := route.Spec{Rule: b.Entries[b.settings.Name][position], Entry: &b.settings.Entries[position], Subscribed: true, Pool: pool}
	var s grant
	subscriptions := entrySubscriptions(b.settings, *spec.Entry, pool)
	parks := !spec.Forwards() && slices.Contains(b.state.Held, subscriptions[0].Place())
	if spec.Forwards() || parks {
		s = b.want(subscriptions...)
		spec.Refused = s.refusal != nil
	}
	if parks {
		b.parked[spec.ID] = []string{spec.Pattern}
	}
	b.report(spec.Rule, s, true)
	return spec
}
