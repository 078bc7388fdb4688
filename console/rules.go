package console

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/policy"
)

// explainWrite gives the next step to somebody whose token stands for the bridge's own Supabase user.
func (c *console) explainWrite(call call, err error) error {
	if errors.Is(err, policy.ErrForbidden) && call.who.store == c.Store {
		return fmt.Errorf("%w: the token acts as the bridge's Supabase user, so sign in with an admin's email instead", err)
	}
	return err
}

func (c *console) afterWrite(call call, err error) error {
	if err == nil {
		c.catalog.wrote(call.Context())
	}
	return c.explainWrite(call, err)
}

func (c *console) listRewrites(call call) (any, error) {
	s := c.livePolicies(call.Context())
	rules := append([]policy.Rewrite{}, s.Rewrites...)
	for i := range rules {
		s.stamp(policy.KindRewrite, &rules[i].Stored, rules[i].Enabled, policy.Status{})
	}
	slices.SortStableFunc(rules, func(a, b policy.Rewrite) int { return cmp.Compare(a.Position, b.Position) })
	return rules, nil
}

func (c *console) saveRewrite(call call) (any, error) {
	var rule policy.Rewrite
	if err := readJSON(call.Request, &rule); err != nil {
		return nil, err
	}
	rule.ID = call.PathValue("id")
	saved, err := call.who.store.SaveRewrite(call.Context(), rule)
	if rule.ID == "" {
		return created{saved}, c.afterWrite(call, err)
	}
	return saved, c.afterWrite(call, err)
}

func (c *console) deleteRewrite(call call) (any, error) {
	return nil, c.afterWrite(call, call.who.store.DeleteRewrite(call.Context(), call.PathValue("id")))
}

func (c *console) getAccess(call call) (any, error) {
	s := c.livePolicies(call.Context())
	lists := s.Access
	if lists.ID != "" { // lists that were never set have no status
		s.stamp(policy.KindAccess, &lists.Stored, true, policy.Status{})
	}
	return lists, nil
}

func (c *console) saveAccess(call call) (any, error) {
	var lists policy.Access
	if err := readJSON(call.Request, &lists); err != nil {
		return nil, err
	}
	saved, err := call.who.store.SaveAccess(call.Context(), lists)
	return saved, c.afterWrite(call, err)
}
