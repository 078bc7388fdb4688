package roster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
)

// A table is the running nodes of one broker, with the session that each is to hold.
type table struct {
	nodes   []*seated
	holders map[bridge.Member]*seated
	// moving holds the sessions that are changing hands, and are left alone until they have.
	moving map[bridge.Member]bool
}

type seated struct {
	Mate
	down   bool // its broker has been away for so long that another node had better have its sessions
	inPool map[int]int
	total  int
}

// outranks reports whether one node's claim on a session beats another's.
func outranks(node int, claim Claim, otherNode int, other Claim) bool {
	return claim.Term > other.Term || claim.Term == other.Term && node < otherNode
}

func newTable(nodes []*seated) *table {
	t := &table{nodes: nodes, holders: map[bridge.Member]*seated{}, moving: map[bridge.Member]bool{}}
	best := map[bridge.Member]Claim{}
	for _, node := range nodes {
		node.inPool = map[int]int{}
		for _, claim := range node.Claims {
			holder := t.holders[claim.Member]
			t.moving[claim.Member] = holder != nil || !claim.Open && !node.down
			if holder == nil || outranks(node.Node, claim, holder.Node, best[claim.Member]) {
				t.holders[claim.Member], best[claim.Member] = node, claim
			}
		}
	}
	for session, holder := range t.holders {
		holder.count(session, +1)
	}
	return t
}

func (n *seated) count(session bridge.Member, change int) {
	n.inPool[session.Pool] += change
	n.total += change
}

func (n *seated) fit() bool { return n.Ready && !n.Behind }

// choose gives each session that needs one a new holder, and then moves sessions from the nodes that have
// most of a pool to those that have least. All else stays where it is.
func (t *table) choose() {
	able := map[bridge.Member][]*seated{}
	for _, node := range t.nodes {
		for _, session := range node.Able {
			if node.Up && !node.Leaving {
				able[session] = append(able[session], node)
			}
		}
	}
	sessions := slices.SortedFunc(maps.Keys(able), compareSessions)
	for _, session := range sessions {
		if holder := t.holders[session]; holder == nil || !t.moving[session] && (holder.Leaving || holder.down) {
			t.move(session, leastLoaded(session, able[session]))
		}
	}
	for _, session := range sessions {
		holder, other := t.holders[session], leastLoaded(session, able[session])
		// A holder that is behind has older messages than the next one would get.
		if t.moving[session] || holder.Behind || !other.fit() {
			continue
		}
		if more := holder.inPool[session.Pool] - other.inPool[session.Pool]; more > 1 || more == 1 && holder.total-other.total > 1 {
			t.move(session, other)
		}
	}
}

func (t *table) move(session bridge.Member, to *seated) {
	if from := t.holders[session]; from != nil {
		from.count(session, -1)
	}
	to.count(session, +1)
	t.holders[session], t.moving[session] = to, true
}

func leastLoaded(session bridge.Member, nodes []*seated) *seated {
	return slices.MinFunc(nodes, func(a, b *seated) int {
		return cmp.Or(oneIf(b.fit())-oneIf(a.fit()), a.inPool[session.Pool]-b.inPool[session.Pool], a.total-b.total, cmp.Compare(a.Node, b.Node))
	})
}

func compareSessions(a, b bridge.Member) int { return cmp.Or(a.Pool-b.Pool, a.Number-b.Number) }
