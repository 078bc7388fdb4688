package roster_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/node/roster"
)

// Each node steps at random, on reports of the others that may be old. Only a claimant reads them afresh, as a real one does.
func TestOneNodeComesToPublishAndNeverTwo(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := make([]roster.Mate, 2+random.IntN(5))
		for i := range nodes {
			nodes[i] = roster.Mate{Node: i, BrokerReport: roster.BrokerReport{Outlet: roster.Outlet{Rows: 1, Since: 1 + random.Int64N(3)}}}
		}
		others := func(i int) []roster.Mate { return slices.Delete(slices.Clone(nodes), i, i+1) }
		heard := make([][]roster.Mate, len(nodes))
		publishers := func() []roster.Mate {
			return slices.DeleteFunc(slices.Clone(nodes), func(n roster.Mate) bool { return n.Outlet.Duty != roster.Publishing })
		}
		for step := range 600 {
			i, calm := random.IntN(len(nodes)), step > 400
			self := &nodes[i]
			if !calm && random.IntN(8) == 0 {
				self.Leaving, self.Outlet.Down, self.Outlet.Since = random.IntN(4) == 0, random.IntN(4) == 0, random.Int64N(int64(2+step))
			}
			if calm || random.IntN(3) == 0 {
				heard[i] = others(i)
			}
			if next := roster.NextDuty(*self, heard[i]); self.Outlet.Duty != roster.Claiming || next != roster.Publishing || !roster.Contested(others(i)) {
				self.Outlet.Duty = next
			}
			if len(publishers()) > 1 {
				t.Fatalf("seed %d, step %d: %+v publish", seed, step, publishers())
			}
		}
		chosen, found := roster.Publisher(nodes)
		if found && (len(publishers()) != 1 || publishers()[0].Node != chosen) {
			t.Fatalf("seed %d: node %d is to publish, of %+v", seed, chosen, nodes)
		}
	}
}

func TestTheDutyMovesOnlyToAFitterNode(t *testing.T) {
	node := func(id int, outlet roster.Outlet, leaving bool) roster.Mate {
		outlet.Rows = 1
		return roster.Mate{Node: id, Leaving: leaving, BrokerReport: roster.BrokerReport{Outlet: outlet}}
	}
	older := node(1, roster.Outlet{Since: 1}, false)
	for name, c := range map[string]struct {
		nodes []roster.Mate
		want  int
	}{
		"it stays":           {[]roster.Mate{older, node(2, roster.Outlet{Since: 2, Duty: roster.Publishing}, false)}, 2},
		"a stop":             {[]roster.Mate{older, node(2, roster.Outlet{Since: 2, Duty: roster.Publishing}, true)}, 1},
		"no broker":          {[]roster.Mate{older, node(2, roster.Outlet{Since: 2, Down: true, Duty: roster.Publishing}, false)}, 1},
		"no broker for any":  {[]roster.Mate{node(1, roster.Outlet{Since: 1, Down: true}, false), node(2, roster.Outlet{Since: 2, Down: true, Duty: roster.Publishing}, false)}, 2},
		"not listening":      {[]roster.Mate{older, node(2, roster.Outlet{Duty: roster.Publishing}, false)}, 1},
		"the longest memory": {[]roster.Mate{node(0, roster.Outlet{Since: 9}, false), older}, 1},
	} {
		if got, _ := roster.Publisher(c.nodes); got != c.want {
			t.Errorf("%s: node %d publishes, want %d", name, got, c.want)
		}
	}
}
