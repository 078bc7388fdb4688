// Package report holds what a node says about itself, as the API, the metrics and Redis carry it.
package report

import (
	"cmp"
	"slices"
	"time"
)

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
	Direction   string            `json:"direction,omitempty"` // the row's, unless that is in
	Received    uint64            `json:"received"`
	Bytes       uint64            `json:"bytes"` // of the payloads received
	Forwarded   uint64            `json:"forwarded"`
	Dropped     map[string]uint64 `json:"dropped"` // by reason
	Queued      uint64            `json:"queued"`
	Surplus     uint64            `json:"surplus"`
	LastMessage time.Time         `json:"last_message,omitzero"`
	Outputs     []Output          `json:"outputs,omitempty"`
	Calls       *Calls            `json:"calls,omitempty"`
	// Watched is how many topics the row's stale_after_ms follows, and Stale how many of them have fallen silent.
	Watched int `json:"watched,omitempty"`
	Stale   int `json:"stale,omitempty"`
}

// ManyAccounts is the number from which requests share one reading of them, which may be a second old.
const ManyAccounts = 10_000

// Add adds another account's figures. The Dropped of a must not be nil.
func (a *Account) Add(other Account) {
	a.Received, a.Bytes, a.Forwarded = a.Received+other.Received, a.Bytes+other.Bytes, a.Forwarded+other.Forwarded
	a.Queued, a.Surplus = a.Queued+other.Queued, a.Surplus+other.Surplus
	a.Watched, a.Stale = a.Watched+other.Watched, a.Stale+other.Stale
	if other.LastMessage.After(a.LastMessage) {
		a.LastMessage = other.LastMessage
	}
	a.Calls = a.Calls.Plus(other.Calls)
	addDrops(a.Dropped, other.Dropped)
	for i, output := range other.Outputs {
		if i == len(a.Outputs) {
			a.Outputs = append(a.Outputs, Output{Type: output.Type, Dropped: map[string]uint64{}})
		}
		a.Outputs[i].Published += output.Published
		addDrops(a.Outputs[i].Dropped, output.Dropped)
	}
}

func addDrops(sum, more map[string]uint64) {
	for reason, count := range more {
		sum[reason] += count
	}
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

// CallBuckets are the times, in seconds, by which answered calls are counted.
var CallBuckets = [...]float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10}

// Calls counts one policy's calls.
type Calls struct {
	Answered uint64 `json:"answered"`
	TimedOut uint64 `json:"timed_out"`
	Failed   uint64 `json:"failed"`
	// Within counts the answers that took no longer than each of CallBuckets, and Seconds is the time of all together.
	Within  []uint64 `json:"within"`
	Seconds float64  `json:"seconds"`
}

// Plus returns the sum of two counts, of which either may be nil.
func (c *Calls) Plus(other *Calls) *Calls {
	if c == nil || other == nil {
		return cmp.Or(c, other)
	}
	sum := &Calls{c.Answered + other.Answered, c.TimedOut + other.TimedOut, c.Failed + other.Failed, slices.Clone(c.Within), c.Seconds + other.Seconds}
	for i := range min(len(sum.Within), len(other.Within)) {
		sum.Within[i] += other.Within[i]
	}
	return sum
}
