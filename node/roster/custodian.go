package roster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
)

const (
	// ReturnTime is how long the others get to come back after this node has, to the mesh or to the broker.
	// What kept it away may have kept them away too.
	ReturnTime = 3 * time.Second
	// hearTime is how long a node that is back in the mesh waits to hear whether its sessions have been taken.
	hearTime = time.Second
	// newTime is how long a session that is new waits for its first holder. The others read the same edit meanwhile, and so choose alike.
	newTime = 100 * time.Millisecond
	// downTime is how long a node keeps its sessions while it has no broker and others have.
	downTime = 2 * time.Second
	// A session that is lost to a node out of sight is left to that one for firstRest, and twice as long each time.
	firstRest, longestRest = 10 * time.Second, 2 * time.Minute
	// A session is taken back this often in a row, with less than kickTime in between. Of two nodes that both do so, one that is cut off gives up first.
	maxKicks, maxKicksCutOff = 6, 2
	kickTime                 = 3 * time.Second
)

// Inputs is all that a step depends on.
type Inputs struct {
	Now time.Time
	// Joined is when this node got the mesh into sight. It is zero while the node is cut off, and then no mate is Live.
	Joined time.Time
	// Meeting says that there may be a running node which is not yet among Mates.
	Meeting bool
	Mates   []Mate
	// Stale holds the sessions whose holder's last report on their content has yet to be read.
	Stale map[bridge.Member]bool

	bridge.Standing
	Leaving, Ready, Behind, Spooled bool
}

func (in *Inputs) cutOff() bool { return in.Joined.IsZero() && len(in.Mates) > 0 }

// Order is what a bridge has to do with a common session.
type Order struct {
	Session bridge.Member
	Release bool // or else take it
	// Fresh says that another node may have had it last. Contest says that one which is out of sight may have it still.
	Fresh, Contest bool
	From           *int // the node that is handing it over
}

// Custodian decides which common sessions of one broker a node holds.
type Custodian struct {
	node   int
	claims map[bridge.Member]*ownClaim
	// had holds the sessions that this node may take while it is cut off: no other is known to have had them since.
	had       map[bridge.Member]bool
	rests     map[bridge.Member]rest
	ableSince map[bridge.Member]time.Time
	// displaced says that, with no mesh, it has found a session defended. That holder may well deliver, so it takes no more.
	displaced bool
	upSince   time.Time
	downSince map[int]time.Time // by mate
}

// An ownClaim is this node's claim on a session, with what has happened to it.
type ownClaim struct {
	term     uint64
	awaiting *int // the node that has yet to let go
	ending   bool
	lostAt   time.Time
	yielded  bool // another node has had the chance to take the session since then
	disputed bool // a mate has claimed the session meanwhile, or may have had it while out of sight
	kicks    int
	kickedAt time.Time
}

type rest struct {
	until   time.Time
	length  time.Duration
	forMate bool // the session was left to a mate, so the rest ends when all are in sight
}

// NewCustodian returns that of a node whose last process had some sessions.
func NewCustodian(node int, had []bridge.Member) *Custodian {
	c := &Custodian{node: node, claims: map[bridge.Member]*ownClaim{}, had: map[bridge.Member]bool{}, rests: map[bridge.Member]rest{}, downSince: map[int]time.Time{}}
	for _, session := range had {
		c.had[session] = true
	}
	return c
}

// Report is what the node has to report.
func (c *Custodian) Report(in Inputs) BrokerReport {
	reported := BrokerReport{Up: in.Up, Ready: in.Ready, Able: slices.SortedFunc(maps.Keys(in.Stages), compareSessions), Shares: in.Shares}
	for _, session := range slices.SortedFunc(maps.Keys(c.claims), compareSessions) {
		reported.Claims = append(reported.Claims, Claim{session, c.claims[session].term, in.Stages[session] == bridge.Holding, in.Digests[session]})
	}
	return reported
}

// Step returns what is to be done now. The next step's stages must show that it has been begun.
func (c *Custodian) Step(in Inputs) (orders []Order) {
	c.observe(&in)
	for _, session := range slices.SortedFunc(maps.Keys(c.claims), compareSessions) {
		orders = append(orders, c.keep(&in, session)...)
	}
	c.displaced = c.displaced && in.Joined.IsZero()
	if !in.Up || in.Leaving || in.Meeting || c.displaced {
		return orders
	}
	for _, session := range c.due(&in) {
		if c.claims[session] == nil && !in.Now.Before(c.rests[session].until) {
			orders = append(orders, c.claim(&in, session)...)
		}
	}
	return orders
}

