package policy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// Rewriter finds the rule for a topic or filter.
type Rewriter struct {
	rules []*Renaming // in order of position
	index *topic.Index

	// These are the rules that outbound rows are under, by the filter of the names that they give.
	reversals map[string][]*reversal
	reversed  []string
	byName    *topic.Index
}

func newRewriter(all []*Renaming, action string) *Rewriter {
	w := &Rewriter{reversals: map[string][]*reversal{}}
	for _, rule := range all {
		if (rule.Action == action || rule.Action == OnAll) && topic.CheckFilter(rule.SourceTopic) == nil {
			w.rules = append(w.rules, rule)
		}
	}
	slices.SortStableFunc(w.rules, func(a, b *Renaming) int { return cmp.Compare(a.Position, b.Position) })
	sources := make([]string, len(w.rules))
	for i, rule := range w.rules {
		sources[i] = rule.SourceTopic
	}
	w.index = topic.NewIndex(sources)
	return w
}

// warnOfUntried gives a warning to each rule whose every topic goes to an earlier rule, in each of the rewriters that have it.
func warnOfUntried(rewriters ...*Rewriter) {
	tried := map[*Renaming]bool{}
	for _, w := range rewriters {
		for position, rule := range w.rules {
			// A filter as a name is matched by every filter that covers it, and by a few more.
			first := w.index.First([]byte(rule.SourceTopic), func(other int) bool {
				return other < position && topic.Covers(w.rules[other].SourceTopic, rule.SourceTopic)
			})
			if first == topic.None {
				tried[rule], rule.Warning = true, ""
			} else if !tried[rule] {
				rule.Warning = fmt.Sprintf("it is never tried, because the rule for %s comes first and matches all its topics: give it a lower position", w.rules[first].SourceTopic)
			}
		}
	}
}

// Find returns the first rule whose source matches name, or nil.
func (w *Rewriter) Find(name []byte) *Renaming {
	if len(w.rules) == 0 {
		return nil
	}
	_, rest := topic.SplitPrefix(name)
	first := len(w.rules)
	w.index.First(rest, func(position int) bool {
		first = min(first, position)
		return first == 0
	})
	if first == len(w.rules) {
		return nil
	}
	return w.rules[first]
}

// image returns a filter for exactly the names that filter's topics get, and the
// rule that renames them, if any. It fails where no one filter says that.
func (w *Rewriter) image(filter string) (string, *Renaming, error) {
	touching := w.index.Overlapping(filter)
	if len(touching) == 0 {
		return filter, nil, nil
	}
	rule := w.rules[slices.Min(touching)]
	if rule.expression == nil && !rule.usesSender && topic.Covers(rule.SourceTopic, filter) {
		renamed, _ := rule.Apply(nil, []byte(filter), Sender{})
		if topic.CheckFilter(string(renamed)) == nil {
			return string(renamed), rule, nil
		}
	}
	return "", rule, fmt.Errorf("the rewrite rule for %s gives its topics names that a router's rules cannot follow: "+
		"use a rule without re or identities whose source_topic covers the whole pattern", rule.SourceTopic)
}
