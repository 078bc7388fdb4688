package inlets

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Seen is the topics that have come from each broker, to any node. It is safe for concurrent use.
type Seen struct {
	table  *owners.Table // a claim's name is its bridge, a space and the topic
	wanted atomic.Bool

	mutex  sync.Mutex
	read   owners.Position
	levels map[stem][]string
}

type stem struct{ bridge, text string }

// NewSeen keeps the topics in a table, which can be stored and shared.
func NewSeen(table *owners.Table) *Seen { return &Seen{table: table} }

// Wanted reports whether some row has a use for the topics. None are noted otherwise.
func (s *Seen) Wanted() bool { return s.wanted.Load() }

// Observe notes the topics of a batch that has been judged. The echo of a command shows no device, and nor does a refused message.
func (s *Seen) Observe(batch *message.Batch) {
	if !s.Wanted() {
		return
	}
	for i := range batch.Messages {
		if m := &batch.Messages[i]; m.Fate != message.Surplus && m.Fate != message.Denied && m.Fate != message.ACL {
			s.Add(batch.Origin.Bridge, m.Topic)
		}
	}
}

// Add notes one topic.
func (s *Seen) Add(bridge string, topic []byte) {
	var space [128]byte
	if name := append(append(append(space[:0], bridge...), ' '), topic...); len(name) <= owners.MaxText && !s.table.Use(name) {
		s.table.Ask(owners.Claim{Name: string(name), Bridge: bridge}, nil)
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
