package statepub

import (
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/traffic"
)

// Report is the state of one process at one moment.
type Report struct {
	NodeID  int             `json:"node_id"`
	Version string          `json:"version"`
	Started time.Time       `json:"started"`
	At      time.Time       `json:"at"`
	Ready   bool            `json:"ready"`
	Health  []report.Health `json:"health"`
	Spool   report.Spool    `json:"spool"`
	Cached  int             `json:"cached"` // retained values
	Peers   []report.Peer   `json:"peers"`  // the other nodes, as this one sees them in the mesh
	Drops   []report.Drop   `json:"drops"`  // the recent ones, newest first

	// Revision changes whenever Statuses, Configured or Crossings do.
	Revision   uint64            `json:"revision"`
	Statuses   []policy.Status   `json:"statuses"`
	Configured []*policy.Row     `json:"configured"` // read-only rows, from [[bridges.entries]]
	Crossings  []policy.Crossing `json:"crossings"`
	// Accounts holds only those that have received a message.
	Accounts []report.Account `json:"accounts"`
	// Rates lets the process's own console do without the backend.
	Rates *traffic.Rates `json:"-"`
}

// Heartbeat is what a node posts in every round. Its report lacks the lists that have feeds of their own.
type Heartbeat struct {
	Node    Report
	Full    bool   // the node lists no more topics
	LeftOut uint64 // messages whose topics are not listed
	Scans   []command.Scan
}

// RowsRecord is the part of a Report that is posted only when its Revision changes.
type RowsRecord struct {
	Statuses   []policy.Status
	Configured []*policy.Row
	Crossings  []policy.Crossing
}
