// Package report holds what a node says about itself, as the API, the metrics and Redis carry it.
package report

import "time"

// The kinds of dependency.
const (
	Broker = "broker"
	Mesh   = "mesh"
	Store  = "store"
	Disk   = "disk"
	Redis  = "redis"
)

// Health is how one dependency is doing. Detail gives the cause and the next step when it is not well.
type Health struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail,omitempty"`
}

// Spool is how much waits on disk.
type Spool struct {
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
	Limit    int64 `json:"limit"`
	Parked   int64 `json:"parked"` // the bytes that wait for a row to be mended, or for a bridge to return
}

// Account counts one policy's messages since the process started:
// Received = Forwarded + the sum of Dropped + Queued. Surplus copies are apart from that.
type Account struct {
	PolicyID    string            `json:"policy_id"` // empty for messages that no row covers
	Pattern     string            `json:"pattern"`
	Received    uint64            `json:"received"`
	Bytes       uint64            `json:"bytes"` // of the payloads received
	Forwarded   uint64            `json:"forwarded"`
	Dropped     map[string]uint64 `json:"dropped"` // by reason
	Queued      uint64            `json:"queued"`
	Surplus     uint64            `json:"surplus"`
	LastMessage time.Time         `json:"last_message,omitzero"`
	Outputs     []Output          `json:"outputs,omitempty"`
	// Watched is how many topics the row's stale_after_ms follows, and Stale how many of them have fallen silent.
	Watched int `json:"watched,omitempty"`
	Stale   int `json:"stale,omitempty"`
}

// Output counts one ROS 2 output of a policy.
type Output struct {
	Type      string            `json:"type"`
	Published uint64            `json:"published"`
	Dropped   map[string]uint64 `json:"dropped"`
}

// Peer is another node, as one node sees it in the mesh.
type Peer struct {
	NodeID int       `json:"node_id"`
	State  PeerState `json:"state"`
}

// PeerState is how another node stands.
type PeerState string

// The states of another node.
const (
	Running PeerState = "running"
	Covered PeerState = "covered" // it is away, and other nodes have taken over all that its brokers kept for it
	Away    PeerState = "away"    // messages wait for it
	Gone    PeerState = "gone"    // it handed everything over, and stopped
	Unknown PeerState = "unknown" // the node that reports is cut off from the mesh, or has only just joined it
)
