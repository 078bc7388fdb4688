package policy

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// Scope is the rules that compete for one bridge's topics. Positions in Index are positions in Rules.
type Scope struct {
	Rules []*Rule
	Index *topic.Index

	crossedBy [][]int                    // by position; nil if no deny crosses a rule
	crossings func() map[string]Crossing // by pattern
}

// NewScope indexes rules that have valid patterns. Of two with the same, the first counts.
func NewScope(rules []*Rule) *Scope {
	patterns := make([]string, len(rules))
	for i, rule := range rules {
		patterns[i] = rule.Pattern
	}
	s := &Scope{Rules: rules, Index: topic.NewIndex(patterns)}
	s.crossings = sync.OnceValue(s.findCrossings)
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
	named, strays := map[string]bool{}, map[string]*Rule{}
	for _, rule := range all {
		if rule.Bridge == bridge {
			named[rule.Pattern] = true
		}
		if other := strays[rule.Pattern]; rule.Stray && (other == nil || other.Action != Deny && rule.mayRestrict()) {
			strays[rule.Pattern] = rule
		}
	}
	rules := slices.DeleteFunc(slices.Clone(all), func(rule *Rule) bool {
		return rule.Bridge != bridge && (rule.Bridge != "" || named[rule.Pattern])
	})
	for position, rule := range rules {
		if stray := strays[rule.Pattern]; stray != nil {
			rules[position] = rule.shadowedBy(stray)
			delete(strays, rule.Pattern)
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(strays)) {
		rules = append(rules, strays[pattern])
	}
	return NewScope(rules)
}

// shadowedBy returns what holds where a stray row has the rule's pattern. A deny stays, and
// so does a row that names the bridge, which a twin could displace only by restricting.
func (r *Rule) shadowedBy(stray *Rule) *Rule {
	if r.Action == Deny || r.Bridge != "" && !stray.mayRestrict() {
		return r
	}
	shadowed := *r
	shadowed.Action = stray.Action
	if r.Forwards() {
		shadowed.StandsFor = r
		shadowed.Problem = fmt.Errorf("the row %s shadows it, since no known node has that bridge: mend or delete that row", stray.Name())
	}
	return &shadowed
}