func (c *Custodian) observe(in *Inputs) {
	if !in.Up || c.upSince.IsZero() {
		c.upSince = in.Now
	}
	able := make(map[bridge.Member]time.Time, len(in.Stages))
	for session := range in.Stages {
		able[session] = cmp.Or(c.ableSince[session], in.Now)
	}
	c.ableSince = able
	down := map[int]time.Time{}
	for _, mate := range in.Mates {
		if mate.Presence != Live {
			continue
		}
		if !mate.Up {
			down[mate.Node] = cmp.Or(c.downSince[mate.Node], in.Now)
		}
		for _, claim := range mate.Claims {
			delete(c.rests, claim.Member)
			if c.claims[claim.Member] == nil {
				delete(c.had, claim.Member)
			}
		}
	}
	c.downSince = down
	if !in.Joined.IsZero() && !slices.ContainsFunc(in.Mates, func(mate Mate) bool { return mate.Presence != Live && !mate.vacated() }) {
		maps.DeleteFunc(c.rests, func(_ bridge.Member, r rest) bool { return r.forMate })
	}
}

// down reports whether a running mate has lost a broker that this node still has.
func (c *Custodian) down(in *Inputs, mate Mate) bool {
	since, found := c.downSince[mate.Node]
	return found && in.Now.Sub(since) >= downTime && in.Now.Sub(c.upSince) >= ReturnTime
}

// keep follows up a claim of this node's.
func (c *Custodian) keep(in *Inputs, session bridge.Member) []Order {
	own := c.claims[session]
	stage, able := in.Stages[session]
	claimed, outranked, handing := false, false, false
	for _, mate := range in.Mates {
		if claim, found := mate.ClaimOn(session); found && mate.Presence == Live {
			claimed, outranked = true, outranked || outranks(mate.Node, claim, c.node, Claim{Term: own.term})
		}
		handing = handing || own.awaiting != nil && mate.Node == *own.awaiting && mate.Presence == Live
	}
	own.disputed = own.disputed || claimed
	switch {
	case own.awaiting != nil && (outranked || !able || !in.Up || in.Leaving || in.Joined.IsZero()):
		delete(c.claims, session)
	case own.awaiting != nil && !claimed:
		order := Order{Session: session, Fresh: true, Contest: !handing}
		if handing {
			order.From = own.awaiting
		}
		own.awaiting, c.had[session] = nil, true
		own.term++ // another node may have claimed it at the same moment, and must not take it as if from the last holder
		return []Order{order}
	case own.awaiting != nil:
	case stage == bridge.Idle:
		delete(c.claims, session)
	case own.ending:
	case outranked:
		delete(c.had, session)
		return c.release(session)
	case stage >= bridge.Rebuffed:
		return c.resume(in, session, stage)
	}
	return nil
}

func (c *Custodian) release(session bridge.Member) []Order {
	c.claims[session].ending = true
	return []Order{{Session: session, Release: true}}
}

// resume decides what follows a lost connection to a session that no node in sight has a better claim on.
func (c *Custodian) resume(in *Inputs, session bridge.Member, stage bridge.Stage) []Order {
	own := c.claims[session]
	// A node that can deliver is the better holder, unless this one has acknowledged messages that must come first.
	// A hang-up may be that node's takeover, or no more than a broken link. A later contest tells which.
	worseHolder := in.cutOff() && !in.Spooled
	own.lostAt = cmp.Or(own.lostAt, in.Now)
	own.yielded = own.yielded || !in.Up || stage == bridge.Lost || stage == bridge.HungUp && worseHolder
	switch {
	case stage == bridge.Rebuffed, stage == bridge.TakenOver && worseHolder:
		delete(c.had, session)
		c.displaced = c.displaced || len(in.Mates) == 0
		return c.rest(in, session)
	case !in.Up:
		return nil
	case own.yielded && in.cutOff():
		// Another node may have covered for it, which the mesh would tell if it came back too.
		if in.Now.Sub(c.upSince) < ReturnTime || in.Now.Sub(own.lostAt) < ReturnTime {
			return nil
		}
		own.lostAt, own.yielded = time.Time{}, false
		return []Order{{Session: session, Contest: true}}
	case own.yielded && len(in.Mates) > 0 && in.Now.Sub(in.Joined) < hearTime:
		return nil
	case stage != bridge.Lost:
		if in.Now.Sub(own.kickedAt) > kickTime {
			own.kicks = 0
		}
		own.kicks, own.kickedAt = own.kicks+1, in.Now
		if own.kicks > maxKicks || own.kicks > maxKicksCutOff && in.cutOff() {
			return c.rest(in, session)
		}
	}
	own.lostAt, own.yielded = time.Time{}, false
	return []Order{{Session: session}}
}

