package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/roster"
)

const (
	// downTime is how long a publisher's broker may be away before a mate that has it takes over.
	downTime = 2 * time.Second
	// yieldTime is how long a publisher that gives way waits for its broker. What is then left, the next one publishes.
	yieldTime = time.Second
	// vacantTime is how long there may be no publisher before the rows say so.
	vacantTime = time.Second
)

// A publisher is this node's part in choosing the one that publishes commands on a broker. The cluster's mutex guards the fields from duty on.
type publisher struct {
	outlet     *outbound.Outlet
	reporting  sync.Mutex     // one report at a time
	unanswered sync.WaitGroup // under reporting: the reports that are on their way
	sent       uint64         // under reporting: how many there have been
	onDuty     bool           // under reporting: what they say
	taken      atomic.Uint64  // the number of the last report from another node

	duty             roster.Duty
	lastUp, lastHeld time.Time // when the broker was last there, and when some node last published
	// previous is the mate that was last seen to publish, until it has said that it is done.
	previous, yielded *int
	early             map[int][]byte // the ids that nodes have reported before they were met
	problem           string         // why commands do not get through, for the rows
}

// rivals returns the running nodes that may publish on the broker. Until this node has its
// broker it cannot tell whether one with the same client ids shares it, and leaves the duty to that one.
func (s *brokerState) rivals() (all []roster.Mate) {
	c, name := s.cluster, s.settings.Name
	for node, entry := range c.roster {
		reported := entry.Brokers[name]
		same, met := entry.SameBroker[name]
		// The last report of a node that is just back may still say that it publishes.
		if c.presence(node) == roster.Live && c.control.peers[node].heard && (same || !met && reported.Prefix == s.settings.ClientIDPrefix && !s.standing.Load().Up) {
			all = append(all, roster.Mate{Node: node, Presence: roster.Live, Leaving: entry.Leaving, BrokerReport: reported})
		}
	}
	return all
}

// stepPublisher returns the node's part.
func (s *brokerState) stepPublisher(ctx context.Context, leaving bool) roster.Outlet {
	c, p, now, rivals := s.cluster, &s.publisher, time.Now(), s.rivals()
	if s.standing.Load().Up || p.lastUp.IsZero() {
		p.lastUp = now
	}
	self := roster.Mate{Node: c.self.node, Leaving: leaving}
	self.Outlet = roster.Outlet{Rows: p.outlet.Rows(), Down: now.Sub(p.lastUp) > downTime, Duty: p.duty}
	if since := c.Source.Since(); !since.IsZero() && !c.passive.Load() {
		self.Outlet.Since = since.UnixNano()
	}
	p.outlet.SetAccompanied(len(s.mates)+len(s.audience()) > 0)
	s.takeEarly()
	next := roster.NextDuty(self, rivals)
	if c.control == nil && len(s.mates) > 0 || s.meeting && p.duty != roster.Publishing {
		next = roster.StandingBy
	}
	switch job := (task{kind: "duty", bridge: s.settings.Name}); {
	case p.duty == roster.Publishing && (next != roster.Publishing || !p.outlet.Publishing()):
		c.start(ctx, job, s.yield)
	case p.duty == roster.Claiming && next == roster.Publishing:
		c.start(ctx, job, s.assume)
	case p.duty != next:
		p.duty = next
		c.wake.Send()
	}
	if p.duty == roster.Publishing && len(rivals) > 0 {
		c.start(ctx, task{kind: "settle", bridge: s.settings.Name}, s.reportSettled)
	}
	self.Outlet.Duty = p.duty
	p.watch(self, rivals, now)
	return self.Outlet
}

// unsent reports whether the node has queued commands, and is not the one to publish the next.
func (s *brokerState) unsent(leaving bool) bool {
	outlet := s.publisher.outlet
	if leaving { // best effort ends with the process
		return outlet.Intake.Holds(delivery.Confirmed)
	}
	return !outlet.Publishing() && !outlet.Intake.Empty()
}

