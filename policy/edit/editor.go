// Package edit is the one way to change a policy store. It checks a write with the nodes' own
// compiler, refuses one that rests on a stale revision, says what it changes, and can undo it.
package edit

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sluice-bridge/sluice/policy"
)

// Editor writes to a store for one author.
type Editor struct {
	Store   policy.Store
	Author  string
	Compile Compiler
	// LiveTopics is nil where nobody asks whose fate a write changes.
	LiveTopics TopicLister
	// MaxSaves, if set, is the most records that a write may add or replace.
	MaxSaves int
	// Force stores a write that would end in error, and an undo of what has changed again since.
	Force bool
	// DryRun does everything but store the write.
	DryRun bool
}

// Request is one write. Whatever carries a revision is refused if the stored one differs.
type Request struct {
	// Saves each replace the record with their id. One with none replaces the row with its
	// pattern and bridge, the rule that equals it, or the lists; otherwise it is added.
	Saves   []policy.Record
	Patches []Patch
	Deletes []Ref
	// OnlyNew refuses a save with no id whose pattern is taken.
	OnlyNew bool
	// Prune deletes the rows that no save replaces.
	Prune bool
	// Source names the file that the saves come from, for messages.
	Source string
}

// Ref names a stored record. The lists need no id, and a revision of zero is any.
type Ref struct {
	Kind policy.Kind
	ID   string
	Rev  int64
}

// Patch sets some fields of a record, as policy.Patched does.
type Patch struct {
	Ref
	Fields json.RawMessage
}

// Outcome is what a write did or, in a dry run, would do.
type Outcome struct {
	// Change is the write's number in the history, if it has one.
	Change int64 `json:"change,omitempty"`
	// Undoes is the change that an undo is of. It is set even if that fails.
	Undoes   int64    `json:"undoes,omitempty"`
	Effects  []Effect `json:"effects"`
	Warnings []string `json:"warnings"`
}

// Write stores all of a request or none. A refusal is a *policy.Refusal.
func (e Editor) Write(ctx context.Context, request Request) (Outcome, error) {
	return e.write(ctx, 0, func(stored index) (draft, error) { return stored.resolve(request) })
}

// CheckSaves refuses a write of more records than MaxSaves.
func (e Editor) CheckSaves(count int) error {
	if e.MaxSaves == 0 || count <= e.MaxSaves {
		return nil
	}
	return &policy.Refusal{Reason: fmt.Sprintf(`nothing was saved, because one write here is limited to %d rows: send them in parts, or use "sluice policy"`, e.MaxSaves)}
}

func (e Editor) write(ctx context.Context, undoes int64, resolve func(index) (draft, error)) (Outcome, error) {
	var checked *review
	written, err := e.Store.Update(ctx, func(snapshot policy.Snapshot) (policy.Write, error) {
		resolved, err := resolve(indexOf(snapshot))
		if err == nil {
			err = e.CheckSaves(resolved.saves())
		}
		if err == nil {
			checked, err = e.review(ctx, snapshot, resolved)
		}
		if err != nil || e.DryRun {
			return policy.Write{}, err
		}
		return policy.Write{Steps: resolved.steps, Author: e.Author, Undoes: undoes}, nil
	})
	if err != nil {
		return Outcome{Undoes: undoes}, err
	}
	outcome := Outcome{Undoes: undoes, Change: written.Change, Effects: make([]Effect, len(checked.steps)), Warnings: []string{}}
	for i, step := range checked.steps {
		outcome.Effects[i] = effectOf(step)
		if !e.DryRun && step.After != nil {
			outcome.Effects[i].Record, outcome.Effects[i].ID = written.Records[i], written.Records[i].Meta().ID
		}
	}
	if checked.overruled != nil {
		outcome.Warnings = append(outcome.Warnings, "forced, although "+checked.overruled.Reason)
	}
	if written.Unrecorded != nil {
		outcome.Warnings = append(outcome.Warnings, "it is saved, but the history lacks it: "+written.Unrecorded.Error())
	}
	if e.LiveTopics != nil {
		if err := checked.addTopics(ctx, e.LiveTopics, outcome.Effects); err != nil {
			outcome.Warnings = append(outcome.Warnings, "live topics that it affects may be missing, because "+err.Error())
		}
	}
	return outcome, nil
}
