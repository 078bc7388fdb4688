package inlets

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// maxOffers limits the subscriptions and services that one priority shows in the graph. The others work unseen.
	maxOffers = ros2.MaxTopics
	// maxWarnings is how many a row gets.
	maxWarnings = 3
)

// Survey is what follows, for the entries of one priority, from the devices and from the other nodes of the ROS graph.
type Survey struct {
	Offers   []ros2.Offer
	Warnings map[string][]string // by row id
	// Stored holds the publishers whose last value a row wants.
	Stored []Stored

	devices map[device]bool
	served  map[string]bool // the names of other nodes' services
}

// Stored is a transient-local publisher, for one inlet.
type Stored struct {
	Token string
	Key   ros2.Key
	Inlet *ros2.Inlet
}

type device struct {
	inlet        *ros2.Inlet
	name, bridge string
}

// Survey looks at some entities, by token.
func (d *Directory) Survey(high bool, devices []Device, entities map[string]ros2.Entity) *Survey {
	s := &Survey{Warnings: map[string][]string{}, devices: map[device]bool{}, served: map[string]bool{}}
	for _, entity := range entities {
		if entity.Kind == ros2.ServerKind {
			s.served[entity.Name] = true
		}
	}
	// Those that somebody waits for come first, since tokens are announced in order.
	for _, token := range slices.Sorted(maps.Keys(entities)) {
		if entity := entities[token]; entity.Kind != ros2.ServerKind {
			for _, e := range d.taking(entity.Key, entity.Kind == ros2.ClientKind) {
				if e.Row().High == high {
					d.meet(s, e, token, entity)
				}
			}
		}
	}
	for _, seen := range devices {
		if seen.Row().High != high {
			continue
		}
		s.devices[device{seen.Inlet, seen.Name, seen.Bridge}] = true
		s.offer(seen.Entry, seen.Name)
		if seen.Service != nil && s.served[seen.Name] {
			s.warn(seen.Entry, fmt.Sprintf("another node also serves %s, so its callers get two responses: give one of them another name", seen.Name))
		}
	}
	return s
}

func (d *Directory) meet(s *Survey, e *Entry, token string, entity ros2.Entity) {
	switch err := e.Mismatch(entity.Key); {
	case e.Service != nil && s.served[entity.Name]:
	case err != nil && e.Service != nil:
		s.warn(e, fmt.Sprintf("the node %s calls %s in vain, because %v", entity.Node, entity.Name, err))
	case err != nil:
		s.warn(e, fmt.Sprintf("the node %s publishes %s in vain, because %v", entity.Node, entity.Name, err))
	case e.Service == nil:
		s.offer(e, entity.Name)
		// The value of a name that is not known yet is fetched once it is.
		if entity.Latched && e.Row().Row.Caches() && best(d.targets(e, entity.Key))[0].Fate == message.Forwarded {
			s.Stored = append(s.Stored, Stored{token, entity.Key, e.Inlet})
		}
	case e.Literal: // no device need have been seen
		s.offer(e, entity.Name)
	}
}

func (s *Survey) offer(e *Entry, name string) {
	if len(s.Offers) < maxOffers {
		s.Offers = append(s.Offers, e.Offer(name))
	} else {
		s.warn(e, fmt.Sprintf("the ROS graph shows only %d subscriptions and services, so some of this row's work unseen", maxOffers))
	}
}

func (s *Survey) warn(e *Entry, warning string) {
	if warnings := s.Warnings[e.Row().ID]; len(warnings) < maxWarnings && !slices.Contains(warnings, warning) {
		s.Warnings[e.Row().ID] = append(warnings, warning)
	}
}

// Choose picks the one target of a request, so that it is published once and gets one response.
// There is none if the name is that of another node's service, and of no device.
func (s *Survey) Choose(name string, targets []Target) (Target, bool) {
	seen := slices.DeleteFunc(slices.Clone(targets), func(t Target) bool { return !s.devices[device{t.Inlet, name, t.Route.Origin.Bridge}] })
	switch {
	case len(seen) > 0:
		targets = seen
	case len(targets) == 0 || s.served[name]:
		return Target{}, false
	}
	chosen := targets[0]
	if len(targets) > 1 {
		chosen.Fate, chosen.Why = message.UnknownName, fmt.Errorf("%s may mean %s on %s or %s on %s: give the rows a bridge, or names of their own",
			name, chosen.Topic, chosen.Route.Origin.Bridge, targets[1].Topic, targets[1].Route.Origin.Bridge)
	}
	return chosen, true
}
