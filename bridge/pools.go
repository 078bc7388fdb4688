package bridge

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Member is one connection of a pool. Pool is the entry index of its client id, and Number counts from 1.
type Member struct {
	Pool   int `json:"pool"`
	Number int `json:"number"`
	// Common is true of a session that any node may hold, and false of a node's own.
	Common bool `json:"common,omitempty"`
}

// The pools that follow those of the entries. They must never change: brokers keep sessions under them.
const (
	ConfirmedPool  = route.RowsPool     // rows at QoS 1 or 2
	BestEffortPool = route.RowsPool + 1 // rows at QoS 0
	HighPool       = route.RowsPool + 2 // rows of high priority
	AnswerPool     = route.RowsPool + 7 // plain subscriptions to the answers of calls
	FeedPool       = route.RowsPool + 8 // plain subscriptions that keep the retained cache current
	MonitorPool    = route.RowsPool + 9 // always connected, to know the broker's health and to lock the node id
)

var monitorMember = Member{Pool: MonitorPool, Number: 1}

// persistent reports whether the member's session keeps messages while it is away.
func (m Member) persistent() bool {
	return m.Pool != AnswerPool && m.Pool != FeedPool && m.Pool != MonitorPool
}

// ClientID is the id of a member. It must never change between releases: sessions are kept under it.
func ClientID(settings config.Bridge, node int, m Member) string {
	owner := strconv.Itoa(node)
	if m == SingleMember && settings.ClientID != "" {
		return settings.ClientID
	}
	if m.Common || m == SingleMember {
		owner = "any"
	}
	return fmt.Sprintf("%singress:%s:%d:%d", idPrefix(settings), owner, m.Pool, m.Number)
}

// anchor is the member that is always connected.
func (b *Bridge) anchor() Member {
	if b.Settings.SingleConnection {
		return SingleMember
	}
	return monitorMember
}

func (b *Bridge) member(at Member) *member {
	return b.memberWithID(ClientID(b.Settings, b.NodeID, at), at)
}

func (b *Bridge) memberWithID(clientID string, at Member) *member {
	if b.members[clientID] == nil {
		b.members[clientID] = &member{
			bridge: b, Member: at, clientID: clientID, problem: Connecting,
			wanted: map[string]*Subscription{}, held: map[string]bool{}, granted: map[string]bool{}, answers: map[string]Answer{},
		}
	}
	return b.members[clientID]
}

// membersWhere returns some of the members, in the order of their client ids.
func (b *Bridge) membersWhere(holds func(*member) bool) (found []*member) {
	for _, id := range slices.Sorted(maps.Keys(b.members)) {
		if holds(b.members[id]) {
			found = append(found, b.members[id])
		}
	}
	return found
}
