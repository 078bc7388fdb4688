package view

import (
	"cmp"
	"context"
	"strings"

	"github.com/sluice-bridge/sluice/statepub"
)

const (
	// openUpTo is the most topics for which a tree starts with every branch open.
	openUpTo = 200
	rowValue = 160
	// MaxTreeRows is the longest page of a tree, which has a row for every level of every topic.
	MaxTreeRows = 10_000
)

// Tree is a page of the rows of the topic tree.
type Tree struct {
	Summary Summary   `json:"summary"`
	Matched int       `json:"matched"` // topics
	Total   int       `json:"total"`   // rows
	Offset  int       `json:"offset"`
	Rows    []TreeRow `json:"rows"`
}

// TreeRow is one level of the tree: a branch, a topic, or both.
type TreeRow struct {
	Path  string  `json:"path"`
	Name  string  `json:"name"`
	Depth int     `json:"depth"`
	Below int     `json:"below"` // the topics under it
	Open  bool    `json:"open"`
	Rate  float64 `json:"rate"` // its own, and of those under it
	Topic *Topic  `json:"topic"`
}

// Tree lays out the topics of one bridge that a query selects. Branches says which
// paths are open or closed; the rest are open if the tree is small or narrowed, or they stand alone.
func (v *View) Tree(ctx context.Context, q Query, branches map[string]bool) (Tree, error) {
	q.Limit = min(cmp.Or(q.Limit, MaxTreeRows), MaxTreeRows)
	layout := treeLayout{Tree: Tree{Offset: q.Offset, Rows: []TreeRow{}}, query: q, branches: branches}
	err := v.withTopics(ctx, func(beats []statepub.Heartbeat) {
		var matched []*indexed
		matched, layout.Summary = v.topics.query(q, beats)
		layout.Matched, layout.open = len(matched), q.Narrows() || len(matched) <= openUpTo
		layout.addLevel(matched, 0, 0)
	})
	return layout.Tree, err
}

type treeLayout struct {
	Tree
	query    Query
	branches map[string]bool
	open     bool
}

// addLevel adds the rows of topics that are in tree order, and alike in their first `shared` bytes.
func (l *treeLayout) addLevel(topics []*indexed, shared, depth int) {
	for all := len(topics); len(topics) > 0; {
		first := topics[0]
		name, _, deeper := strings.Cut(first.Topic[shared:], "/")
		row := TreeRow{Path: first.Topic[:shared+len(name)], Name: name, Depth: depth}
		if !deeper {
			row.Rate, topics = first.Rate, topics[1:]
		}
		for ; row.Below < len(topics) && under(topics[row.Below].Topic[shared:], name); row.Below++ {
			row.Rate += topics[row.Below].Rate
		}
		open, chosen := l.branches[row.Path]
		row.Open = row.Below > 0 && (open || !chosen && (l.open || row.Below == all))
		if l.query.onPage(l.Total) {
			if !deeper {
				row.Topic = new(first.public(l.query.Judge, rowValue))
			}
			l.Rows = append(l.Rows, row)
		}
		l.Total++
		if row.Open {
			l.addLevel(topics[:row.Below], len(row.Path)+1, depth+1)
		}
		topics = topics[row.Below:]
	}
}

func under(rest, level string) bool {
	return len(rest) > len(level) && rest[len(level)] == '/' && rest[:len(level)] == level
}
