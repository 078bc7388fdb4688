package supabase

import (
	"context"
	"time"

	"github.com/sluice-bridge/sluice/policy"
)

// Report is a node's heartbeat, with what changed since its last one. A node that
// sends none for 20 seconds no longer counts.
type Report struct {
	// Run is a UUID for the reporting process, and Serial grows with each of its
	// reports. By them the database ignores a request that comes late.
	Run    string `json:"run"`
	Serial int64  `json:"serial"`
	// Fresh drops whatever the node reported before.
	Fresh bool `json:"fresh,omitempty"`
	// Stopping ends the node's say at once.
	Stopping bool `json:"stopping,omitempty"`
	// Changed replaces all that the node said of the ids in it, so it holds each id's every bridge.
	Changed []policy.Status `json:"changed,omitempty"`
	// Gone lists the ids of which the node has nothing more to say.
	Gone []string `json:"gone,omitempty"`
}

// Report stores a node's report. A status for an old revision or a deleted row is discarded.
// If the report is not accepted, the earlier ones are gone and the next must be Fresh.
func (s *Store) Report(ctx context.Context, node int, report Report) (accepted bool, err error) {
	var answer struct {
		envelope
		Accepted bool `json:"accepted"`
	}
	err = s.call(ctx, "sluice_report", arguments{"node": node, "news": asText{report}}, &answer)
	if answer.Accepted && len(s.bridges) > 0 && (report.Fresh || !s.bridgesKnown.Load()) {
		// If this fails, the next report tries again. Only writes from elsewhere depend on it.
		s.bridgesKnown.Store(s.call(ctx, "sluice_report_bridges", arguments{"node": node, "names": asText{s.bridges}}, &envelope{}) == nil)
	}
	return answer.Accepted, err
}

// Bridges lists the bridges of the org's nodes, running or not.
func (s *Store) Bridges(ctx context.Context) ([]string, error) {
	var answer struct {
		envelope
		Bridges []string `json:"bridges"`
	}
	err := s.call(ctx, "sluice_bridges", arguments{}, &answer)
	return answer.Bridges, err
}

// Node is a node that has reported and has not been retired.
type Node struct {
	ID       int       `json:"id"`
	LastSeen time.Time `json:"last_seen"`
	Alive    bool      `json:"alive"`
}

// Nodes lists the org's nodes by id.
func (s *Store) Nodes(ctx context.Context) ([]Node, error) {
	var answer struct {
		envelope
		Nodes []Node `json:"nodes"`
	}
	err := s.call(ctx, "sluice_nodes", arguments{}, &answer)
	return answer.Nodes, err
}

// Retire forgets a node, if it is known. One that still runs comes back with its next heartbeat.
func (s *Store) Retire(ctx context.Context, node int) error {
	return s.call(ctx, "sluice_retire", arguments{"node": node}, &envelope{})
}
