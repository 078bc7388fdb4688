package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// coverage tells what the rows would make of a topic that no bridge has judged lately. It goes by the
// patterns and by what the nodes say of them, since a console on its own may not have their settings.
type coverage struct {
	stored []*policy.Row
	nodes  []statepub.Report
	scopes map[string]func() *route.Scope // by bridge, made when first needed
	failed map[[2]string]bool             // the rows that a node has in error: bridge and id
}

func (c *console) judge(ctx context.Context) view.Judge {
	var stored []*policy.Row
	var own *route.Table
	if c.Routes != nil {
		own = c.Routes()
	}
	if own == nil { // otherwise the node has built all that for the store's rows
		stored = c.catalog.snapshot(ctx).Rows
	}
	nodes, _, _ := c.reports(ctx)
	current := c.coverage.Load()
	if current == nil || !sameSlice(current.stored, stored) || !slices.EqualFunc(current.nodes, nodes, func(a, b statepub.Report) bool {
		return sameSlice(a.Statuses, b.Statuses) && sameSlice(a.Configured, b.Configured)
	}) {
		current = newCoverage(stored, nodes)
		for _, bridge := range c.Bridges {
			current.scopes[bridge.Name] = sync.OnceValue(func() *route.Scope { return current.scopeOf(bridge.Name) })
		}
		c.coverage.Store(current)
	}
	return func(name traffic.TopicName) (message.Fate, string) { return current.fate(own, name) }
}

func newCoverage(stored []*policy.Row, nodes []statepub.Report) *coverage {
	c := &coverage{stored: stored, scopes: map[string]func() *route.Scope{}, failed: map[[2]string]bool{}}
	for _, node := range nodes {
		c.nodes = append(c.nodes, statepub.Report{Statuses: node.Statuses, Configured: node.Configured})
		for _, status := range node.Statuses {
			if status.State == policy.Error {
				c.failed[[2]string{status.Bridge, status.ID}] = true
			}
		}
	}
	return c
}

func (c *coverage) scopeOf(bridge string) *route.Scope {
	rows, problems, placed := slices.Clip(c.stored), map[string]error{}, map[string]bool{}
	for _, node := range c.nodes {
		rows = append(rows, node.Configured...)
		for _, status := range node.Statuses {
			if status.Bridge != "" && (status.State == policy.Error || c.failed[[2]string{"", status.ID}]) {
				placed[status.ID] = true
			}
			if status.State == policy.Error && (status.Bridge == bridge || status.Bridge == "") {
				problems[status.ID] = errors.New(status.Detail)
			}
		}
	}
	var rules []*policy.Rule
	for _, row := range rows {
		if row.Enabled && topic.CheckFilter(row.Pattern) == nil {
			rules = append(rules, &policy.Rule{Row: row, Problem: problems[row.ID], Stray: problems[row.ID] != nil && !placed[row.ID]})
		}
	}
	described := route.Bridge{Rows: policy.ScopeOn(bridge, rules)}
	for _, rule := range described.Rows.Rules {
		described.Specs = append(described.Specs, route.Spec{Rule: rule})
	}
	return route.NewTable(&policy.Table{}, map[string]route.Bridge{bridge: described}).Scope(message.Origin{Bridge: bridge, Pool: route.RowsPool})
}

func (c *coverage) fate(own *route.Table, name traffic.TopicName) (fate message.Fate, direction string) {
	known := c.scopes[name.Bridge]
	if known == nil { // another node's bridge: the outcome that it reports stands
		return message.Forwarded, ""
	}
	// Its row decides, whichever way the topic flows.
	m := &message.Message{Topic: []byte(name.Topic)}
	r := known().DecideUnread(m).Route
	if own != nil {
		if winner := own.Scope(message.Origin{Bridge: name.Bridge, Pool: route.RowsPool}).DecideUnread(m).Route; winner.Fate != message.NoPolicy {
			r = winner
		}
	}
	fate = r.Fate
	if fate == message.Forwarded && c.failed[[2]string{name.Bridge, r.ID}] {
		fate = message.PolicyError
	}
	if fate == message.NoPolicy || r.Action == policy.Deny {
		return fate, ""
	}
	return fate, cmp.Or(r.Direction, policy.In)
}
