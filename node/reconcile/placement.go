package reconcile

import (
	"slices"
	"strconv"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// The policies' pools, as entry indexes of client ids. These, the hash and the
// placement below must never change: brokers keep sessions and queued messages under them.
const (
	confirmedPool  = bridge.ConfirmedPool
	bestEffortPool = bridge.BestEffortPool
	highPool       = bridge.HighPool
	// Without subscription ids, rows that overlap go in further layers of pools.
	layerStep = 10
)

func poolOf(rule *policy.Rule) int {
	switch {
	case rule.Priority == policy.High:
		return highPool
	case rule.QoS == policy.QoS0:
		return bestEffortPool
	}
	return confirmedPool
}

// placer decides where one bridge's subscriptions go.
type placer struct {
	settings config.Bridge
	state    bridge.State
	scope    *policy.Scope
	pools    []int // by position; zero for a rule that subscribes to nothing
	ids      []uint32
}

func newPlacer(settings config.Bridge, state bridge.State, scope *policy.Scope) *placer {
	p := &placer{settings, state, scope, make([]int, len(scope.Rules)), make([]uint32, len(scope.Rules))}
	if state.NoIDs {
		p.separate()
	} else {
		p.identify()
	}
	return p
}

// shares is false for a pattern that starts with $, since Mosquitto grants a share of one and sends nothing.
func (p *placer) shares(pattern string) bool {
	return p.settings.Shared != config.ShareNever && !p.state.NoSharing && pattern[0] != '$'
}

func (p *placer) text(pattern string) string {
	if p.shares(pattern) {
		return "$share/" + p.settings.Group + "/" + pattern
	}
	return pattern
}

// identify gives each rule an id that depends on its pattern alone, so that it
// outlasts a restart and even the state folder. Only rules that overlap need different ones.
func (p *placer) identify() {
	holder := make(map[uint32]int, len(p.ids))
	for position, rule := range p.scope.Rules {
		if !rule.Subscribes() {
			continue
		}
		id := bridge.SubscriptionID(rule.Pattern)
		if other, taken := holder[id]; taken && slices.Contains(p.scope.Index.Overlapping(rule.Pattern), other) {
			id = id%bridge.MaxSubscriptionID + 1
		}
		p.pools[position], p.ids[position], holder[id] = poolOf(rule), id, position
	}
}

// separate keeps rules that overlap out of each other's pool, so that the
// connection tells their copies apart. A rule stays where the broker holds it.
func (p *placer) separate() {
	held := map[string][]int{}
	for _, place := range p.state.Held {
		held[place.Text] = append(held[place.Text], place.Pool)
	}
	claim := func(position, pool int) bool {
		rivals := p.scope.Index.Overlapping(p.scope.Rules[position].Pattern)
		if slices.ContainsFunc(rivals, func(rival int) bool { return p.pools[rival] == pool }) {
			return false
		}
		p.pools[position] = pool
		return true
	}
	for position, rule := range p.scope.Rules {
		for _, pool := range slices.Sorted(slices.Values(held[p.text(rule.Pattern)])) {
			if rule.Subscribes() && pool >= confirmedPool && pool%layerStep == poolOf(rule)%layerStep && claim(position, pool) {
				break
			}
		}
	}
	for position, rule := range p.scope.Rules {
		for pool := poolOf(rule); rule.Subscribes() && p.pools[position] == 0; pool += layerStep {
			claim(position, pool)
		}
	}
}

// subscriptions returns those of the rule at a position: one for an ordered rule, else one on each member.
func (p *placer) subscriptions(position int) []bridge.Subscription {
	rule := p.scope.Rules[position]
	s := bridge.Subscription{
		Member:  bridge.Member{Pool: p.pools[position], Number: 1 + int(bridge.PatternHash(rule.Pattern)>>32%uint64(p.settings.PoolSize))},
		Filter:  bridge.Filter{Text: p.text(rule.Pattern), QoS: rule.SubscribeQoS(), ID: p.ids[position], KeepFlag: true},
		Attempt: rule.Rev,
	}
	s.Fence = s.Text
	if p.state.NoIDs { // there a copy is known by its pool, so a move is a new handover
		s.Fence += " " + strconv.Itoa(s.Pool)
	}
	if rule.Ordered || !p.shares(rule.Pattern) {
		return []bridge.Subscription{s}
	}
	return onEachMember(s, p.settings.PoolSize)
}

// departed returns routes for what the broker holds and the plan no longer wants. Without
// them, the last copies under a broad row that was removed would repeat the narrower rows' messages.
func (p *placer) departed(wanted []bridge.Subscription) (specs []route.Spec) {
	staying := make(map[bridge.Place]bool, len(wanted))
	for _, s := range wanted {
		staying[bridge.Place{Member: s.Member, Text: s.Text}] = true
	}
	for _, place := range p.state.Held {
		if staying[place] || place.Pool < confirmedPool || place.Pool%layerStep > highPool%layerStep {
			continue
		}
		_, pattern := topic.SplitPrefix([]byte(place.Text))
		spec := route.Spec{Rule: &policy.Rule{Row: policy.NewRow(string(pattern))}, Subscribed: true, Pool: place.Pool}
		if !p.state.NoIDs {
			spec.SubscriptionID = bridge.SubscriptionID(spec.Pattern)
		}
		specs = append(specs, spec)
	}
	return specs
}

func onEachMember(s bridge.Subscription, size int) []bridge.Subscription {
	all := make([]bridge.Subscription, size)
	for i := range all {
		all[i], all[i].Number = s, i+1
	}
	return all
}

// feed is the plain subscription that keeps a cache row's values current. A shared one would see only this node's share.
func feed(rule *policy.Rule) bridge.Subscription {
	return bridge.Subscription{
		Member: bridge.Member{Pool: bridge.FeedPool, Number: 1}, Attempt: rule.Rev,
		Filter: bridge.Filter{Text: rule.Pattern, QoS: 1, KeepFlag: true},
	}
}
