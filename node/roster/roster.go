// Package roster knows the nodes of an org, and chooses which of them holds each common session.
//
// It does no I/O and has no clock. Nor is there any consensus: nodes that see the same reports make the
// same choice, and where they do not, the broker lets only one connection have a session.
package roster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
)

// Report is what a node tells the others. Its JSON is a stored format.
type Report struct {
	Node     int    `json:"node"`
	Started  int64  `json:"started"` // in Unix nanoseconds; it tells one process of the node from the next
	Revision uint64 `json:"revision"`
	Leaving  bool   `json:"leaving,omitempty"`
	// Behind says that a new message would have to wait, and Spooled that some wait on the node's disk.
	Behind  bool `json:"behind,omitempty"`
	Spooled bool `json:"spooled,omitempty"`
	// Unsent says that it has commands queued which another node may publish in its place.
	Unsent  bool                    `json:"unsent,omitempty"`
	Brokers map[string]BrokerReport `json:"seats"` // by bridge
}

// BrokerReport is what a node reports of one broker.
type BrokerReport struct {
	Prefix   string `json:"prefix"` // of its client ids
	PoolSize int    `json:"pool_size"`
	Up       bool   `json:"up"`
	// Ready says that it has all that it needs to take a session from a node that is well.
	Ready  bool            `json:"ready"`
	Able   []bridge.Member `json:"able"` // the common sessions that it could hold
	Claims []Claim         `json:"claims"`
	Shares []bridge.Share  `json:"shares"`
	Outlet Outlet          `json:"outlet,omitzero"`
}

// Claim says that a node holds a common session, or is about to. Of two, the later term wins, and then the lower node.
type Claim struct {
	bridge.Member
	Term uint64 `json:"term"`
	Open bool   `json:"open"` // it is connected
	// Digest sums up what the session carries. It is zero until the last holder has let go.
	Digest uint64 `json:"digest"`
}

// ClaimOn returns the node's claim on a session.
func (s BrokerReport) ClaimOn(session bridge.Member) (Claim, bool) {
	at := slices.IndexFunc(s.Claims, func(c Claim) bool { return c.Member == session })
	if at < 0 {
		return Claim{}, false
	}
	return s.Claims[at], true
}

// vacated reports whether the broker keeps nothing for the node.
func (s BrokerReport) vacated() bool { return len(s.Claims)+len(s.Shares) == 0 }

// Entry is what is known of another node. Once that is away, its broker reports keep only what no node has taken over.
type Entry struct {
	Report
	// SameBroker says, by bridge, whether the node shares this one's broker and client ids.
	SameBroker map[string]bool `json:"same_broker"`
}

// Covered reports whether the brokers keep nothing for the node.
func (e Entry) Covered() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(e.Brokers)), func(s BrokerReport) bool { return !s.vacated() })
}

// Left reports whether a node that is away stopped in order, with nothing left to do.
func (e Entry) Left() bool { return e.Leaving && !e.Spooled && !e.Unsent && e.Covered() }

// MaxNodes bounds a roster. Past it, nodes that have left are forgotten, and then new ones are not listed.
const MaxNodes = 1024

// Roster holds the other nodes, by id. Its JSON is a stored format. Entries are replaced, never changed.
type Roster map[int]Entry

func (r Roster) put(entry Entry) {
	if _, known := r[entry.Node]; !known && len(r) >= MaxNodes {
		maps.DeleteFunc(r, func(_ int, other Entry) bool { return other.Left() })
		if len(r) >= MaxNodes {
			return
		}
	}
	r[entry.Node] = entry
}

// Hear takes a running node's own report.
func (r Roster) Hear(report Report) {
	if known := r[report.Node]; known.Started != report.Started || known.Revision <= report.Revision {
		r.put(Entry{report, known.SameBroker})
	}
}

// Meet records whether a node is on the same broker.
func (r Roster) Meet(node int, bridge string, same bool) {
	entry := r[node]
	entry.SameBroker = maps.Collect(maps.All(entry.SameBroker))
	entry.SameBroker[bridge] = same
	r[node] = entry
}

// MergeRelayed takes what one node says of another, which neither has in sight.
func (r Roster) MergeRelayed(sender int, told Entry) {
	known, listed := r[told.Node]
	same := maps.Collect(maps.All(known.SameBroker))
	for bridge := range told.SameBroker {
		if _, met := same[bridge]; !met && r[sender].SameBroker[bridge] {
			same[bridge] = told.SameBroker[bridge]
		}
	}
	switch order := cmp.Or(cmp.Compare(told.Started, known.Started), cmp.Compare(told.Revision, known.Revision)); {
	case !listed || order > 0:
		r.put(Entry{told.Report, same})
	case order == 0:
		r[told.Node] = Entry{known.Report, same}
		for name, reported := range told.Brokers {
			r.Prune(told.Node, name, func(c Claim) bool { return !slices.Contains(reported.Claims, c) }, len(reported.Shares) == 0)
		}
	}
}

// Prune strikes from a node's report of a broker the claims that are taken, and its shares if those have ended.
func (r Roster) Prune(node int, bridge string, taken func(Claim) bool, ended bool) {
	entry := r[node]
	reported, found := entry.Brokers[bridge]
	if !found {
		return
	}
	reported.Claims = slices.DeleteFunc(slices.Clone(reported.Claims), taken)
	if ended {
		reported.Shares = nil
	}
	entry.Brokers = maps.Clone(entry.Brokers)
	entry.Brokers[bridge] = reported
	r[node] = entry
}

// Presence is whether another node is in sight in the mesh.
type Presence uint8

// The presences.
const (
	Unseen   Presence = iota // not since this node joined the mesh
	Vanished                 // it was, and has gone
	Live
)

// Mate is another node on the same broker.
type Mate struct {
	Node            int
	Presence        Presence
	Leaving, Behind bool
	BrokerReport
}

// Mates returns, by id, the other nodes on a bridge's broker, less those that have left it nothing.
func (r Roster) Mates(bridge string, presence func(node int) Presence) (mates []Mate) {
	for _, node := range slices.Sorted(maps.Keys(r)) {
		entry := r[node]
		reported, found := entry.Brokers[bridge]
		mate := Mate{node, presence(node), entry.Leaving, entry.Behind, reported}
		if found && entry.SameBroker[bridge] && (mate.Presence == Live || !mate.Leaving || !reported.vacated()) {
			mates = append(mates, mate)
		}
	}
	return mates
}
