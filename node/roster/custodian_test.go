package roster_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/node/roster"
)

// eachWorld runs a test on small clusters with several seeds, and on a large one.
func eachWorld(t *testing.T, test func(*world)) {
	t.Parallel()
	for seed, size := range []int{2, 2, 3, 3, 3, 3, 4, 5, 9, 50} {
		t.Run(fmt.Sprintf("%d nodes, seed %d", size, seed), func(t *testing.T) { test(newWorld(t, uint64(seed), size)) })
	}
}

func TestAStopAndAStartHandEverySessionOverSmoothly(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.rough, w.gaps = 0, 0
		for range 2 {
			n := w.pick()
			n.leaving = true
			w.run(time.Second)
			w.kill(n)
			w.run(time.Second)
			w.checkSettled("a stop")
			w.start(n)
			w.run(2 * time.Second)
			w.checkSettled("a start")
		}
		if w.rough+w.gaps > 0 {
			w.t.Fatalf("%d takeovers found a holder unready, and sessions had no connection for %d ticks", w.rough, w.gaps)
		}
	})
}

func TestADeadNodeIsCoveredWithinTwoSeconds(t *testing.T) {
	eachWorld(t, func(w *world) {
		n := w.pick()
		w.kill(n)
		w.run(2 * time.Second)
		w.checkHeld("a kill")
		w.start(n)
		w.run(2 * time.Second)
		w.checkSettled("its return")
	})
}

func TestANodeWithoutItsBrokerGivesItsSessionsUp(t *testing.T) {
	eachWorld(t, func(w *world) {
		n := w.pick()
		w.loseBroker(n)
		w.run(4 * time.Second)
		w.checkHeld("the loss of one node's broker")
	})
}

func TestNoSessionMovesWhenAllLoseTheMeshOrTheBroker(t *testing.T) {
	eachWorld(t, func(w *world) {
		before := maps.Clone(w.attached)
		// One by one, in any order, within a second.
		forAll := func(change func(*node)) {
			for i, at := range w.random.Perm(len(w.nodes)) {
				change(w.nodes[at])
				if i%(1+len(w.nodes)/4) == 0 {
					w.run(200 * time.Millisecond)
				}
			}
		}
		for _, n := range w.nodes {
			w.move(n, 0)
		}
		w.run(4 * time.Second)
		forAll(func(n *node) { w.move(n, 1) })
		w.run(4 * time.Second)
		forAll(w.loseBroker)
		w.run(4 * time.Second)
		forAll(func(n *node) { n.up = true })
		w.run(4 * time.Second)
		if !maps.Equal(before, w.attached) {
			w.t.Fatal("sessions have moved")
		}
	})
}

func TestANodeThatIsCutOffKeepsItsSessionsOnlyIfItHasSpooled(t *testing.T) {
	eachWorld(t, func(w *world) {
		for _, spooled := range []bool{false, true} {
			n := w.pick()
			had := w.held(n)
			n.spooled, w.rough = spooled, 0
			w.move(n, 0)
			w.run(12 * time.Second)
			w.checkHeld("a cut")
			// A broker that only hangs up does not show that another node is there to deliver.
			if keeps := spooled || w.silent; keeps && w.held(n) != had || !keeps && w.held(n) != 0 {
				w.t.Fatalf("with spooled %v, the node had %d sessions and has %d", spooled, had, w.held(n))
			}
			if w.rough > 4*had {
				w.t.Fatalf("%d sessions were taken over %d times", had, w.rough)
			}
			n.spooled = false
			w.move(n, 1)
			w.run(2 * time.Second)
			w.checkSettled("its return")
		}
	})
}

func TestTheNodesSettleAfterAnyFaults(t *testing.T) {
	eachWorld(t, func(w *world) {
		for range 30 {
			switch n := w.nodes[w.random.IntN(len(w.nodes))]; {
			case !n.running:
				w.start(n)
			case w.random.IntN(4) == 0:
				w.kill(n)
			case w.random.IntN(3) == 0:
				w.loseBroker(n)
			default:
				n.up, n.spooled = true, w.random.IntN(2) == 0
				w.move(n, w.random.IntN(3))
			}
			w.run(time.Duration(w.random.IntN(20)) * tick)
		}
		for _, n := range w.nodes {
			if !n.running {
				w.start(n)
			}
			n.up, n.spooled = true, false
			w.move(n, 1)
		}
		w.run(2 * roster.ReturnTime)
		w.checkSettled("the faults")
	})
}

func TestWhatOneNodeHasCoveredIsNotBroughtBackByAnother(t *testing.T) {
	claim := roster.Claim{Member: bridge.Member{Pool: bridge.ConfirmedPool, Number: 1, Common: true}, Term: 1}
	dead := roster.Entry{SameBroker: map[string]bool{bridgeName: true}, Report: roster.Report{
		Node: 3, Started: 1, Revision: 7, Brokers: map[string]roster.BrokerReport{bridgeName: {Claims: []roster.Claim{claim}, Shares: []bridge.Share{{Digest: 1}}}},
	}}
	cover, late := roster.Roster{}, roster.Roster{}
	for _, r := range []roster.Roster{cover, late} {
		r.Meet(2, bridgeName, true)
		r.MergeRelayed(2, dead)
	}
	cover.Prune(3, bridgeName, func(roster.Claim) bool { return true }, true)
	if late[3].Covered() || !late[3].SameBroker[bridgeName] {
		t.Fatalf("the node is known as %+v", late[3])
	}
	cover.MergeRelayed(2, late[3])
	late.MergeRelayed(2, cover[3])
	if !cover[3].Covered() || !late[3].Covered() {
		t.Fatalf("covered: %v and %v", cover[3].Covered(), late[3].Covered())
	}
}

func TestNoSessionIsLeftIdleAfterAShortCut(t *testing.T) {
	eachWorld(t, func(w *world) {
		for ticks := range 12 {
			n := w.pick()
			n.spooled = true // so that it defends its sessions
			w.move(n, 0)
			w.run(time.Duration(1+ticks) * tick)
			n.spooled = false
			w.move(n, 1)
			w.run(2 * time.Second)
			w.checkHeld("a short cut")
		}
	})
}
