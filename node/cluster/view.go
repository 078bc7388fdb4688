package cluster

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/node/roster"
)

// View is what the other nodes mean for this one's plan and report.
type View struct {
	reconcile.Peers
	Nodes []report.Peer
	// Bridges holds the names of the other nodes' bridges.
	Bridges []string
	// Accompanied says that a node which shares a broker with this one has not left for good.
	Accompanied bool
	// Joined says that the node has had what it needs from the others, or cannot reach them. Once true, it stays so.
	Joined bool
}

// View returns the last one.
func (c *Cluster) View() *View { return c.view.Load() }

// show needs the mutex.
func (c *Cluster) show() {
	last := c.view.Load()
	next := &View{Peers: reconcile.Peers{Warnings: map[string][]string{}, Second: map[string]bool{}, Unpublished: map[string]string{}}, Joined: true}
	for _, node := range slices.Sorted(maps.Keys(c.roster)) {
		entry := c.roster[node]
		next.Nodes = append(next.Nodes, report.Peer{NodeID: node, State: c.stateOf(entry)})
		next.Accompanied = next.Accompanied || isMate(entry) && (c.presence(node) == roster.Live || !entry.Left())
		if !entry.Left() {
			next.Bridges = slices.AppendSeq(next.Bridges, maps.Keys(entry.Brokers))
		}
	}
	next.Bridges = slices.Compact(slices.Sorted(slices.Values(next.Bridges)))
	for name, s := range c.brokers {
		next.Warnings[name], next.Second[name] = s.warnings(), !roster.First(c.self.node, s.mates)
		next.Unpublished[name] = s.publisher.problem
		next.Joined = next.Joined && (last.Joined || len(s.mates) == 0 || c.control == nil || !s.standing.Load().Up || s.pulledOn != nil)
	}
	if reflect.DeepEqual(last, next) {
		return
	}
	for _, peer := range next.Nodes {
		if peer.State != report.Unknown && !slices.Contains(last.Nodes, peer) {
			c.Log.Info("another node is "+string(peer.State), zap.Int("node", peer.NodeID))
		}
	}
	c.view.Store(next)
	c.Changed()
}

func (c *Cluster) stateOf(entry roster.Entry) report.PeerState {
	presence := c.presence(entry.Node)
	blind := c.control == nil || presence == roster.Unseen && time.Since(c.control.joined) < roster.ReturnTime
	// The broker also keeps nothing for a running node that has no row, so that alone is no sign of a cover.
	mayRun := slices.ContainsFunc(c.view.Load().Nodes, func(last report.Peer) bool {
		return last.NodeID == entry.Node && (last.State == report.Running || last.State == report.Unknown)
	})
	switch {
	case presence == roster.Live:
		return report.Running
	case entry.Left():
		return report.Gone
	case blind && (mayRun || !entry.Covered()):
		return report.Unknown
	case entry.Covered():
		return report.Covered
	}
	return report.Away
}

func (s *brokerState) warnings() (all []string) {
	for _, mate := range s.mates {
		switch {
		case mate.Presence == roster.Live && mate.PoolSize != s.settings.PoolSize:
			all = append(all, fmt.Sprintf("node %d has another concurrent_client_limit, so messages may repeat: give every node the same", mate.Node))
		case s.cluster.stateOf(s.cluster.roster[mate.Node]) == report.Away && len(mate.Claims)+len(mate.Shares) > 0:
			all = append(all, AwayWarning(mate.Node))
		}
	}
	return all
}

// AwayWarning is what each row says of a node that nobody covers.
func AwayWarning(node int) string {
	return fmt.Sprintf(`node %d is away or cut off from the mesh, and messages may wait for it: start it, or run "sluice retire --node-id %[1]d"`, node)
}
