// Package route holds the route table, and the one function that decides a message's fate.
package route

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

// RowsPool stands for every pool that is not an entry's, in the origin of a route and of a stored message.
const RowsPool = config.MaxEntries

// Bridge describes the routes of one broker to NewTable.
type Bridge struct {
	Rows *policy.Scope
	// Specs says how each of the rows stands on the broker, by position.
	Specs []Spec
	// Inputs holds the rows' typed entries for what comes from the mesh, by position.
	Inputs map[int][]Output
	// Departed holds the subscriptions that are on their way out. They win nothing, and only tell their copies apart.
	Departed []Spec
	// Entries each forward what comes from their own pool.
	Entries []Spec

	// FlagMeansReplay is true of MQTT 3.1.1, where only stored messages, sent on subscribing, have the retain flag.
	FlagMeansReplay bool
	// Expiry is how long a message without an expiry of its own may wait. Zero is for ever.
	Expiry time.Duration
	// MaxPayload is the size of the largest payload that is forwarded. Zero leaves that to the source.
	MaxPayload uint32
}

// Table is all that the message path needs to know of the policies. It never changes.
type Table struct {
	Policies *policy.Table

	routes, outbound []*Route
	bridges          map[string]*bridgeScopes
	unknown          *Scope             // of a bridge that is not configured
	refused          map[[2]string]bool // bridge and row id
	custody          uint64             // sums up which rows are other nodes'
}

type bridgeScopes struct {
	rows, outbound *Scope
	entries        map[int]*Scope // by pool
	orphan         *Scope         // of a pool whose entry is gone
}

// Scope is the routes that compete for the messages of one origin.
type Scope struct {
	index     *topic.Index // positions in it are positions in routes
	routes    []Route
	unmatched *Route

	rules     *policy.Scope // nil unless these are a bridge's rows
	departed  *Scope
	listening map[int]*Route // by position; nil unless it judges what comes from the mesh
	rows      *Scope         // for an entry, the rows whose denies hold for it
	// parked is an entry's route while a row in error decides whether a deny holds. Under that row's own route, a message would lose its origin.
	parked *Route
}

// noRule is the rule of the topics that no row matches. All tables share it.
var noRule = &policy.Rule{Row: &policy.Row{}}

var (
	errUnknownBridge = errors.New("its bridge is no longer configured")
	errDenyUndecided = errors.New("a deny covers the topic, and the row that decides it is in error")
)

// NewTable builds the table for some bridges, by name.
func NewTable(policies *policy.Table, bridges map[string]Bridge) *Table {
	t := &Table{Policies: policies, bridges: map[string]*bridgeScopes{}, refused: map[[2]string]bool{}}
	t.unknown = t.addScope(&Bridge{}, message.Origin{}, nil, topic.NewIndex(nil))
	t.unknown.unmatched.Fate, t.unknown.unmatched.Rule = message.PolicyError, &policy.Rule{Row: noRule.Row, Problem: errUnknownBridge}
	for name, bridge := range bridges {
		origin := message.Origin{Bridge: name, Pool: RowsPool}
		scopes := &bridgeScopes{
			rows: t.addScope(&bridge, origin, bridge.Specs, bridge.Rows.Index), entries: map[int]*Scope{},
			orphan: t.addScope(&bridge, origin, nil, t.unknown.index),
		}
		scopes.rows.rules, scopes.rows.departed = bridge.Rows, departedScope(bridge.Departed)
		scopes.outbound = t.addOutbound(&bridge, scopes.rows)
		for _, entry := range bridge.Entries {
			scope := t.addScope(&bridge, message.Origin{Bridge: name, Pool: entry.Pool}, []Spec{entry}, topic.NewIndex([]string{entry.Pattern}))
			scope.rows, scope.parked, scopes.entries[entry.Pool] = scopes.rows, t.addParked(scope.routes[0]), scope
		}
		t.bridges[name] = scopes
	}
	return t
}

func (t *Table) addScope(bridge *Bridge, origin message.Origin, specs []Spec, index *topic.Index) *Scope {
	routes := make([]Route, len(specs)+1)
	t.routes = slices.Grow(t.routes, len(routes))
	for i := range routes {
		spec := Spec{Rule: noRule}
		if i < len(specs) {
			spec = specs[i]
		}
		routes[i] = newRoute(spec, bridge, origin, t.Policies)
		routes[i].Number, t.routes = len(t.routes), append(t.routes, &routes[i])
		if spec.Standby {
			t.custody += xxh3.HashString(origin.Bridge + spec.Pattern + strconv.FormatBool(spec.Elsewhere))
		}
		if spec.Refused || spec.Unguarded {
			t.refused[[2]string{origin.Bridge, spec.ID}] = true
		}
	}
	unmatched := &routes[len(specs)]
	unmatched.Fate = message.NoPolicy
	return &Scope{index: index, routes: routes[:len(specs)], unmatched: unmatched}
}

func (t *Table) addParked(r Route) *Route {
	r.Rule, r.Entry, r.Fate = &policy.Rule{Row: r.Row, Problem: errDenyUndecided}, nil, message.PolicyError
	r.Number, t.routes = len(t.routes), append(t.routes, &r)
	return &r
}

func departedScope(specs []Spec) *Scope {
	if len(specs) == 0 {
		return nil
	}
	routes, patterns := make([]Route, len(specs)), make([]string, len(specs))
	for i, spec := range specs {
		routes[i].Spec, patterns[i] = spec, spec.Pattern
	}
	return &Scope{index: topic.NewIndex(patterns), routes: routes}
}

// Routes returns every route that Decide can give, in the order of their numbers.
func (t *Table) Routes() []*Route { return t.routes }

// Scope returns the routes for the messages of an origin.
func (t *Table) Scope(origin message.Origin) *Scope {
	switch bridge := t.bridges[origin.Bridge]; {
	case bridge == nil:
		return t.unknown
	case origin.Direction == message.Out:
		return bridge.outbound
	case origin.Pool >= RowsPool:
		return bridge.rows
	case bridge.entries[origin.Pool] != nil:
		return bridge.entries[origin.Pool]
	default:
		return bridge.orphan
	}
}

// DecidesAs reports whether two tables give every message the same fate, and this node the same part in it.
// They then differ only in how subscriptions stand.
func (t *Table) DecidesAs(other *Table) bool {
	return t.Policies == other.Policies && maps.Equal(t.refused, other.refused) && t.custody == other.custody
}
