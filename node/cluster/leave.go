package cluster

import (
	"context"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/node/roster"
)

// Alone reports whether the node is the last on its brokers, once the mesh has shown that.
func (c *Cluster) Alone(ctx context.Context) (alone bool, err error) {
	err = c.await(ctx, func() bool {
		alone = true
		for _, s := range c.brokers {
			if c.control == nil || s.meeting || !s.standing.Load().Up {
				return false
			}
			alone = alone && len(s.mates) == 0
		}
		return true
	})
	return alone, err
}

// Leave hands all that it can over to the other nodes, and tells them that this one is stopping.
func (c *Cluster) Leave(ctx context.Context) {
	c.leaving.Store(true)
	var steps sync.WaitGroup
	for _, s := range c.brokers {
		steps.Go(func() { s.withdraw(ctx) })
		steps.Go(func() { _ = c.await(ctx, s.handedOver) })
	}
	steps.Wait()
}

// SignOff gives every running node this one's last report.
func (c *Cluster) SignOff(ctx context.Context) {
	c.Wake()
	if c.awaitStep(ctx) != nil {
		return
	}
	c.mutex.Lock()
	var calls sync.WaitGroup
	if l := c.control; l != nil {
		for _, s := range l.peers {
			if !s.vanished {
				calls.Go(func() { _, _ = call[bool](ctx, l, s.process, verbSync, request{From: c.self.node}) })
			}
		}
	}
	c.mutex.Unlock()
	calls.Wait()
}

// withdraw ends the node's shares if a mate stays to take their messages. Of nodes that stop
// together none says that it stays, so the broker goes on keeping messages for them.
func (s *brokerState) withdraw(ctx context.Context) {
	c := s.cluster
	l, mates := c.liveMates(s.settings.Name)
	for _, mate := range mates {
		r := request{Bridge: s.settings.Name, Shares: s.bridge.Standing().Shares, Notes: c.Notes.Copy()}
		if _, err := call[bool](ctx, l, mate, verbStay, r); err == nil {
			_ = s.bridge.Withdraw(ctx)
			return
		}
	}
}

// handedOver reports whether no mate that stays could still take a session or the publishing, or has yet to ask about one. It needs the mutex.
func (s *brokerState) handedOver() bool {
	claims := s.cluster.ownReport.Load().Brokers[s.settings.Name]
	if s.dutyMoves(claims) {
		return false
	}
	return !slices.ContainsFunc(s.mates, func(mate roster.Mate) bool {
		return mate.Presence == roster.Live && mate.Up && slices.ContainsFunc(mate.Able, func(session bridge.Member) bool {
			_, held := claims.ClaimOn(session)
			_, taken := mate.ClaimOn(session)
			return held && !mate.Leaving || s.owed[session] && taken
		})
	})
}
