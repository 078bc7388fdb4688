package roster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
)

// An assignment is the running nodes of one broker, with the session that each is to hold.
type assignment struct {
	nodes   []*candidate
	holders map[bridge.Member]*candidate
	// moving holds the sessions that are changing hands, and are left alone until they have.
	moving map[bridge.Member]bool
}

// A candidate is a running node, with how many sessions it is to hold.
type candidate struct {
	Mate
	down   bool // its broker has been away for so long that another node had better have its sessions
	inPool map[int]int
	total  int
}

// outranks reports whether one node's claim on a session beats another's.
func outranks(node int, claim Claim, otherNode int, other Claim) bool {
	return claim.Term > other.Term || claim.Term == other.Term && node < otherNode
}

func newAssignment(nodes []*candidate) *assignment {
	a := &assignment{nodes: nodes, holders: map[bridge.Member]*candidate{}, moving: map[bridge.Member]bool{}}
	best := map[bridge.Member]Claim{}
	for _, node := range nodes {
		node.inPool = map[int]int{}
		for _, claim := range node.Claims {
			holder := a.holders[claim.Member]
			a.moving[claim.Member] = holder != nil || !claim.Open && !node.down
			if holder == nil || outranks(node.Node, claim, holder.Node, best[claim.Member]) {
				a.holders[claim.Member], best[claim.Member] = node, claim
			}
		}
	}
	for session, holder := range a.holders {
		holder.count(session, +1)
	}
	return a
}

func (n *candidate) count(session bridge.Member, change int) {
	n.inPool[session.Pool] += change
	n.total += change
}

func (n *candidate) fit() bool { return n.Ready && !n.Behind }

// choose gives each session that needs one a new holder, and then moves sessions from the nodes that have
// most of a pool to those that have least. All else stays where it is.
func (a *assignment) choose() {
	able := map[bridge.Member][]*candidate{}
	for _, node := range a.nodes {
		for _, session := range node.Able {
			if node.Up && !node.Leaving {
				able[session] = append(able[session], node)
			}
		}
	}
	sessions := slices.SortedFunc(maps.Keys(able), compareSessions)
	for _, session := range sessions {
		if holder := a.holders[session]; holder == nil || !a.moving[session] && (holder.Leaving || holder.down) {
			a.move(session, leastLoaded(session, able[session]))
		}
	}
	for _, session := range sessions {
		holder, other := a.holders[session], leastLoaded(session, able[session])
		// A holder that is behind has older messages than the next one would get.
		if a.moving[session] || holder.Behind || !other.fit() {
			continue
		}
		if more := holder.inPool[session.Pool] - other.inPool[session.Pool]; more > 1 || more == 1 && holder.total-other.total > 1 {
			a.move(session, other)
		}
	}
}

func (a *assignment) move(session bridge.Member, to *candidate) {
	if from := a.holders[session]; from != nil {
		from.count(session, -1)
	}
	to.count(session, +1)
	a.holders[session], a.moving[session] = to, true
}

func leastLoaded(session bridge.Member, nodes []*candidate) *candidate {
	return slices.MinFunc(nodes, func(a, b *candidate) int {
		return cmp.Or(oneIf(b.fit())-oneIf(a.fit()), a.inPool[session.Pool]-b.inPool[session.Pool], a.total-b.total, cmp.Compare(a.Node, b.Node))
	})
}

func compareSessions(a, b bridge.Member) int { return cmp.Or(a.Pool-b.Pool, a.Number-b.Number) }