func (c *Custodian) rest(in *Inputs, session bridge.Member) []Order {
	length := firstRest
	if last := c.rests[session]; in.Now.Sub(last.until) < longestRest {
		length = min(2*last.length, longestRest)
	}
	c.rests[session] = rest{in.Now.Add(length), length, c.claims[session].disputed || in.Joined.IsZero()}
	return c.release(session)
}

// due returns the sessions that this node should hold.
func (c *Custodian) due(in *Inputs) (sessions []bridge.Member) {
	self := &candidate{Mate: Mate{c.node, Live, in.Leaving, in.Behind, c.Report(*in)}}
	if in.cutOff() {
		return slices.DeleteFunc(self.Able, func(session bridge.Member) bool { return !c.had[session] || in.Now.Sub(c.upSince) < ReturnTime })
	}
	nodes := []*candidate{self}
	for _, mate := range in.Mates {
		if mate.Presence == Live {
			nodes = append(nodes, &candidate{Mate: mate, down: c.down(in, mate)})
		}
	}
	chosen := newAssignment(nodes)
	chosen.choose()
	return slices.DeleteFunc(slices.Clone(self.Able), func(session bridge.Member) bool { return chosen.holders[session] != self })
}

// claim makes a new claim, unless it is too early for that.
func (c *Custodian) claim(in *Inputs, session bridge.Member) []Order {
	own := &ownClaim{term: 1}
	_, contest := c.rests[session]
	for _, mate := range in.Mates {
		claim, found := mate.ClaimOn(session)
		own.term = max(own.term, claim.Term+1)
		switch {
		case mate.Presence == Live && found:
			own.awaiting = &mate.Node
		case mate.Presence == Live && in.Now.Sub(c.ableSince[session]) < newTime:
			return nil
		case mate.Presence == Live || mate.vacated():
		case !in.cutOff() && !mate.Leaving && expected(in, mate):
			return nil
		default: // even with no claim, since its last report may not have come
			contest, own.disputed = true, true
		}
	}
	if own.awaiting != nil && in.Stale[session] {
		return nil
	}
	c.claims[session] = own
	if own.awaiting != nil {
		return nil
	}
	c.had[session] = true
	return []Order{{Session: session, Fresh: true, Contest: contest || in.cutOff()}}
}

// expected reports whether a mate that is out of sight may be about to join the mesh, as this node just has.
func expected(in *Inputs, mate Mate) bool {
	return mate.Presence == Unseen && in.Now.Sub(in.Joined) < ReturnTime
}

// Covers returns the mates whose shares this node has to end. That falls to the first node that can.
func (c *Custodian) Covers(in Inputs) (mates []Mate) {
	if !in.Up || in.Leaving || in.Joined.IsZero() || !First(c.node, in.Mates) {
		return nil
	}
	for _, mate := range in.Mates {
		if len(mate.Shares) > 0 && (c.down(&in, mate) || mate.Presence != Live && !expected(&in, mate)) {
			mates = append(mates, mate)
		}
	}
	return mates
}

// First reports whether a node has the lowest id of those in service.
func First(node int, mates []Mate) bool {
	return !slices.ContainsFunc(mates, func(mate Mate) bool { return mate.Presence == Live && mate.Up && !mate.Leaving && mate.Node < node })
}

// Abandoned reports whether no mate has a use for a session, or might turn out to have one.
func Abandoned(session bridge.Member, mates []Mate) bool {
	return !slices.ContainsFunc(mates, func(mate Mate) bool {
		_, claimed := mate.ClaimOn(session)
		return claimed || !mate.Up || slices.Contains(mate.Able, session)
	})
}

// Had is what NewCustodian needs at the next start.
func (c *Custodian) Had() []bridge.Member {
	return slices.SortedFunc(maps.Keys(c.had), compareSessions)
}
