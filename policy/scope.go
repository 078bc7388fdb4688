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

	crossed   []bool                     // by position; nil if no deny crosses a rule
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
	s.markCrossed()
	return s
}

// markCrossed notes the rules that a deny beats although they are more specific.
// If the search runs out of steps it marks them all, which only makes each match slower.
func (s *Scope) markCrossed() {
	steps, crossed := s.searchSteps(), make([]bool, len(s.Rules))
	for _, deny := range s.Rules {
		if deny.Action != Deny {
			continue
		}
		for _, position := range s.Index.OverlappingWithin(deny.Pattern, &steps) {
			steps--
			if rule := s.Rules[position]; !crossed[position] && deny.Beats(rule) && topic.Compare(rule.Pattern, deny.Pattern) < 0 {
				crossed[position], s.crossed = true, crossed
			}
		}
		if steps <= 0 {
			s.crossed = slices.Repeat([]bool{true}, len(s.Rules))
			return
		}
	}
}

// Beats reports whether a rule is a deny that holds on the topics which it shares with another.
func (r *Rule) Beats(other *Rule) bool {
	return r.Action == Deny && other.Action != Deny && !topic.Covers(r.Pattern, other.Pattern)
}

// AnyCrossed reports whether Crossed holds for any rule.
func (s *Scope) AnyCrossed() bool { return s.crossed != nil }

// Crossed reports whether a deny may beat the rule at a position, although it is more specific.
func (s *Scope) Crossed(position int) bool { return s.crossed != nil && s.crossed[position] }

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
	shadowed.Row = new(*r.Row)
	shadowed.Action = stray.Action
	if r.Forwards() {
		shadowed.StandsFor = r
		shadowed.Problem = fmt.Errorf("the row %s shadows it, since no known node has that bridge: mend or delete that row", stray.Name())
	}
	return &shadowed
}
