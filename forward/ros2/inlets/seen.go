package inlets

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Seen is the topics that have come from each broker, to any node. It is safe for concurrent use.
type Seen struct {
	table  *owners.Table               // a claim's name is its bridge, a space and the topic
	routes atomic.Pointer[route.Table] // nil while no row has a use for the topics

	mutex  sync.Mutex
	read   owners.Position
	levels map[stem][]string
}

type stem struct{ bridge, text string }

// NewSeen keeps the topics in a table, which can be stored and shared.
func NewSeen(table *owners.Table) *Seen { return &Seen{table: table} }

// Wanted reports whether some row has a use for the topics. None are noted otherwise.
func (s *Seen) Wanted() bool { return s.routes.Load() != nil }

// Observe notes the topics of a batch. It must come before they are forwarded, since a command may follow at once.
// The echo of a command shows no device, and nor does a message that the policies refuse.
func (s *Seen) Observe(batch *message.Batch) {
	routes := s.routes.Load()
	if routes == nil {
		return
	}
	rows := routes.Scope(message.Origin{Bridge: batch.Origin.Bridge, Pool: route.RowsPool}) // whichever connection they came on
	var space [128]byte
	name := append(append(space[:0], batch.Origin.Bridge...), ' ')
	prefix := len(name)
	for i := range batch.Messages {
		m := &batch.Messages[i]
		name = append(name[:prefix], m.Topic...)
		if len(name) > owners.MaxText || s.table.Use(name) {
			continue
		}
		if fate := rows.DecideUnread(m).Fate; fate != message.WrongWay && fate != message.Denied && fate != message.ACL {
			s.table.Ask(owners.Claim{Name: string(name), Bridge: batch.Origin.Bridge}, nil)
		}
	}
}

// Version changes with each new topic.
func (s *Seen) Version() uint64 { return s.table.Serial() }

func topicOf(claim owners.Claim) string { return strings.TrimPrefix(claim.Name, claim.Bridge+" ") }

// levelsWith returns the doubtful levels of a broker's topics that have a stem.
func (s *Seen) levelsWith(bridge, text string) []string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	claims, all := s.table.Read(&s.read)
	if all {
		s.levels = map[stem][]string{}
	}
	for _, claim := range claims {
		for level := range strings.SplitSeq(topicOf(claim), "/") {
			if !ros2.Doubtful(level) {
				continue
			}
			if at := (stem{claim.Bridge, ros2.Stem(level)}); !slices.Contains(s.levels[at], level) {
				s.levels[at] = append(s.levels[at], level)
			}
		}
	}
	return slices.Clip(s.levels[stem{bridge, text}])
}
