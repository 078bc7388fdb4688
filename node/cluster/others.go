package cluster

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/roster"
)

// Sync implements bridge.Others. A node that is cut off cannot ask, and does not wait for that.
func (s *brokerState) Sync(ctx context.Context) bool {
	c := s.cluster
	c.Wake()
	if c.await(ctx, func() bool { return !s.changed.Load() }) != nil { // its report is then up to date
		return false
	}
	_, err := callMates[bool](ctx, c, s.settings.Name, verbSync)
	return err == nil
}

// syncWith is the other side of Sync.
func (c *Cluster) syncWith(ctx context.Context, node int) error {
	c.mutex.Lock()
	l := c.control
	var caller *peer
	if l != nil {
		caller = l.peers[node]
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
func (s *brokerState) Drained(ctx context.Context) (common []bridge.Member, ok bool) {
	s.cluster.mutex.Lock()
	uncovered := s.meeting || slices.ContainsFunc(s.mates, func(mate roster.Mate) bool { return mate.Presence != roster.Live && len(mate.Shares) > 0 })
	s.cluster.mutex.Unlock()
	replies, err := callMates[[]bridge.Member](ctx, s.cluster, s.settings.Name, verbDrain)
	return slices.Concat(replies...), err == nil && !uncovered
}

// Any implements bridge.Others.
func (s *brokerState) Any() bool { return s.cluster.View().Accompanied }

// Pauses implements bridge.Others. A node that is alone has nobody to be overtaken by.
func (s *brokerState) Pauses() uint64 {
	pauses := s.cluster.Forwarder.Pauses()
	if !s.Any() {
		s.pausesAlone.Store(pauses - s.pausesCounted.Load())
	} else {
		s.pausesCounted.Store(pauses - s.pausesAlone.Load())
	}
	return s.pausesCounted.Load()
}

// AwaitMesh implements bridge.Others.
func (s *brokerState) AwaitMesh(ctx context.Context) {
	for {
		if link, _ := s.cluster.Forwarder.ControlLink(); link != nil || !nudge.Sleep(ctx, tick) {
			return
		}
	}
}