// dutyMoves reports whether the node that is to publish does not do so yet. One that stops waits for that, since it may be the one.
func (s *brokerState) dutyMoves(own roster.BrokerReport) bool {
	nodes := append(s.rivals(), roster.Mate{Node: s.cluster.self.node, Leaving: true, BrokerReport: own})
	chosen, found := roster.Publisher(nodes)
	return found && s.cluster.control != nil && slices.ContainsFunc(nodes, func(n roster.Mate) bool {
		return (n.Node == chosen) != (n.Outlet.Duty == roster.Publishing)
	})
}

// watch notes who publishes.
func (p *publisher) watch(self roster.Mate, rivals []roster.Mate, now time.Time) {
	p.problem = ""
	switch at := slices.IndexFunc(rivals, func(rival roster.Mate) bool { return rival.Outlet.Duty == roster.Publishing }); {
	case p.duty == roster.Publishing:
		p.lastHeld = now
	case at >= 0:
		p.lastHeld, p.previous = now, &rivals[at].Node
		if rivals[at].Outlet.Rows != self.Outlet.Rows {
			p.problem = fmt.Sprintf("node %d publishes the commands, and has other rows: give every node the same policies", rivals[at].Node)
		}
	case now.Sub(p.lastHeld) > vacantTime:
		p.problem = "waiting for a node to take on the publishing"
	}
}

var errContested = errors.New("another node claims to publish")

// assume makes good a claim. Each claimant reads the others' reports after it has given its own, so of two at least one sees the other.
func (s *brokerState) assume(ctx context.Context) error {
	c, p := s.cluster, &s.publisher
	c.mutex.Lock()
	l := c.control
	c.mutex.Unlock()
	if l != nil {
		// A node that joined at the same moment comes in sight meanwhile.
		if !l.Answers(callTime) || !nudge.Sleep(ctx, 10*time.Millisecond) {
			return errNoRouter
		}
		if err := c.hearAll(ctx, l); err != nil {
			return err
		}
	}
	c.mutex.Lock()
	won := p.duty == roster.Claiming && c.control == l && !s.meeting && !roster.Contested(s.rivals())
	handedOver := p.previous == nil || p.yielded != nil && *p.yielded == *p.previous
	if won {
		p.duty, p.previous, p.yielded = roster.Publishing, nil, nil
	}
	if l != nil && c.View().Accompanied { // until then, a node may have published unseen
		p.outlet.DoubtCalls(l.joined)
	}
	c.mutex.Unlock()
	if !won {
		return errContested
	}
	s.reportDuty(ctx, true)
	if !handedOver {
		syncing, cancel := context.WithTimeout(ctx, callTime)
		defer cancel()
		c.Source.DoubtCallsSoFar(syncing, p.outlet)
	}
	c.Log.Debug("publishing the commands", zap.String("bridge", s.settings.Name))
	c.Source.Publish(p.outlet)
	return nil
}

// hearAll reads the report of every node in sight.
func (c *Cluster) hearAll(ctx context.Context, l *controlLink) error {
	var peers []*peer
	if err := c.awaitStep(ctx); err != nil {
		return err
	}
	c.mutex.Lock()
	for node, s := range l.peers {
		if !s.vanished && (!s.heard || isMate(c.roster[node]) || len(s.met) < len(c.brokers)) {
			peers = append(peers, s)
		}
	}
	c.mutex.Unlock()
	var calls sync.WaitGroup
	for _, s := range peers {
		// A node that does not answer is frozen, or about to vanish. Its last report stands.
		calls.Go(func() { _ = c.hear(ctx, l, s) })
	}
	calls.Wait()
	return cmp.Or(ctx.Err(), c.awaitStep(ctx))
}

// yield gives the duty up, once the mates know what has been published.
func (s *brokerState) yield(ctx context.Context) error {
	c, p := s.cluster, &s.publisher
	p.outlet.StandBy()
	if p.outlet.Problem(false) == nil || p.outlet.Problem(true) == nil {
		flushing, cancel := context.WithTimeout(ctx, yieldTime)
		defer cancel()
		_ = p.outlet.Intake.Flush(flushing)
	}
	s.reportDuty(ctx, false)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	p.duty = roster.StandingBy
	return nil
}
