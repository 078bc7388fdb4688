package roster_test

import (
	"fmt"
	"maps"
	"slices"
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
			if spooled && w.held(n) != had || !spooled && w.held(n) != 0 {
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

// Two nodes whose views differ for a moment may both claim a session that is handed over. If the second took it
// from the first, it would ask the wrong node for what was left unanswered.
func TestANodeThatHasTakenASessionOverOutranksOneThatStillWaits(t *testing.T) {
	session, now := bridge.Member{Pool: bridge.ConfirmedPool, Number: 1, Common: true}, time.Now()
	step := func(c *roster.Custodian, stage bridge.Stage, mates ...roster.Mate) (roster.BrokerReport, []roster.Order) {
		now = now.Add(time.Second)
		in := roster.Inputs{Now: now, Joined: now.Add(-time.Hour), Mates: mates, Ready: true}
		in.Up, in.Stages = true, map[bridge.Member]bridge.Stage{session: stage}
		orders := c.Step(in)
		return c.Report(in), orders
	}
	mate := func(node int, report roster.BrokerReport) roster.Mate {
		return roster.Mate{Node: node, Presence: roster.Live, Leaving: node == 2, BrokerReport: report}
	}
	holding := mate(2, roster.BrokerReport{Up: true, Claims: []roster.Claim{{Member: session, Term: 1, Open: true}}})
	released := mate(2, roster.BrokerReport{Up: true})
	slow, quick := roster.NewCustodian(1, nil), roster.NewCustodian(3, nil)
	waiting, _ := step(slow, bridge.Idle, holding)
	step(quick, bridge.Idle, holding)
	if _, orders := step(quick, bridge.Idle, released); len(orders) != 1 || len(waiting.Claims) != 1 {
		t.Fatalf("set-up: the quick node's orders are %v, and the slow one's claims %v", orders, waiting.Claims)
	}
	taken, orders := step(quick, bridge.Holding, mate(1, waiting), released)
	if len(orders) > 0 {
		t.Errorf("the node that has the session is to %+v", orders)
	}
	if after, _ := step(slow, bridge.Idle, released, mate(3, taken)); slices.Contains(after.Claims, waiting.Claims[0]) {
		t.Error("the other node keeps its claim")
	}
}
