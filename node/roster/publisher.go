package roster

import (
	"cmp"
	"slices"
)

// Outlet is a node's part in publishing commands on one broker. Every node takes them from the mesh, and one publishes.
type Outlet struct {
	// Rows sums up the patterns that it takes. It is zero if there are none.
	Rows uint64 `json:"rows"`
	// Since is from when, in Unix nanoseconds, it has had every command. It is zero while it is missing some.
	Since int64 `json:"since"`
	// Down says that its broker has been away for so long that another node had better publish.
	Down bool `json:"down"`
	Duty Duty `json:"duty"`
}

// Duty is how far a node is the publisher.
type Duty uint8

// The duties.
const (
	StandingBy Duty = iota
	Claiming        // it publishes once it has heard from every running mate that none claims or publishes
	Publishing      // or is still finishing what it took as the publisher
)

func (o Outlet) able() bool { return o.Rows != 0 && o.Since != 0 }

// Publisher returns the node that is to publish, of some that are running. The duty stays where it is unless
// another node is fitter. Otherwise it goes to the node that has listened longest, which has every command that any has.
func Publisher(nodes []Mate) (node int, found bool) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n Mate) bool { return !n.Outlet.able() && n.Outlet.Duty != Publishing })
	if len(nodes) == 0 {
		return 0, false
	}
	return slices.MinFunc(nodes, func(a, b Mate) int {
		return cmp.Or(
			oneIf(b.Outlet.able())-oneIf(a.Outlet.able()), oneIf(a.Leaving)-oneIf(b.Leaving), oneIf(a.Outlet.Down)-oneIf(b.Outlet.Down),
			cmp.Compare(b.Outlet.Duty, a.Outlet.Duty), cmp.Compare(a.Outlet.Since, b.Outlet.Since), cmp.Compare(a.Node, b.Node),
		)
	}).Node, true
}

// NextDuty returns the duty that a node is to work towards. Rivals are its running mates.
func NextDuty(self Mate, rivals []Mate) Duty {
	switch chosen, found := Publisher(append(slices.Clip(rivals), self)); {
	case !found || chosen != self.Node:
		return StandingBy
	case self.Outlet.Duty == StandingBy && Contested(rivals):
		return StandingBy
	case self.Outlet.Duty == StandingBy:
		return Claiming
	}
	return Publishing
}

// Contested reports whether any of some nodes claims or publishes.
func Contested(rivals []Mate) bool {
	return slices.ContainsFunc(rivals, func(rival Mate) bool { return rival.Outlet.Duty != StandingBy })
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
