package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// Crossing is two rows that share topics while neither covers the other, so that the winner may surprise.
type Crossing struct {
	Winner string `json:"winner"`
	Loser  string `json:"loser"`
}

// Warning describes the crossing for one of its two patterns.
func (c Crossing) Warning(pattern string) string {
	advice := "if that is not meant, add a row for " + topic.Intersect(c.Winner, c.Loser)
	if pattern == c.Winner {
		return fmt.Sprintf("it crosses %s, and wins the topics that they share: %s", c.Loser, advice)
	}
	return fmt.Sprintf("it crosses %s, which wins the topics that they share: %s", c.Winner, advice)
}

// Every row may cross every other, so the search has a budget, in steps through the index.
const (
	baseSteps   = 1 << 20
	stepsPerRow = 16
	stepsPerHit = 8
)

func (s *Scope) searchSteps() int { return baseSteps + stepsPerRow*len(s.Rules) }

// findCrossings returns one crossing for each pattern that has any: one that it loses, if there is such.
func (s *Scope) findCrossings() map[string]Crossing {
	found, patterns := map[string]Crossing{}, map[string]bool{}
	steps := s.searchSteps()
	for _, rule := range s.Rules {
		if !strings.Contains(rule.Pattern, "+") || rule.Problem != nil { // two patterns without + are nested or apart
			continue
		}
		for _, position := range s.Index.OverlappingWithin(rule.Pattern, &steps) {
			steps -= stepsPerHit
			crossing, crosses := crossingOf(rule, s.Rules[position])
			if !crosses {
				continue
			}
			if len(patterns) == 0 {
				for _, each := range s.Rules {
					patterns[each.Pattern] = true
				}
			}
			if patterns[topic.Intersect(crossing.Winner, crossing.Loser)] { // that row settles it
				continue
			}
			if found[crossing.Loser].Loser != crossing.Loser {
				found[crossing.Loser] = crossing
			}
			if found[crossing.Winner] == (Crossing{}) {
				found[crossing.Winner] = crossing
			}
		}
		if steps <= 0 {
			break
		}
	}
	return found
}

// crossingOf judges two rules that overlap. Between two denies it does not matter which wins.
func crossingOf(a, b *Rule) (_ Crossing, crosses bool) {
	if a == b || b.Problem != nil || a.Action == Deny && b.Action == Deny || topic.Covers(a.Pattern, b.Pattern) || topic.Covers(b.Pattern, a.Pattern) {
		return Crossing{}, false
	}
	if b.Action == Deny || a.Action != Deny && topic.Compare(b.Pattern, a.Pattern) < 0 {
		a, b = b, a
	}
	return Crossing{a.Pattern, b.Pattern}, true
}

// Crossing returns a crossing that a pattern is part of.
func (s *Scope) Crossing(pattern string) (_ Crossing, found bool) {
	crossing, found := s.crossings()[pattern]
	return crossing, found
}

// Crossings returns up to limit of the crossings that the rows' statuses name.
func (t *Table) Crossings(limit int) (all []Crossing) {
	for _, bridge := range slices.Sorted(maps.Keys(t.Scopes)) {
		scope := t.Scopes[bridge]
		for _, rule := range scope.Rules {
			if crossing, found := scope.Crossing(rule.Pattern); found && len(all) < limit && !slices.Contains(all, crossing) {
				all = append(all, crossing)
			}
		}
	}
	return all
}
