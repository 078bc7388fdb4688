package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/roster"
)

// Sync implements bridge.Others. A node that is cut off cannot ask, and does not wait for that.
func (s *site) Sync(ctx context.Context) bool {
	c := s.cluster
	c.Wake()
	if c.await(ctx, func() bool { return !s.changed.Load() }) != nil { // its word is then up to date
		return false
	}
	_, err := callMates[bool](ctx, c, s.settings.Name, verbSync)
	return err == nil
}

// syncWith is the other side of Sync.
func (c *Cluster) syncWith(ctx context.Context, node int) error {
	c.mutex.Lock()
	l := c.line
	var caller *sighting
	if l != nil {
		caller = l.sightings[node]
	}
	c.mutex.Unlock()
	if caller == nil {
		return errRefused
	}
	if err := c.hear(ctx, l, caller); err != nil {
		return err
	}
	if err := c.await(ctx, func() bool {
		return !slices.ContainsFunc(slices.Collect(maps.Keys(c.tasks)), func(t task) bool { return t.kind == "mirror" })
	}); err != nil {
		return err
	}
	return c.Replan(ctx)
}

// Drained implements bridge.Others.
func (s *site) Drained(ctx context.Context) (common []bridge.Member, ok bool) {
	s.cluster.mutex.Lock()
	uncovered := s.meeting || slices.ContainsFunc(s.mates, func(mate roster.Mate) bool { return mate.Presence != roster.Live && len(mate.Shares) > 0 })
	s.cluster.mutex.Unlock()
	replies, err := callMates[[]bridge.Member](ctx, s.cluster, s.settings.Name, verbDrain)
	return slices.Concat(replies...), err == nil && !uncovered
}

// Any implements bridge.Others.
func (s *site) Any() bool { return s.cluster.View().Accompanied }

// Pauses implements bridge.Others. A node that is alone has nobody to be overtaken by.
func (s *site) Pauses() uint64 {
	pauses := s.cluster.Forwarder.Pauses()
	if !s.Any() {
		s.pausesAlone.Store(pauses - s.pausesCounted.Load())
	} else {
		s.pausesCounted.Store(pauses - s.pausesAlone.Load())
	}
	return s.pausesCounted.Load()
}

// AwaitMesh implements bridge.Others.
func (s *site) AwaitMesh(ctx context.Context) {
	for {
		if link, _ := s.cluster.Forwarder.ControlLink(); link != nil || !nudge.Sleep(ctx, tick) {
			return
		}
	}
}

// CatchUp returns what the mates have received while this node was away, or nil if it has none.
func (c *Cluster) CatchUp(ctx context.Context) *delivery.Note {
	note, _ := c.askForNotes(ctx)
	return note
}

// askForNotes fails unless the node is in the mesh and every running mate has answered. It still returns what it has then.
func (c *Cluster) askForNotes(ctx context.Context) (*delivery.Note, error) {
	if !c.View().Accompanied {
		return nil, nil
	}
	waiting, cancel := context.WithTimeout(ctx, roster.ReturnTime)
	defer cancel()
	cutOff := c.await(waiting, func() bool { return c.line != nil && !c.line.unheard() })
	notes, err := callMates[delivery.Note](ctx, c, "", verbNote)
	merged := delivery.NewNote()
	for _, note := range notes {
		merged.Merge(note)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	merged.Before = cmp.Or(c.acquired, time.Now())
	return merged, cmp.Or(cutOff, err)
}

// Alone reports whether the node is the last on its brokers, once the mesh has shown that.
func (c *Cluster) Alone(ctx context.Context) (alone bool, err error) {
	err = c.await(ctx, func() bool {
		alone = true
		for _, s := range c.sites {
			if c.line == nil || s.meeting || !s.standing.Load().Up {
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
	var sites sync.WaitGroup
	for _, s := range c.sites {
		sites.Go(func() { s.withdraw(ctx) })
		sites.Go(func() { _ = c.await(ctx, s.handedOver) })
	}
	sites.Wait()
}

// SignOff gives every running node this one's last word.
func (c *Cluster) SignOff(ctx context.Context) {
	c.Wake()
	if c.await(ctx, func() bool { return true }) != nil {
		return
	}
	c.mutex.Lock()
	var calls sync.WaitGroup
	if l := c.line; l != nil {
		for _, s := range l.sightings {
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
func (s *site) withdraw(ctx context.Context) {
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
func (s *site) handedOver() bool {
	claims := s.cluster.word.Load().Seats[s.settings.Name]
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
