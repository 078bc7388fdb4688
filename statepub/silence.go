package statepub

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/stale"
)

// watchSilence ends the watch's round. It goes on while the backend is away, for the rows that need nothing from another node.
func (p *Publisher) watchSilence(ctx context.Context, now time.Time, node Report, rosterRead bool) {
	roster := p.peers.Load()
	var readable []int
	if rosterRead {
		readable = roster.Alive
	}
	informed := p.watch.Follow(ctx, readable) == nil && rosterRead && p.options.Backend.Shared() && len(roster.OtherFormat) == 0
	accompanied := len(readable) > 0
	for _, peer := range node.Peers {
		if peer.State != report.Covered && peer.State != report.Gone {
			// One that is away may only be cut off from the mesh, and still receive.
			accompanied, informed = true, informed && (peer.State != report.Running || slices.Contains(readable, peer.NodeID))
		}
	}
	p.watch.Advance(stale.Round{Now: now, Routes: p.options.Routes(), Informed: informed, Reception: func(r *route.Route) stale.Reception {
		brokerUp := slices.ContainsFunc(node.Health, func(h report.Health) bool { return h.Kind == report.Broker && h.Name == r.Origin.Bridge && h.OK })
		switch {
		case !brokerUp || !node.Ready:
			return stale.Deaf
		case accompanied && r.Outbound(): // any node may be the one that publishes
			return stale.Part
		case r.Elsewhere:
			return stale.Elsewhere
		case accompanied && !r.Ordered:
			return stale.Part
		}
		return stale.Whole
	}})
	p.saveWatch(false)
}

func (p *Publisher) saveWatch(ending bool) {
	if err := p.watch.Save(ending); err != nil {
		p.options.Log.Warn("the topics that stale_after_ms watches were not saved, so a restart may forget some", zap.Error(err))
	}
}
