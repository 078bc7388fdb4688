package route

import (
	"errors"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
)

// addOutbound returns the scope in which a bridge's rows judge what comes from the mesh. A topic has one winning
// row whichever way it flows, so it shares their index, and has routes of its own only for those that listen.
func (t *Table) addOutbound(bridge *Bridge, rows *Scope) *Scope {
	s := &Scope{index: rows.index, routes: rows.routes, unmatched: rows.unmatched, rules: rows.rules, listening: map[int]*Route{}}
	origin := message.Origin{Bridge: rows.unmatched.Origin.Bridge, Pool: RowsPool, Direction: message.Out}
	for position, spec := range bridge.Specs {
		if !spec.Listens() {
			continue
		}
		spec.Outputs, spec.Refused, spec.Elsewhere, spec.Standby = bridge.Inputs[position], false, false, false
		r := newRoute(spec, &Bridge{MaxPayload: bridge.MaxPayload}, origin, t.Policies)
		r.Cache, r.confirms = CacheNone, confirmation{all: spec.QoS != policy.QoS0}
		r.Number, t.routes, t.outbound = len(t.routes), append(t.routes, &r), append(t.outbound, &r)
		s.listening[position] = &r
	}
	return s
}

// Outbound returns the routes that take samples from the mesh, on every bridge.
func (t *Table) Outbound() []*Route { return t.outbound }

// Listens reports whether an outbound route matches a topic, whether or not it wins.
func (s *Scope) Listens(name []byte) bool {
	return s.index.First(name, func(position int) bool { return s.listening[position] != nil }) != topic.None
}

var (
	errFlowsOut = errors.New("its row sends the topic from the mesh to the broker, and not back")
	errFlowsIn  = errors.New("its row sends the topic from the broker to the mesh, and not back")
	errEcho     = errors.New("it is the echo of a message that Sluice published")
)

// wrongWay says why a message that a route wins does not flow under it, or is nil.
func (s *Scope) wrongWay(r *Route, m *message.Message) error {
	switch {
	case r.Fate == message.Denied || r.Fate == message.NoPolicy:
	case s.listening != nil && !r.Outbound():
		return errFlowsIn
	case s.listening != nil:
	case !r.inbound:
		return errFlowsOut
	case len(m.Properties) > 0 && r.policies.Stamper.Made(m.Properties.User(message.StampProperty), m.Payload):
		return errEcho
	}
	return nil
}

// Retains reports whether an outbound message is published as a retained one, given the flag in its attachment.
func (r *Route) Retains(flagged bool) bool { return r.Row.Caches() || flagged && r.flag == flagPassed }

// Life returns how much longer a message of some age may live, if that is limited.
func (r *Route) Life(m *message.Message, age time.Duration) (left time.Duration, limited bool) {
	life := time.Duration(m.Expiry) * time.Second
	if life == 0 || r.maxAge > 0 && r.maxAge < life {
		life = r.maxAge
	}
	return life - age, life > 0
}

// Unmatched returns the route of the topics that no row matches.
func (t *Table) Unmatched(origin message.Origin) *Route { return t.Scope(origin).unmatched }

// Stamper returns the org's.
func (r *Route) Stamper() message.Stamper { return r.policies.Stamper }
