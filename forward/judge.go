package forward

import (
	"errors"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// winner returns the most specific route for a topic. It is never nil.
func (s *Scope) winner(name []byte) *Route {
	if position := s.Index.Best(name); position != topic.None {
		return &s.Routes[position]
	}
	return s.unmatched
}

// surplus reports whether a copy came under a broad route while a narrower one gets its twin.
// A copy that no route claims, current or departed, is never surplus.
func (s *Scope) surplus(m *message.Message, pool int) bool {
	var departed *Route
	if d := s.Departed; d != nil {
		if position := d.Index.First(m.Topic, func(position int) bool { return d.Routes[position].claims(m, pool) }); position != topic.None {
			departed = &d.Routes[position]
		}
	}
	twin := false
	claimant := s.Index.First(m.Topic, func(position int) bool {
		route := &s.Routes[position]
		if route.claims(m, pool) || departed != nil && topic.Compare(departed.Pattern, route.Pattern) <= 0 {
			return true
		}
		twin = twin || route.Settled
		return false
	})
	return twin && (claimant != topic.None || departed != nil)
}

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

var errNotListed = errors.New("the publisher is not on the row's publishers list")

// admit applies the row's action and its publishers list.
func (r *Route) admit(m *message.Message) (message.Fate, error) {
	if r.fate != message.Forwarded || !r.Guarded() {
		return r.fate, nil
	}
	if !r.Admits(r.routes.Table.Identity.Username.Read(m.Topic, m.Properties.User)) {
		return message.ACL, errNotListed
	}
	return message.Forwarded, nil
}

// rejudge returns the route that a stored message has now. An unknown bridge reads as a row in error.
func (r *Routes) rejudge(origin message.Origin, m *message.Message) (*Route, message.Fate, error) {
	scope := r.scope(origin)
	if scope == nil {
		return nil, message.PolicyError, errors.New("its bridge is no longer configured")
	}
	route := scope.winner(m.Topic)
	fate, why := route.admit(m)
	return route, fate, why
}

// expired reports whether a message has waited too long to be forwarded.
func (r *Route) expired(m *message.Message, age time.Duration) bool {
	return r.outlived(m, age) || m.Expiry == 0 && r.bridge.Expiry > 0 && age > r.bridge.Expiry
}

// outlived reports whether a message is past its own expiry or the row's max_age_ms.
func (r *Route) outlived(m *message.Message, age time.Duration) bool {
	return m.Expiry > 0 && age > time.Duration(m.Expiry)*time.Second || r.MaxAgeMS > 0 && age > time.Duration(r.MaxAgeMS)*time.Millisecond
}
