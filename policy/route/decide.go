package route

import (
	"errors"
	"fmt"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// Decision is what the policies make of a message.
type Decision struct {
	Route *Route // never nil: a topic that no row matches has a route with no id
	Why   error  // more on the Fate, if there is more to say
	Fate  message.Fate
}

var errNotListed = errors.New("the publisher is not on the row's publishers list")

// Decide gives a message its fate. Forwarding, explaining and the console all ask here.
func (s *Scope) Decide(m *message.Message) Decision {
	decision := s.DecideUnread(m)
	if decision.Fate == message.Forwarded && decision.Route.Filter != nil {
		decision.Fate, decision.Why = decision.Route.sift(m)
	}
	return decision
}

// sift applies the row's when. Clearing a retained value always passes, or the last value that passed would stay for ever.
func (r *Route) sift(m *message.Message) (message.Fate, error) {
	if r.Filter == nil || r.Clears(m) {
		return message.Forwarded, nil
	}
	switch err := r.Filter.Check(m.Payload); {
	case err == nil:
		return message.Forwarded, nil
	case errors.Is(err, payload.ErrFiltered):
		return message.Filtered, err
	default:
		return message.InvalidPayload, err
	}
}

// Passes reports whether a message meets the row's when.
func (r *Route) Passes(m *message.Message) bool {
	fate, _ := r.sift(m)
	return fate == message.Forwarded
}

// DecideUnread is Decide for a message whose payload is not known, and is taken to meet the row's when.
func (s *Scope) DecideUnread(m *message.Message) Decision {
	r := s.winner(m.Topic)
	switch why := s.wrongWay(r, m); {
	case why != nil:
		return Decision{r, why, message.WrongWay}
	case m.Fate == message.TooLarge || r.maxPayload > 0 && m.Size > r.maxPayload:
		return Decision{r, fmt.Errorf("its payload has %d bytes, and max_message_size is %d: raise that to forward it", m.Size, r.maxPayload), message.TooLarge}
	case r.Fate == message.Forwarded && r.Guarded() && s.listening == nil && !r.Admits(r.Username(m)):
		return Decision{r, errNotListed, message.ACL}
	}
	return Decision{Route: r, Fate: r.Fate}
}

// Username returns the user name that a message gives for its publisher.
func (r *Route) Username(m *message.Message) []byte {
	return r.policies.Identity.Username.Read(m.Topic, m.Properties.User)
}

// winner returns the most specific route for a topic that no deny overrules.
func (s *Scope) winner(name []byte) *Route {
	position := s.index.Best(name)
	switch {
	case position == topic.None:
		return s.unmatched
	case s.rows != nil:
		switch closing := s.rows.closing(name); {
		case closing == nil:
		case closing.Fate == message.PolicyError && closing.Inbound():
			return s.parked
		default:
			return closing
		}
	case s.rules.Crossed(position):
		position = s.index.First(name, func(position int) bool { return !s.overruled(position, name) })
	}
	if s.listening != nil && s.listening[position] != nil {
		return s.listening[position]
	}
	return &s.routes[position]
}

// overruled reports whether a topic is under a deny that crosses the route at a position.
func (s *Scope) overruled(position int, name []byte) bool {
	rules := s.rules.Rules
	return s.rules.Crossed(position) && s.index.First(name, func(other int) bool { return rules[other].Beats(rules[position]) }) != topic.None
}

// closing returns the route that keeps a topic from an entry: a deny, or a row that only sends it out.
// It is nil if there is no such row, or if one inside it opens the topic again.
func (s *Scope) closing(name []byte) *Route {
	if s.index.First(name, func(position int) bool {
		return s.routes[position].Action == policy.Deny || !s.routes[position].Inbound()
	}) == topic.None {
		return nil
	}
	if winner := s.winner(name); winner.Fate != message.Forwarded || !winner.Inbound() {
		return winner
	}
	return nil
}

// Matches returns the routes that match a topic, most specific first.
func (s *Scope) Matches(name []byte) (all []*Route) {
	s.index.First(name, func(position int) bool {
		all = append(all, &s.routes[position])
		return false
	})
	return all
}

// Caching returns the most specific route that caches a topic, or nil. It need not win: the row that does may go.
func (s *Scope) Caching(name []byte) *Route {
	position := s.index.First(name, func(position int) bool {
		return s.routes[position].Cache != CacheNone && s.routes[position].Fate != message.Denied
	})
	if position == topic.None {
		return nil
	}
	return &s.routes[position]
}
