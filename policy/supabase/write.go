package supabase

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"

	"github.com/sluice-bridge/sluice/policy"
)

// maxPlans bounds how often a write is planned again because another came first.
const maxPlans = 20

// A write is the argument of sluice_write.
type write struct {
	Parts  []*part `json:"parts"`
	Undoes int64   `json:"undoes,omitempty"`
}

// A part is what a write does to one table.
type part struct {
	Kind     policy.Kind     `json:"kind"`
	Columns  []string        `json:"columns"`
	Deleted  []string        `json:"deleted,omitempty"`
	Replaced []policy.Record `json:"replaced,omitempty"`
	Added    []policy.Record `json:"added,omitempty"`

	addedAt []int // the positions of those steps
}

type writeAnswer struct {
	envelope
	Stale    bool              `json:"stale"`
	Revision string            `json:"revision"`
	Change   int64             `json:"change"`
	Replaced []json.RawMessage `json:"replaced"` // in any order
	Added    []json.RawMessage `json:"added"`    // in the order of the parts
}

// Accepts implements policy.Store. The tables have no place for a field that is not understood, and they refuse a bad value.
func (*Store) Accepts(step policy.Step) error {
	if step.After == nil {
		return nil
	}
	if err := step.After.Check(); err != nil && !step.SwitchesOff() {
		return err
	}
	return nil
}

// Update implements policy.Store, in one call however many steps there are.
func (s *Store) Update(ctx context.Context, plan func(policy.Snapshot) (policy.Write, error)) (policy.Written, error) {
	for range maxPlans {
		base, _, err := s.load(ctx, false)
		if err != nil {
			return policy.Written{}, fmt.Errorf("nothing was saved: %w", asWriteError(err))
		}
		planned, err := plan(base.snapshot)
		if err != nil || len(planned.Steps) == 0 {
			return policy.Written{}, err
		}
		request := write{partsOf(planned.Steps), planned.Undoes}
		var answer writeAnswer
		if err := s.call(ctx, "sluice_write", arguments{"known": base.revision, "write": asText{request}}, &answer); err != nil {
			if mayHaveRun(err) {
				return policy.Written{}, fmt.Errorf("%w: %w", policy.ErrUncertain, err)
			}
			return policy.Written{}, asWriteError(err)
		}
		if !answer.Stale {
			return s.finish(base, planned.Steps, request, answer)
		}
	}
	return policy.Written{}, &policy.Refusal{Conflict: true, Reason: "nothing was saved, because other writes kept coming first: try again"}
}

func partsOf(steps []policy.Step) (parts []*part) {
	byKind := map[policy.Kind]*part{}
	for i, step := range steps {
		record := step.Record()
		p := byKind[record.Kind()]
		if p == nil {
			p = &part{Kind: record.Kind(), Columns: policy.FieldNames(record)}
			byKind[p.Kind], parts = p, append(parts, p)
		}
		switch {
		case step.After == nil:
			p.Deleted = append(p.Deleted, record.Meta().ID)
		case record.Meta().ID == "": // also lists whose row the project's owner has deleted
			p.Added, p.addedAt = append(p.Added, record), append(p.addedAt, i)
		default:
			p.Replaced = append(p.Replaced, record)
		}
	}
	return parts
}

// finish matches the answer to the steps.
func (s *Store) finish(base *loaded, steps []policy.Step, request write, answer writeAnswer) (policy.Written, error) {
	texts := make([]json.RawMessage, len(steps))
	for _, p := range request.Parts {
		for _, at := range p.addedAt[:min(len(p.addedAt), len(answer.Added))] {
			texts[at], answer.Added = answer.Added[0], answer.Added[1:]
		}
	}
	replaced := make(map[string]json.RawMessage, len(answer.Replaced))
	for _, text := range answer.Replaced {
		var stored struct{ ID string }
		_ = json.Unmarshal(text, &stored) // one that is not found is reported below
		replaced[stored.ID] = text
	}
	written := policy.Written{Records: make([]policy.Record, len(steps)), Change: answer.Change}
	for i, step := range steps {
		if step.After == nil {
			continue
		}
		if texts[i] == nil {
			texts[i] = replaced[step.After.Meta().ID]
		}
		if texts[i] == nil {
			return policy.Written{}, fmt.Errorf("%w: %w", policy.ErrUncertain, s.unexpected("half an answer"))
		}
		written.Records[i] = policy.Decode(step.After.Kind(), texts[i])
		written.Records[i].Meta().OrgID = s.org
	}
	// The write was the only edit since base, so the new snapshot needs no download. Rules are left
	// to one, since the database sorts them.
	if !slices.ContainsFunc(request.Parts, func(p *part) bool { return p.Kind == policy.KindRewrite }) {
		stored := make([]policy.Step, len(steps))
		for i, step := range steps {
			stored[i] = policy.Step{Before: step.Before, After: written.Records[i]}
		}
		s.remember(loaded{answer.Revision, base.snapshot.With(stored), base.buckets, base.rewritesDigest})
	}
	return written, nil
}

// mayHaveRun reports whether a call that failed could still have been carried out.
func mayHaveRun(err error) bool {
	var refused *httpError
	var network *net.OpError
	switch {
	case errors.As(err, &refused): // a gateway that gives up waiting has no code
		return refused.status >= http.StatusInternalServerError && !sqlState.MatchString(refused.code)
	case errors.As(err, &network):
		return network.Op != "dial"
	}
	return !errors.Is(err, ErrNotMember) && !errors.Is(err, ErrBadLogin) && !errors.Is(err, errPublishable)
}

var sqlState = regexp.MustCompile(`^[0-9A-Z]{5}$`)

// asWriteError gives the errors that policy.Store promises for writes.
func asWriteError(err error) error {
	var refused *httpError
	switch {
	case errors.Is(err, ErrNotMember):
		return fmt.Errorf("%w: %w", policy.ErrForbidden, err)
	case !errors.As(err, &refused):
		return err
	case refused.wrongRole():
		return fmt.Errorf("%w: %s", policy.ErrForbidden, refused.message)
	case refused.badValue():
		return &policy.Refusal{Reason: refused.message}
	}
	return err
}

// History implements policy.Store.
func (s *Store) History(ctx context.Context, query policy.HistoryQuery) (policy.HistoryPage, error) {
	var answer struct {
		envelope
		policy.HistoryPage
	}
	err := s.call(ctx, "sluice_history", arguments{"query": asText{query}}, &answer)
	return answer.HistoryPage, err
}
