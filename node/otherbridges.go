package node

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node/cluster"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// directoryTime bounds the wait for Redis and Supabase to name the other nodes' bridges.
const directoryTime = 2 * time.Second

// A directory is the places that know the bridges of the org's other nodes.
type directory struct {
	config  *config.Config
	store   Store
	nodes   *view.View
	cluster *cluster.Cluster // nil outside a node
}

// otherBridges returns, sorted, the bridges that rows name and that only other nodes have.
// Those that were known before still count while a node, Redis or Supabase is away.
func (r directory) otherBridges(ctx context.Context, before []string, sets ...[]*policy.Row) (names []string) {
	own, named := r.config.Bridges.Names(), map[string]bool{}
	for _, rows := range sets {
		for i := range rows {
			if name := rows[i].Bridge; name != "" && !slices.Contains(own, name) {
				named[name] = true
			}
		}
	}
	if len(named) == 0 {
		return nil
	}
	names, complete := r.bridges(ctx)
	if !complete {
		names = append(names, before...)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !named[name] })
	slices.Sort(names)
	return slices.Compact(names)
}

func (r directory) bridges(ctx context.Context) (names []string, complete bool) {
	ctx, cancel := context.WithTimeout(ctx, directoryTime)
	defer cancel()
	var storeErr error
	if r.store.Supabase != nil {
		names, storeErr = r.store.Supabase.Bridges(ctx)
	}
	nodes, all, err := r.nodes.Nodes(ctx)
	for _, node := range nodes {
		for _, health := range node.Health {
			if health.Kind == report.Broker {
				names = append(names, health.Name)
			}
		}
	}
	if r.cluster != nil {
		names = append(names, r.cluster.View().Bridges...)
	}
	return names, storeErr == nil && err == nil && len(all.Absent) == 0
}
