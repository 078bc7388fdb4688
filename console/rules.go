package console

import (
	"cmp"
	"slices"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
)

func (c *console) listRewrites(call call) (any, error) {
	s := c.livePolicies(call.Context())
	rules := append([]policy.Rewrite{}, s.Rewrites...)
	for i := range rules {
		s.stamp(policy.KindRewrite, &rules[i].Stored, rules[i].Enabled)
	}
	slices.SortStableFunc(rules, func(a, b policy.Rewrite) int { return cmp.Compare(a.Position, b.Position) })
	return rules, nil
}

func addRewrite(w writeCall) (edit.Outcome, any, error) {
	body, err := w.body()
	if err != nil {
		return edit.Outcome{}, nil, err
	}
	rule := decodeGiven(policy.KindRewrite, body)
	rule.Meta().ID, rule.Meta().Rev = "", 0 // it may be a copy of another
	return w.add(rule)
}

func (c *console) getAccess(call call) (any, error) {
	s := c.livePolicies(call.Context())
	lists := s.Access
	if lists.ID != "" { // lists that were never set have no status
		s.stamp(policy.KindAccess, &lists.Stored, true)
	}
	return lists, nil
}
