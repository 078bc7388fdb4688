package console

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/statepub/view"
)

type statusAnswer struct {
	Ready   bool            `json:"ready"`
	Version string          `json:"version"`
	OrgID   string          `json:"org_id"`
	Health  []report.Health `json:"health"`
	Spool   report.Spool    `json:"spool"`
	Drops   []report.Drop   `json:"drops"`
	Nodes   []nodeStatus    `json:"nodes"`
	// Absent holds the nodes that are away and for which messages may wait, and Covered those that others stand in for.
	Absent  []int `json:"absent"`
	Covered []int `json:"covered"`
	// Unreported holds the nodes that are running in the mesh, and whose live state does not arrive here.
	Unreported []int `json:"unreported"`
	// OtherVersion holds the nodes that are running, and whose live state this version cannot read.
	OtherVersion []int `json:"other_version"`
}

type nodeStatus struct {
	NodeID  int             `json:"node_id"`
	Version string          `json:"version"`
	Started time.Time       `json:"started"`
	At      time.Time       `json:"at"`
	Ready   bool            `json:"ready"`
	Health  []report.Health `json:"health"`
	Spool   report.Spool    `json:"spool"`
	Cached  int             `json:"cached"`
}

func (c *console) getStatus(call call) (any, error) { return c.status(call.Context()), nil }

func (c *console) status(ctx context.Context) statusAnswer {
	nodes, roster, redisProblem := c.view.Nodes(ctx)
	local := c.local()
	nodes = withLocal(nodes, local)
	status := statusAnswer{
		Ready: len(nodes) > 0, Version: c.Version, OrgID: c.OrgID,
		Health: []report.Health{}, Drops: []report.Drop{}, Nodes: []nodeStatus{},
		OtherVersion: append([]int{}, roster.OtherFormat...),
	}
	for _, node := range nodes {
		status.Ready, status.Drops = status.Ready && node.Ready, append(status.Drops, node.Drops...)
		status.Spool.Messages += node.Spool.Messages
		status.Spool.Bytes += node.Spool.Bytes
		status.Spool.Limit += node.Spool.Limit
		status.Spool.Parked += node.Spool.Parked
		status.Nodes = append(status.Nodes, nodeStatus{node.NodeID, node.Version, node.Started, node.At, node.Ready, append([]report.Health{}, node.Health...), node.Spool, node.Cached})
	}
	status.Absent, status.Covered, status.Unreported = otherNodes(nodes, roster)
	status.Drops = report.RecentDrops(status.Drops)
	if local != nil {
		status.Ready, status.Health = local.Ready, append(status.Health, local.Health...)
	} else {
		status.Health = c.healthOfAll(nodes, redisProblem)
	}
	return status
}

// otherNodes sorts the nodes that are not simply running by what the mesh shows of them. Redis knows only who reports.
func otherNodes(reporting []statepub.Report, roster transport.Roster) (absent, covered, unreported []int) {
	seen := map[int][]report.PeerState{}
	for _, id := range roster.Absent {
		seen[id] = nil
	}
	for _, node := range reporting {
		for _, peer := range node.Peers {
			seen[peer.NodeID] = append(seen[peer.NodeID], peer.State)
		}
	}
	absent, covered, unreported = []int{}, []int{}, []int{}
	for _, id := range slices.Sorted(maps.Keys(seen)) {
		reports := slices.Contains(roster.OtherFormat, id) || slices.ContainsFunc(reporting, func(node statepub.Report) bool { return node.NodeID == id })
		switch states := seen[id]; {
		case slices.Contains(states, report.Away):
			absent = append(absent, id)
		case slices.Contains(states, report.Covered):
			covered = append(covered, id)
		case reports, slices.Contains(states, report.Gone):
		case slices.Contains(states, report.Running):
			unreported = append(unreported, id)
		case len(states) == 0 || slices.Contains(roster.Absent, id):
			absent = append(absent, id)
		}
	}
	return absent, covered, unreported
}

// healthOfAll lists each dependency once, as the worst of what this process and the nodes see.
func (c *console) healthOfAll(nodes []statepub.Report, redisProblem error) []report.Health {
	all := []report.Health{}
	add := func(health report.Health) {
		at := slices.IndexFunc(all, func(other report.Health) bool {
			return other.Kind == health.Kind && (other.Name == health.Name || health.Kind != report.Broker)
		})
		if at < 0 {
			all = append(all, health)
		} else if all[at].OK && !health.OK {
			all[at] = health
		}
	}
	own := func(kind string, problem error) {
		add(report.Health{Kind: kind, Name: kind, OK: problem == nil, Detail: text.OfError(problem)})
	}
	for _, node := range nodes {
		for _, health := range node.Health {
			if health.Detail != "" {
				health.Detail = fmt.Sprintf("node %d: %s", node.NodeID, health.Detail)
			}
			add(health)
		}
	}
	if probed := c.catalog.probe(); probed.problem != nil || !probed.at.IsZero() {
		own(report.Store, probed.problem)
	}
	if c.LiveState.Shared() {
		own(report.Redis, redisProblem)
	}
	return all
}

func (c *console) getRates(call call) (any, error) { return c.rates(call.Context()) }

// rates returns those of all nodes. While Redis is away, they are this process's alone.
func (c *console) rates(ctx context.Context) ([]traffic.Point, error) {
	points, err := c.view.Rates(ctx)
	if len(points) > 0 || c.Local == nil {
		return points, err
	}
	if own := c.Local().Rates; own != nil {
		return view.SumRates(own.Points), nil
	}
	return points, err
}
