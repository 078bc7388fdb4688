package node

import (
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// newPublisher wires the live state to the engine.
func (n *node) newPublisher(backend transport.Backend) *statepub.Publisher {
	cfg := n.config
	report := func() statepub.Report { return n.reportWith(n.book.Accounts()) }
	return statepub.NewPublisher(statepub.Options{
		Backend: backend, Unread: !backend.Shared(), NodeID: cfg.NodeID, Report: report, Bridges: cfg.Bridges, Log: n.log,
		Book: n.book, Routes: n.forwarder.Routes, StateDir: cfg.StateDir, Mesh: command.Mesh{Join: n.mesh.join, KeyScope: cfg.Zenoh.Scope},
		Own: func(id string) bool {
			return slices.ContainsFunc(cfg.Bridges, func(settings config.Bridge) bool { return bridge.Owns(settings, id) })
		},
	})
}
