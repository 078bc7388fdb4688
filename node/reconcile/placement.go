package reconcile

import (
	"slices"
	"strconv"
	"strings"
	"sync"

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
	settings   config.Bridge
	state      bridge.State
	scope      *policy.Scope
	pools      []int // by position; zero for a rule that subscribes to nothing
	ids        []uint32
	highest    map[int]byte // see highestInside
	heldShares func() map[bridge.Place]bool
}

func newPlacer(settings config.Bridge, state bridge.State, scope *policy.Scope) *placer {
	p := &placer{settings, state, scope, make([]int, len(scope.Rules)), make([]uint32, len(scope.Rules)), map[int]byte{}, sync.OnceValue(func() map[bridge.Place]bool {
		held := map[bridge.Place]bool{}
		for _, place := range state.Held {
			if strings.HasPrefix(place.Text, "$share/") {
				held[place] = true
			}
		}
		return held
	})}
	switch {
	case !state.NoIDs:
		p.identify()
	case !settings.SingleConnection:
		p.separate()
	}
	return p
}

// shares reports whether a pattern can be shared. Mosquitto grants a share of one that starts with $, and sends nothing.
func (p *placer) shares(pattern string) bool {
	return p.settings.Shared != config.ShareNever && !p.state.NoSharing && pattern[0] != '$'
}

// text is a pattern's filter, shared if it can be.
func (p *placer) text(pattern string) string {
	if p.shares(pattern) {
		return "$share/" + p.settings.Group + "/" + pattern
	}
	return pattern
}

// losesShares reports whether a filter with one holder is safer plain: Mosquitto forgets shares when it restarts,
// and a broker of MQTT 3.1.1 may grant one that it never serves.
func (p *placer) losesShares() bool {
	return p.settings.Shared == config.ShareAuto && (p.state.Mosquitto || !p.settings.MQTT5())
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
		_, pattern := topic.SplitPrefix([]byte(place.Text))
		held[string(pattern)] = append(held[string(pattern)], place.Pool)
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
		for _, pool := range slices.Sorted(slices.Values(held[rule.Pattern])) {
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

// A placement is where a rule is subscribed.
type placement struct {
	subscriptions []bridge.Subscription
	// trial is a subscription that would be better, and that the rule does not wait for.
	trial []bridge.Subscription
	// lacking says that the rule is on an own session only because the holder of its common one has other rows.
	lacking bool
}

// place puts the rule at a position on a common session, where it has one holder. Only an unordered
// rule that can be shared goes on each of the node's own.
func (p *placer) place(position int) placement {
	if p.settings.SingleConnection {
		return placement{subscriptions: []bridge.Subscription{p.onSingle(position)}}
	}
	rule := p.scope.Rules[position]
	shared := bridge.Subscription{
		Member:  bridge.Member{Pool: p.pools[position], Number: 1 + int(bridge.PatternHash(rule.Pattern)>>32%uint64(p.settings.PoolSize))},
		Filter:  bridge.Filter{Text: p.text(rule.Pattern), QoS: rule.SubscribeQoS(), ID: p.ids[position], KeepFlag: true},
		Attempt: rule.Rev, Assumes: p.state.Features,
	}
	shared.Fence = shared.Text
	if p.state.NoIDs { // there a copy is known by its pool, so a move is a new handover
		shared.Fence += " " + strconv.Itoa(shared.Pool)
	}
	if !rule.Ordered && p.shares(rule.Pattern) {
		return placement{subscriptions: onEachMember(shared, p.settings.PoolSize)}
	}

	own := shared
	shared.Common = true
	best := shared
	if p.losesShares() {
		best.Text = rule.Pattern
	}
	trial := best
	trial.Fence = ""
	answer, answered := p.state.AnswerAt(best.Place())
	switch {
	// A broker's ACL may allow the shared form alone. That stays until the plain one is granted.
	case best != shared && (answer.Refusal != nil && !answer.Lapsed || !answered && p.heldShares()[shared.Place()]):
		return placement{subscriptions: []bridge.Subscription{shared}, trial: []bridge.Subscription{trial}}
	case p.state.Lacking[best.Place()]:
		return placement{[]bridge.Subscription{own}, []bridge.Subscription{trial}, true}
	}
	return placement{subscriptions: []bridge.Subscription{best}}
}

// onSingle is a rule's subscription on a bridge's one connection. Without identifiers, nothing would tell
// two copies apart there, so the rules that lie inside another all rely on its subscription.
func (p *placer) onSingle(position int) bridge.Subscription {
	qos := p.scope.Rules[position].SubscribeQoS()
	if p.state.NoIDs {
		position = p.outermost(position)
		qos = p.highestInside(position)
	}
	rule := p.scope.Rules[position]
	return bridge.Subscription{
		Member: bridge.SingleMember, Filter: bridge.Filter{Text: rule.Pattern, QoS: qos, ID: p.ids[position]},
		Attempt: rule.Rev, Assumes: p.state.Features, Fence: rule.Pattern,
	}
}

// outermost returns the broadest subscribing rule that covers the one at a position, which may be itself.
func (p *placer) outermost(position int) int {
	for _, other := range p.scope.Broader(position) {
		if p.scope.Rules[other].Subscribes() && topic.Covers(p.scope.Rules[other].Pattern, p.scope.Rules[position].Pattern) {
			position = other
		}
	}
	return position
}

// highestInside is the highest QoS among the rules that the one at a position covers.
func (p *placer) highestInside(position int) byte {
	qos, known := p.highest[position]
	if known {
		return qos
	}
	outer := p.scope.Rules[position].Pattern
	for _, other := range p.scope.Index.Overlapping(outer) {
		if rule := p.scope.Rules[other]; rule.Subscribes() && topic.Covers(outer, rule.Pattern) {
			qos = max(qos, rule.SubscribeQoS())
		}
	}
	p.highest[position] = qos
	return qos
}

// departed returns routes for what the broker holds and the plan no longer wants. Without
// them, the last copies under a broad row that was removed would repeat the narrower rows' messages.
func (p *placer) departed(wanted []bridge.Subscription) (specs []route.Spec) {
	if len(p.state.Held) == 0 {
		return nil
	}
	staying := make(map[bridge.Place]bool, len(wanted))
	for _, s := range wanted {
		staying[s.Place()] = true
	}
	for _, place := range p.state.Held {
		if staying[place] || place.Pool < confirmedPool || place.Pool%layerStep > highPool%layerStep {
			continue
		}
		_, pattern := topic.SplitPrefix([]byte(place.Text))
		spec := route.Spec{Rule: &policy.Rule{Row: new(policy.NewRow(string(pattern)))}, Subscribed: true, Pool: place.Pool}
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

// feed is the plain subscription that keeps a cache row's values current. The row's own may be another node's.
func feed(rule *policy.Rule) bridge.Subscription {
	return bridge.Subscription{
		Member: bridge.Member{Pool: bridge.FeedPool, Number: 1}, Attempt: rule.Rev,
		Filter: bridge.Filter{Text: rule.Pattern, QoS: 1, KeepFlag: true},
	}
}
