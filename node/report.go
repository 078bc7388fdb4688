package node

import (
	"cmp"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/statepub"
)

// report is for requests. Where the accounts are many, it has those of the publisher's last round.
func (n *node) report() statepub.Report { return n.reportWith(n.book.RecentAccounts()) }

func (n *node) reportWith(accounts []report.Account) statepub.Report {
	outcome := n.loop.Outcome()
	return statepub.Report{
		NodeID: n.config.NodeID, Version: Version, Started: n.started, At: time.Now().UTC(), Ready: outcome.Ready,
		Peers: n.cluster.View().Nodes, Health: n.health(), Spool: n.forwarder.Spool(), Cached: n.cache.Len(), Drops: n.book.Drops(), Accounts: accounts,
		Revision: outcome.Revision, Statuses: outcome.Statuses, Configured: outcome.Configured, Crossings: outcome.Crossings, Rates: n.publisher.Rates(),
	}
}

func (n *node) health() (all []report.Health) {
	add := func(kind, name, problem string, warnings ...string) {
		all = append(all, report.Health{Kind: kind, Name: name, OK: problem == "", Detail: cmp.Or(problem, strings.Join(warnings, "; "))})
	}
	for _, settings := range n.config.Bridges {
		b := n.bridges[settings.Name]
		add(report.Broker, settings.Name, b.Problem(), b.Warnings()...)
	}
	forwarding := n.forwarder.State()
	add(report.Mesh, n.mesh.name, forwarding.MeshProblem)
	storeProblem := n.follower.trouble()
	if n.reporter != nil && storeProblem == "" {
		storeProblem = text.OfError(n.reporter.Err())
	}
	add(report.Store, n.follower.store.Name, storeProblem)
	add(report.Disk, n.config.StateDir, cmp.Or(forwarding.DiskProblem, text.OfError(n.folder.Err()), text.OfError(n.ros.err())))
	return append(all, n.publisher.Health()...)
}
