package policy

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/template"
)

// A topic has one key, whichever way it flows. So a command's topic is found by reading the rewrite rules backwards.

// FilterOf returns the narrowest filter for what a template makes of the topics under a pattern, whose wildcards are its
// values from first on. For each wildcard of that filter it gives the pattern's which it stands for, from 0, or -1 if it is only part of a level.
func FilterOf(t *template.Template, pattern string, first int) (filter string, sources []int) {
	values := make([][]byte, first+topic.Wildcards(pattern))
	for n := range values[first:] {
		values[first+n] = []byte("\x00" + strconv.Itoa(n) + "\x00") // no topic holds a NUL
	}
	rest := "\x01" // likewise
	if strings.HasSuffix(pattern, "#") {
		rest = string(values[len(values)-1])
	}
	levels := strings.Split(string(t.Expand(nil, values...)), "/")
	for i, level := range levels {
		if !strings.Contains(level, "\x00") {
			continue
		}
		source := slices.IndexFunc(values[first:], func(value []byte) bool { return string(value) == level })
		levels[i], sources = "+", append(sources, source)
		if strings.Contains(level, rest) {
			if i < len(levels)-1 {
				sources[len(sources)-1] = -1
			}
			levels[i] = "#"
			return strings.Join(levels[:i+1], "/"), sources
		}
	}
	return strings.Join(levels, "/"), sources
}

// A reversal reads a rule backwards.
type reversal struct {
	rule   *Renaming
	filter string // matches the names that it gives
	places []int  // for each wildcard of its source_topic, the one of filter that holds its value
}

// reverse returns nil for a rule that loses part of a topic, or depends on more than that.
func (r *Renaming) reverse() *reversal {
	if r.Problem != nil || r.expression != nil || r.usesSender {
		return nil
	}
	filter, sources := FilterOf(r.template, r.SourceTopic, firstWildcardValue)
	back := &reversal{rule: r, filter: filter}
	for n := range topic.Wildcards(r.SourceTopic) {
		back.places = append(back.places, slices.Index(sources, n))
	}
	if slices.Contains(back.places, -1) {
		return nil
	}
	return back
}

// source appends the topic that the rule would give a name which its filter matches.
func (r *reversal) source(dst, name []byte) []byte {
	var found, placed [16][]byte
	values, inPlace := topic.Captures(found[:0], r.filter, name), placed[:0]
	for _, place := range r.places {
		inPlace = append(inPlace, values[place])
	}
	return topic.Fill(dst, r.rule.SourceTopic, inPlace)
}

// namesOf returns filters for all the names that a pattern's topics get. It notes the rules that give them, for Sources.
func (w *Rewriter) namesOf(pattern string) (filters []string, err error) {
	for _, position := range slices.Sorted(slices.Values(w.index.Overlapping(pattern))) {
		rule := w.rules[position]
		shared := topic.Intersect(pattern, rule.SourceTopic)
		switch back := rule.reverse(); {
		case rule.Problem != nil:
			return nil, fmt.Errorf("its keys are not known while the rewrite rule for %s is in error: mend that", rule.SourceTopic)
		case back == nil:
			return nil, fmt.Errorf("the rewrite rule for %s cannot be read backwards, so a key does not give its topic: "+
				"use a rule without re or identities that keeps each wildcard as whole levels, with # last", rule.SourceTopic)
		default:
			if !slices.ContainsFunc(w.reversals[back.filter], func(other *reversal) bool { return other.rule == rule }) {
				w.reversals[back.filter] = append(w.reversals[back.filter], back)
			}
			filters = append(filters, back.narrowed(shared))
		}
		if shared == pattern {
			return filters, nil
		}
	}
	return append(filters, pattern), nil
}

// narrowed returns a filter for the names of the topics under one that the rule's source_topic covers.
func (r *reversal) narrowed(filter string) string {
	if renamed, _ := r.rule.Apply(nil, []byte(filter), Sender{}); topic.CheckFilter(string(renamed)) == nil {
		return string(renamed)
	}
	return r.filter
}

// indexReversals follows the last call of namesOf.
func (w *Rewriter) indexReversals() {
	w.reversed = slices.Sorted(maps.Keys(w.reversals))
	w.byName = topic.NewIndex(w.reversed)
}

// Sources passes on each topic that has a name: the name itself unless a rule renames that, and those of the rules which
// outbound rows are under. A topic lasts until the next. Space is for building them, and is returned for the next call.
func (w *Rewriter) Sources(space, name []byte, each func(topic []byte)) []byte {
	if rule := w.Find(name); rule == nil || rule.Problem != nil {
		each(name)
	}
	if len(w.reversed) == 0 {
		return space
	}
	w.byName.First(name, func(position int) bool {
		for _, back := range w.reversals[w.reversed[position]] {
			space = back.source(space[:0], name)
			size := len(space)
			if size == 0 || w.Find(space) != back.rule {
				continue
			}
			space, _ = back.rule.Apply(space, space[:size:size], Sender{})
			if bytes.Equal(space[size:], name) {
				each(space[:size])
			}
		}
		return false
	})
	return space
}
