package console

import (
	"context"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/topic"
	"github.com/sluice-bridge/sluice/statepub"
)

// coverage tells what the rows would make of a topic that the bridge has not judged lately.
// It goes by patterns alone, to be quick over a whole tree; Explain has the whole answer.
type coverage struct {
	stored, configured []policy.Row
	scopes             map[string]func() *policy.Scope // by bridge, made when first needed
}

func (c *console) judge(ctx context.Context) statepub.Judge {
	stored := c.catalog.snapshot(ctx).Rows
	nodes, _, _ := c.reports(ctx)
	var configured []policy.Row
	for _, node := range nodes {
		configured = append(configured, node.Configured...)
	}
	current := c.coverage.Load()
	if current == nil || !sameSlice(current.stored, stored) ||
		!slices.EqualFunc(current.configured, configured, func(a, b policy.Row) bool { return a.Name() == b.Name() }) {
		current = &coverage{stored, configured, map[string]func() *policy.Scope{}}
		for _, bridge := range c.Bridges {
			current.scopes[bridge.Name] = sync.OnceValue(func() *policy.Scope { return current.scopeOf(bridge.Name) })
		}
		c.coverage.Store(current)
	}
	return current.fate
}

func (c *coverage) scopeOf(bridge string) *policy.Scope {
	var rules []*policy.Rule
	seen := map[string]bool{}
	for _, named := range []string{bridge, ""} { // on one pattern, the row that names the bridge wins
		for _, row := range slices.Concat(c.stored, c.configured) {
			if row.Enabled && row.Bridge == named && !seen[row.Pattern] && topic.CheckFilter(row.Pattern) == nil {
				seen[row.Pattern], rules = true, append(rules, &policy.Rule{Row: row})
			}
		}
	}
	return policy.NewScope(rules)
}

func (c *coverage) fate(name statepub.TopicName) message.Fate {
	known := c.scopes[name.Bridge]
	if known == nil { // another node's bridge: leave its word standing
		return message.Forwarded
	}
	scope := known()
	switch winner := scope.Index.Best([]byte(name.Topic)); {
	case winner < 0:
		return message.NoPolicy
	case !scope.Rules[winner].Forwards():
		return message.Denied
	}
	return message.Forwarded
}
