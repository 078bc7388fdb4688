package supabase

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/sluice-bridge/sluice/policy"
)

// Save implements policy.Store, in one call however many rows there are.
func (s *Store) Save(ctx context.Context, rows []policy.Row) ([]policy.Row, error) {
	given, err := policy.CheckedRows(rows)
	if err != nil {
		return nil, err
	}
	for i, row := range rows {
		if row.ID != "" && notAnID(row.ID) {
			return nil, policy.ErrNotFound
		}
		given[i].Stored = policy.Stored{ID: row.ID}
	}
	var answer saved[[]policy.Row]
	if err := s.edit(ctx, "sluice_save_policies", arguments{"policies": asText{given}}, &answer); err != nil {
		return nil, err
	}
	if len(answer.Saved) != len(rows) {
		return nil, s.unexpected("half an answer")
	}
	for i := range answer.Saved {
		answer.Saved[i].OrgID = s.org
	}
	return answer.Saved, nil
}

// Delete implements policy.Store.
func (s *Store) Delete(ctx context.Context, ids []string) error {
	if slices.ContainsFunc(ids, notAnID) {
		return policy.ErrNotFound
	}
	return s.edit(ctx, "sluice_delete_policies", arguments{"ids": append([]string{}, ids...)}, &envelope{})
}

// SaveRewrite implements policy.Store.
func (s *Store) SaveRewrite(ctx context.Context, rule policy.Rewrite) (policy.Rewrite, error) {
	rule, err := policy.Checked(rule)
	switch {
	case err != nil:
		return policy.Rewrite{}, &policy.Refusal{Reason: err.Error()}
	case rule.ID != "" && notAnID(rule.ID):
		return policy.Rewrite{}, policy.ErrNotFound
	}
	rule.Stored = policy.Stored{ID: rule.ID}
	var answer saved[policy.Rewrite]
	if err := s.edit(ctx, "sluice_save_rewrite", arguments{"rule": asText{rule}}, &answer); err != nil {
		return policy.Rewrite{}, err
	}
	answer.Saved.OrgID = s.org
	return answer.Saved, nil
}

// DeleteRewrite implements policy.Store.
func (s *Store) DeleteRewrite(ctx context.Context, id string) error {
	if notAnID(id) {
		return policy.ErrNotFound
	}
	return s.edit(ctx, "sluice_delete_rewrite", arguments{"rule_id": id}, &envelope{})
}

// SaveAccess implements policy.Store.
func (s *Store) SaveAccess(ctx context.Context, lists policy.Access) (policy.Access, error) {
	lists, err := policy.Checked(lists)
	if err != nil {
		return policy.Access{}, &policy.Refusal{Reason: err.Error()}
	}
	lists.Stored = policy.Stored{}
	var answer saved[policy.Access]
	if err := s.edit(ctx, "sluice_save_access", arguments{"lists": asText{lists}}, &answer); err != nil {
		return policy.Access{}, err
	}
	answer.Saved.OrgID = s.org
	return answer.Saved, nil
}

type saved[T any] struct {
	envelope
	Saved T `json:"saved"`
}

func notAnID(id string) bool {
	parsed, err := uuid.Parse(id)
	return err != nil || len(id) != len(parsed.String())
}

// edit is call, with the errors that policy.Store promises for writes.
func (s *Store) edit(ctx context.Context, function string, args arguments, answer enveloped) error {
	err := s.call(ctx, function, args, answer)
	var refused *httpError
	switch {
	case errors.Is(err, ErrNotMember):
		return fmt.Errorf("%w: %w", policy.ErrForbidden, err)
	case !errors.As(err, &refused):
		return err
	case refused.code == codeMissing:
		return policy.ErrNotFound
	case refused.wrongRole():
		return fmt.Errorf("%w: %s", policy.ErrForbidden, refused.message)
	case refused.badValue():
		return &policy.Refusal{Reason: refused.message}
	}
	return err
}
