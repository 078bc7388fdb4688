package route

import (
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// Surplus reports whether a message is only a further copy, given the route that wins it and the pool that it came from.
//
// A broker sends one copy for each matching subscription. The one under a broad route is surplus while a
// narrower route gets its twin. A copy that no route claims, current or departed, is never surplus.
func (s *Scope) Surplus(winner *Route, m *message.Message, pool int) bool {
	switch {
	case m.Fate == message.Surplus || winner.Replayed(m):
		return true
	case s.rules == nil, winner.claims(m, pool) && !s.rules.AnyCrossed():
		return false
	}
	var departed *Route
	if d := s.departed; d != nil {
		if position := d.index.First(m.Topic, func(position int) bool { return d.routes[position].claimsDeparted(m, pool) }); position != topic.None {
			departed = &d.routes[position]
		}
	}
	twin := false
	claimant := s.index.First(m.Topic, func(position int) bool {
		route := &s.routes[position]
		if route.claims(m, pool) || departed != nil && topic.Compare(departed.Pattern, route.Pattern) <= 0 {
			return true
		}
		twin = twin || route.Settled
		return false
	})
	return twin && (claimant != topic.None || departed != nil)
}

// claimsDeparted is claims for a subscription that is on its way out. EMQX adds the identifier
// as it sends a copy, so one that was under way at the UNSUBSCRIBE has none.
func (r *Route) claimsDeparted(m *message.Message, pool int) bool {
	return r.claims(m, pool) || m.SubscriptionID == 0 && pool == r.Pool
}

// claims reports whether a copy came under the route's subscription.
func (r *Route) claims(m *message.Message, pool int) bool {
	switch {
	case !r.Subscribed:
		return false
	case m.Merged:
		for property := range m.Properties.All {
			if property.Kind == message.SubscriptionID && property.Number == r.SubscriptionID {
				return true
			}
		}
		return false
	}
	return m.SubscriptionID == r.SubscriptionID && (r.SubscriptionID != 0 || pool == r.Pool)
}
