package node

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node/cluster"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy/supabase"
)

// peersEvery paces the question to Supabase about the other nodes.
const peersEvery = 10 * time.Second

func (n *node) watchPeers(ctx context.Context) {
	for ctx.Err() == nil {
		if nodes, err := n.follower.store.Supabase.Nodes(ctx); err == nil {
			n.knownNodes.Store(&nodes)
		}
		nudge.Sleep(ctx, peersEvery)
	}
}

// peers adds to the cluster's view the nodes that are away and that only Redis or Supabase know, as those of the first release.
func (n *node) peers() reconcile.Peers {
	alive, absent := n.publisher.Peers()
	for _, other := range *cmp.Or(n.knownNodes.Load(), new([]supabase.Node)) {
		if other.Alive {
			alive = append(alive, other.ID)
		} else {
			absent = append(absent, other.ID)
		}
	}
	seen := n.cluster.View()
	peers := seen.Peers
	peers.Warnings = maps.Collect(maps.All(peers.Warnings))
	for _, id := range slices.Compact(slices.Sorted(slices.Values(absent))) {
		if id == n.config.NodeID || slices.Contains(alive, id) || slices.ContainsFunc(seen.Nodes, func(peer report.Peer) bool { return peer.NodeID == id }) {
			continue
		}
		for name := range n.bridges {
			peers.Warnings[name] = append(slices.Clip(peers.Warnings[name]), cluster.AwayWarning(id))
		}
	}
	return peers
}
