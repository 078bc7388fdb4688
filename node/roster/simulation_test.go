package roster_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/node/roster"
)

// A world is some nodes on a simulated broker and mesh. Time moves a tick at a time, and reports take a few ticks to arrive.

const (
	tick       = 50 * time.Millisecond
	bridgeName = "main"
)

type world struct {
	t        *testing.T
	random   *rand.Rand
	now      time.Time
	sessions []bridge.Member
	nodes    []*node
	silent   bool // the broker only hangs up at a takeover
	attached map[bridge.Member]*node
	// rough counts takeovers of a connection that was not ready for one, and gaps the ticks in which a session had none.
	rough, gaps int
}

type node struct {
	id                        int
	running, leaving, spooled bool
	up                        bool
	island                    int // nodes see each other on the same one; zero is cut off from the mesh
	joined                    time.Time
	custodian                 *roster.Custodian
	roster                    roster.Roster
	presence                  map[int]roster.Presence
	stages                    map[bridge.Member]bridge.Stage
	steps                     map[bridge.Member]step
	reports                   []roster.Report // the latest last
	lag                       int             // in ticks
}

// A step is what a session's connection does next.
type step struct {
	at                  time.Time
	contest, contesting bool
}

func newWorld(t *testing.T, seed uint64, nodes int) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1e9, 0), attached: map[bridge.Member]*node{}}
	w.silent = seed%2 == 1
	for pool := range 2 {
		for number := range 4 {
			w.sessions = append(w.sessions, bridge.Member{Pool: bridge.ConfirmedPool + pool, Number: number + 1, Common: true})
		}
	}
	for id := range nodes {
		w.nodes = append(w.nodes, &node{id: id, roster: roster.Roster{}, custodian: roster.NewCustodian(id, nil)})
		w.start(w.nodes[id])
	}
	w.run(5 * time.Second)
	w.checkSettled("the start")
	return w
}

func (w *world) start(n *node) {
	*n = node{
		id: n.id, running: true, up: true, roster: n.roster, custodian: roster.NewCustodian(n.id, n.custodian.Had()),
		stages: map[bridge.Member]bridge.Stage{}, steps: map[bridge.Member]step{}, lag: 1 + w.random.IntN(3),
	}
	for _, session := range w.sessions {
		n.stages[session] = bridge.Idle
	}
	w.move(n, 1)
}

func (w *world) move(n *node, island int) {
	n.island, n.joined, n.presence = island, time.Time{}, map[int]roster.Presence{}
	if island != 0 {
		n.joined = w.now
	}
}

func (w *world) kill(n *node) {
	n.running = false
	w.loseBroker(n)
}

func (w *world) loseBroker(n *node) {
	n.up = false
	for session, stage := range n.stages {
		if w.attached[session] == n {
			delete(w.attached, session)
		}
		if stage == bridge.Holding || stage == bridge.Taking {
			n.stages[session] = bridge.Lost
		}
	}
}

func (w *world) run(length time.Duration) {
	for end := w.now.Add(length); w.now.Before(end); w.now = w.now.Add(tick) {
		for _, at := range w.random.Perm(len(w.nodes)) {
			if n := w.nodes[at]; n.running {
				w.connect(n)
				w.decide(n)
			}
		}
		w.gaps += len(w.sessions) - len(w.attached)
	}
}

// connect moves a node's connections on.
func (w *world) connect(n *node) {
	for _, session := range w.sessions {
		switch s, stage := n.steps[session], n.stages[session]; {
		case w.now.Before(s.at):
		case stage == bridge.Releasing:
			n.stages[session] = bridge.Idle
		case stage != bridge.Taking:
		case !n.up:
			n.stages[session] = bridge.Lost
		case s.contesting:
			n.stages[session] = bridge.Holding
		default:
			w.evict(session, n)
			w.attached[session], n.stages[session] = n, bridge.Holding
			if s.contest {
				n.stages[session], n.steps[session] = bridge.Taking, step{at: w.now.Add(500 * time.Millisecond), contesting: true}
			}
		}
	}
}

func (w *world) evict(session bridge.Member, by *node) {
	last := w.attached[session]
	switch {
	case last == nil || last == by || last.stages[session] == bridge.Idle:
		return
	case last.stages[session] == bridge.Releasing:
	case last.stages[session] == bridge.Taking:
		last.stages[session] = bridge.Rebuffed
	case w.silent:
		last.stages[session] = bridge.HungUp
	default:
		last.stages[session] = bridge.TakenOver
	}
	w.rough++
}

// decide has a node read the reports that have reached it, take a step and report.
func (w *world) decide(n *node) {
	meeting := false
	for _, other := range w.nodes {
		switch inSight := other != n && other.running && n.island != 0 && other.island == n.island; {
		case inSight && len(other.reports) < n.lag:
			meeting = true
		case inSight:
			n.roster.Hear(other.reports[len(other.reports)-n.lag])
			if n.presence[other.id] != roster.Live {
				n.roster.Meet(other.id, bridgeName, true)
				n.presence[other.id] = roster.Live
			}
		case n.presence[other.id] == roster.Live:
			n.presence[other.id] = roster.Vanished
		}
	}
	in := roster.Inputs{
		Now: w.now, Joined: n.joined, Meeting: meeting, Mates: n.roster.Mates(bridgeName, func(id int) roster.Presence { return n.presence[id] }),
		Standing: bridge.Standing{Up: n.up, Stages: maps.Clone(n.stages)},
		Leaving:  n.leaving, Ready: true, Behind: n.spooled, Spooled: n.spooled,
	}
	for _, order := range n.custodian.Step(in) {
		n.stages[order.Session], n.steps[order.Session] = bridge.Taking, step{at: w.now.Add(time.Duration(w.random.IntN(2)) * tick), contest: order.Contest}
		if order.Release {
			n.stages[order.Session] = bridge.Releasing
		}
	}
	n.reports = append(n.reports[max(0, len(n.reports)-3):], roster.Report{
		Node: n.id, Revision: uint64(w.now.UnixNano()), Leaving: n.leaving, Behind: n.spooled, Brokers: map[string]roster.BrokerReport{bridgeName: n.custodian.Report(in)},
	})
}

func (w *world) held(n *node) (count int) {
	for session, stage := range n.stages {
		if stage == bridge.Holding && w.attached[session] == n {
			count++
		}
	}
	return count
}

// pick returns a node that holds a session.
func (w *world) pick() *node { return w.attached[w.sessions[w.random.IntN(len(w.sessions))]] }

func (w *world) checkHeld(after string) {
	w.t.Helper()
	for _, session := range w.sessions {
		if holder := w.attached[session]; holder == nil || holder.stages[session] != bridge.Holding {
			w.t.Fatalf("after %s, nobody holds %v", after, session)
		}
	}
}

// checkSettled wants one holder and one claim for each session, an even spread, and then no more change.
func (w *world) checkSettled(after string) {
	w.t.Helper()
	w.checkHeld(after)
	var loads []int
	claims := 0
	for _, n := range w.nodes {
		if n.running {
			loads, claims = append(loads, w.held(n)), claims+len(n.reports[len(n.reports)-1].Brokers[bridgeName].Claims)
		}
	}
	if claims != len(w.sessions) || slices.Max(loads)-slices.Min(loads) > 1 {
		w.t.Fatalf("after %s, there are %d claims on %d sessions, and the nodes hold %v", after, claims, len(w.sessions), loads)
	}
	before := maps.Clone(w.attached)
	w.run(time.Second)
	if !maps.Equal(before, w.attached) {
		w.t.Fatalf("after %s, sessions go on moving", after)
	}
}
