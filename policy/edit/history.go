package edit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sluice-bridge/sluice/policy"
)

// Limits on one look at the history.
const (
	MaxChanges = 1000
	// listedEdits is how many edits a change shows in a list. Asked for by its number, it shows all.
	listedEdits = 20
)

// Change is a policy.Change as people read it.
type Change struct {
	Number int64     `json:"number"`
	At     time.Time `json:"at"`
	Author string    `json:"author"`
	Undoes int64     `json:"undoes,omitempty"`
	// Count is how many records it changed, of which Effects may hold only the first.
	Count   int          `json:"count"`
	Effects []PastEffect `json:"effects"`
}

// PastEffect is an Effect with both sides of its record.
type PastEffect struct {
	Effect
	Before json.RawMessage `json:"before,omitempty"`
	After  json.RawMessage `json:"after,omitempty"`
}

func describe(change policy.Change) Change {
	described := Change{change.Number, change.At, change.Author, change.Undoes, change.Count, make([]PastEffect, len(change.Edits))}
	for i, edit := range change.Edits {
		described.Effects[i] = PastEffect{effectOf(edit.Step()), edit.Before, edit.After}
	}
	return described
}

// History returns some changes, newest first, and how many there are.
func History(ctx context.Context, store policy.Store, offset, limit int) ([]Change, int, error) {
	if limit < 1 || limit > MaxChanges {
		return nil, 0, &policy.Refusal{Reason: fmt.Sprintf("limit must be from 1 to %d", MaxChanges)}
	}
	page, err := store.History(ctx, policy.HistoryQuery{Offset: offset, Limit: limit, Edits: listedEdits})
	changes := make([]Change, len(page.Changes))
	for i, change := range page.Changes {
		changes[i] = describe(change)
	}
	return changes, page.Total, err
}

// ErrNoChange is a change that never was, or that the history no longer holds.
var ErrNoChange = errors.New("the history has no such change")

// Find returns one change with all its effects. Zero stands for the newest.
func Find(ctx context.Context, store policy.Store, number int64) (Change, error) {
	change, err := find(ctx, store, number)
	return describe(change), err
}

func find(ctx context.Context, store policy.Store, number int64) (policy.Change, error) {
	page, err := store.History(ctx, policy.HistoryQuery{Number: number, Limit: 1, Edits: math.MaxInt32})
	switch {
	case err != nil:
		return policy.Change{}, err
	case page.Total == 0:
		return policy.Change{}, fmt.Errorf("%w: none has been recorded yet", ErrNoChange)
	case len(page.Changes) == 0:
		return policy.Change{}, fmt.Errorf("%w as %d: list it to see the numbers", ErrNoChange, number)
	}
	return page.Changes[0], nil
}

// Undo puts back what a change replaced, as a new change. What is already back is left alone.
func (e Editor) Undo(ctx context.Context, number int64) (Outcome, error) {
	change, err := find(ctx, e.Store, number)
	if err != nil {
		return Outcome{}, err
	}
	return e.write(ctx, change.Number, func(stored index) (draft, error) {
		request, err := stored.undoing(netSteps(change.Edits), change.Number, e.Force)
		if err != nil {
			return draft{}, err
		}
		d, err := stored.resolve(request)
		d.label = func(position int) string { return d.steps[position].Record().Name() + ": " }
		return d, err
	})
}

// netSteps returns one step for each record, since a transaction in the database may edit one several times.
func netSteps(edits []policy.Edit) (steps []policy.Step) {
	positions := map[string]int{}
	for _, edit := range edits {
		if at, seen := positions[edit.ID]; seen {
			steps[at].After = edit.Step().After
			continue
		}
		positions[edit.ID], steps = len(steps), append(steps, edit.Step())
	}
	return steps
}

func same(a, b policy.Record) bool {
	if a == nil || b == nil {
		return a == b
	}
	return len(policy.Step{Before: a, After: b}.Differences()) == 0
}

// undoing returns the request that reverses steps. A record that was deleted and
// put back has a new id, so those that no id finds are looked for by identity.
func (x index) undoing(steps []policy.Step, number int64, force bool) (request Request, err error) {
	var records []policy.Record
	var made []policy.Step
	claimed := map[policy.Record]bool{}
	for _, step := range steps {
		if record := step.Record(); record != nil {
			records, made = append(records, record), append(made, step)
			claimed[x.find(record.Kind(), record.Meta().ID)] = true
		}
	}
	namesakes := x.namesakes(records)
	for _, step := range made {
		record := step.Record()
		now := x.find(record.Kind(), record.Meta().ID)
		if now == nil {
			now = firstUnclaimed(namesakes[identityOf(record)], claimed)
			claimed[now] = true
		}
		wanted := step.Before
		if wanted == nil && record.Kind() == policy.KindAccess {
			wanted = &policy.Access{}
		}
		switch {
		case same(now, wanted):
		case !same(now, step.After) && !force:
			return request, &policy.Refusal{Conflict: true, Forcible: true, Reason: fmt.Sprintf(
				"nothing was undone, because %s changed again after change %d: undo the later change first", subject(record), number)}
		case wanted == nil:
			request.Deletes = append(request.Deletes, Ref{Kind: now.Kind(), ID: now.Meta().ID})
		default:
			wanted.Meta().ID, wanted.Meta().Rev = "", 0
			if now != nil {
				wanted.Meta().ID = now.Meta().ID
			}
			request.Saves = append(request.Saves, wanted)
		}
	}
	request.OnlyNew = true
	return request, nil
}
