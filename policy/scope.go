package policy

import (
	"slices"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// Scope is the rules that compete for one bridge's topics. Positions in Index are positions in Rules.
type Scope struct {
	Rules []*Rule
	Index *topic.Index

	crossedBy [][]int // by position; nil if no deny crosses a rule
}

// NewScope indexes rules that have valid patterns. Of two with the same, the first counts.
func NewScope(rules []*Rule) *Scope {
	patterns := make([]string, len(rules))
	for i, rule := range rules {
		patterns[i] = rule.Pattern
	}
	s := &Scope{Rules: rules, Index: topic.NewIndex(patterns)}
	for deny, rule := range rules {
		if rule.Action == Deny {
			s.cross(deny)
		}
	}
	return s
}

// cross notes the rules that are more specific than a deny, and yet not wholly inside it.
func (s *Scope) cross(deny int) {
	pattern := s.Rules[deny].Pattern
	for _, other := range s.Index.Overlapping(pattern) {
		if rule := s.Rules[other]; rule.Action != Deny && topic.Compare(rule.Pattern, pattern) < 0 && !topic.Covers(pattern, rule.Pattern) {
			if s.crossedBy == nil {
				s.crossedBy = make([][]int, len(s.Rules))
			}
			s.crossedBy[other] = append(s.crossedBy[other], deny)
		}
	}
}

// Crossed reports whether any deny beats a rule that is more specific.
func (s *Scope) Crossed() bool { return s.crossedBy != nil }

// CrossedBy returns the positions of the denies that beat the rule at a position, although it is more specific.
func (s *Scope) CrossedBy(position int) []int {
	if s.crossedBy == nil {
		return nil
	}
	return s.crossedBy[position]
}

// Broader returns the positions of the rules that share topics with the rule at a position and lose to it.
func (s *Scope) Broader(position int) []int {
	pattern := s.Rules[position].Pattern
	return slices.DeleteFunc(s.Index.Overlapping(pattern), func(other int) bool {
		return topic.Compare(s.Rules[other].Pattern, pattern) <= 0
	})
}

// ScopeOn indexes those of the rules that apply to a bridge. On one pattern, the row that names the bridge wins.
func ScopeOn(bridge string, all []*Rule) *Scope {
	named := map[string]bool{}
	for _, rule := range all {
		if rule.Bridge == bridge {
			named[rule.Pattern] = true
		}
	}
	return NewScope(slices.DeleteFunc(slices.Clone(all), func(rule *Rule) bool {
		return rule.Bridge != bridge && (rule.Bridge != "" || named[rule.Pattern])
	}))
}

// Crossing is two rows that share topics while neither covers the other, so that the winner may surprise.
type Crossing struct {
	Winner string `json:"winner"`
	Loser  string `json:"loser"`
}

// Crossings returns up to limit crossings.
func (t *Table) Crossings(limit int) []Crossing {
	var found []Crossing
	for _, scope := range t.Scopes {
		for position, winner := range scope.Rules {
			for _, other := range scope.Broader(position) {
				crossing := Crossing{winner.Pattern, scope.Rules[other].Pattern}
				if topic.Covers(crossing.Loser, crossing.Winner) || slices.Contains(found, crossing) {
					continue
				}
				found = append(found, crossing)
				if len(found) == limit {
					return found
				}
			}
		}
	}
	return found
}
