package forward

import (
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

// Routes is all that the message path needs to know. Once applied, it never changes.
type Routes struct {
	Table    *policy.Table
	KeyScope string
	Bridges  map[string]*BridgeRoutes

	failing map[string]bool // ids of rows in error
}

// BridgeRoutes is the routes of one broker.
type BridgeRoutes struct {
	Policies Scope
	Entries  []Scope // each of one route, by pool
	// FlagMeansReplay is true of MQTT 3.1.1, where only stored messages, sent on subscribing, have the retain flag.
	FlagMeansReplay bool
	// Expiry is how long a message without an expiry of its own may wait. Zero is for ever.
	Expiry time.Duration
}

// Scope is routes that compete for topics. Positions in Index are positions in Routes.
type Scope struct {
	Index  *topic.Index
	Routes []Route
	// Departed holds the subscriptions that are on their way out. They win nothing, and only tell their copies apart.
	Departed *Scope

	unmatched *Route
}

// Route is a rule on one bridge.
type Route struct {
	*policy.Rule
	Outputs []*ros2.Output
	Entry   *config.Entry
	// Refused puts the row in error on this bridge.
	Refused bool

	// Subscribed routes get copies that carry SubscriptionID or, where it is zero, that come from Pool.
	Subscribed     bool
	SubscriptionID uint32
	Pool           int
	// Settled says that every copy under a broader route has a twin under this one.
	Settled bool
	// Feed is the epoch of the subscription that keeps the route's retained values current, or zero.
	Feed uint64

	// The rest is derived, so that the message path compares no strings.
	routes  *Routes
	bridge  *BridgeRoutes
	origin  message.Origin
	account *account
	outputs []*outputAccount
	fate    message.Fate
	lanes   [2]laneID // for QoS 0, and above
	retain  retention
}

type retention uint8

const (
	retainPassed retention = iota
	retainIgnored
	retainCached
	retainAlways // an entry with local.retain
)

// policyPools stands for all the pools that are not an entry's.
const policyPools = config.MaxEntries

func originOf(bridge string, pool int) message.Origin {
	return message.Origin{Bridge: bridge, Pool: min(pool, policyPools)}
}

// nothing is the scope of an entry that is no longer configured.
var nothing = topic.NewIndex(nil)

// bind fills in what is derived.
func (r *Routes) bind(accounts *accounts) {
	r.failing = map[string]bool{}
	for name, bridge := range r.Bridges {
		r.bindScope(&bridge.Policies, bridge, originOf(name, policyPools), accounts)
		for pool := range bridge.Entries {
			r.bindScope(&bridge.Entries[pool], bridge, originOf(name, pool), accounts)
		}
	}
}

func (r *Routes) bindScope(scope *Scope, bridge *BridgeRoutes, origin message.Origin, accounts *accounts) {
	scope.unmatched = &Route{routes: r, bridge: bridge, origin: origin, account: accounts.open("", ""), fate: message.NoPolicy}
	for i := range scope.Routes {
		route := &scope.Routes[i]
		route.routes, route.bridge, route.origin = r, bridge, origin
		route.account = accounts.open(route.ID, route.Pattern)
		route.outputs = route.account.setOutputs(route.Outputs)
		route.lanes, route.retain = route.chooseLanes(), route.chooseRetention()
		switch {
		case route.Problem != nil || route.Refused:
			route.fate, r.failing[route.ID] = message.PolicyError, true
		case route.Action == policy.Deny:
			route.fate = message.Denied
		}
	}
}

func (r *Route) chooseLanes() [2]laneID {
	quick, sure := bestEffort, confirmed
	if r.Priority == policy.High {
		quick, sure = highBestEffort, highConfirmed
	}
	qos := r.QoS
	if r.Entry != nil && r.Entry.Local.QoS != nil {
		qos = [...]string{policy.QoS0, policy.QoS1, policy.QoS1}[*r.Entry.Local.QoS]
	}
	switch {
	case qos == policy.QoS0:
		return [2]laneID{quick, quick}
	case qos == policy.QoS1, r.MaxHz > 0: // a topic's cap has to see all of its messages in one place
		return [2]laneID{sure, sure}
	}
	return [2]laneID{quick, sure}
}

func (r *Route) chooseRetention() retention {
	switch {
	case r.Retained == policy.RetainDrop:
		return retainIgnored
	case r.Retained == policy.RetainPass:
		return retainPassed
	case r.Entry != nil:
		return retainAlways
	}
	return retainCached
}

// scope returns the routes for messages of an origin, or nil if its bridge is unknown.
func (r *Routes) scope(origin message.Origin) *Scope {
	bridge := r.Bridges[origin.Bridge]
	switch {
	case bridge == nil:
		return nil
	case origin.Pool >= policyPools:
		return &bridge.Policies
	case origin.Pool < len(bridge.Entries):
		return &bridge.Entries[origin.Pool]
	}
	return &Scope{Index: nothing, unmatched: bridge.Policies.unmatched}
}

// each yields every route.
func (r *Routes) each(yield func(*Route) bool) {
	for _, bridge := range r.Bridges {
		for _, scope := range append([]Scope{bridge.Policies}, bridge.Entries...) {
			for i := range scope.Routes {
				if !yield(&scope.Routes[i]) {
					return
				}
			}
		}
	}
}
