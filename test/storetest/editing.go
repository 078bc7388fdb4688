package storetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/test/rig"
)

// Compile stands in for a node that can do everything, so that only a record's own Check refuses it.
func Compile(context.Context, policy.Snapshot) edit.Compiled {
	return edit.Compiled{Explain: func(report.Question) (report.Explanation, error) { return report.Explanation{}, nil }}
}

// Editor returns one on the store.
func (s Store) Editor() edit.Editor {
	return edit.Editor{Store: s.Store, Author: "ann", Compile: Compile}
}

// Write sends a request through an editor.
func (s Store) Write(request edit.Request) (edit.Outcome, error) {
	return s.Editor().Write(s.T.Context(), request)
}

// Saving is the request that saves rows.
func Saving(rows ...policy.Row) (request edit.Request) {
	for _, row := range rows {
		request.Saves = append(request.Saves, &row)
	}
	return request
}

// Patching is the request that sets some fields of a record, whatever its revision.
func Patching(record policy.Record, fields string) edit.Request {
	return edit.Request{Patches: []edit.Patch{{Ref: edit.Ref{Kind: record.Kind(), ID: record.Meta().ID}, Fields: json.RawMessage(fields)}}}
}

// Save saves rows, and returns them as stored.
func (s Store) Save(rows ...policy.Row) (saved []policy.Row, err error) {
	outcome, err := s.Write(Saving(rows...))
	for _, effect := range outcome.Effects {
		saved = append(saved, *effect.Record.(*policy.Row))
	}
	return saved, err
}

// SaveRecord saves a rule or the lists, and returns that as stored.
func SaveRecord[T any, P interface {
	*T
	policy.Record
}](s Store, record T) (saved T, err error) {
	outcome, err := s.Write(edit.Request{Saves: []policy.Record{P(&record)}})
	if err != nil {
		return saved, err
	}
	return *outcome.Effects[0].Record.(P), nil
}

// Delete deletes records of a kind, whatever their revisions.
func (s Store) Delete(kind policy.Kind, ids ...string) error {
	var request edit.Request
	for _, id := range ids {
		request.Deletes = append(request.Deletes, edit.Ref{Kind: kind, ID: id})
	}
	_, err := s.Write(request)
	return err
}

// Changes returns the history, newest first, with a line for each change such as "2: changed a (qos "0" > "1")".
func (s Store) Changes() (lines []string) {
	s.T.Helper()
	changes, _, err := edit.History(s.T.Context(), s.Store, 0, 100)
	rig.Must(s.T, err)
	for _, change := range changes {
		var effects []string
		for _, effect := range change.Effects {
			var fields []string
			for _, field := range effect.Fields {
				if effect.Change == edit.Changed {
					fields = append(fields, fmt.Sprintf(" (%s %s > %s)", field.Field, field.Before, field.After))
				}
			}
			effects = append(effects, effect.Change+" "+effect.Name+strings.Join(fields, ""))
		}
		lines = append(lines, fmt.Sprintf("%d: %s", change.Number, strings.Join(effects, ", ")))
	}
	return lines
}

// WantChanges compares the newest lines of Changes.
func (s Store) WantChanges(want ...string) {
	s.T.Helper()
	if got := s.Changes(); strings.Join(got[:min(len(got), len(want))], "\n") != strings.Join(want, "\n") {
		s.T.Errorf("the history is\n%s\nwant it to start with\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// MustUndo undoes a change, or the last for zero.
func (s Store) MustUndo(number int64) edit.Outcome {
	s.T.Helper()
	outcome, err := s.Editor().Undo(s.T.Context(), number)
	rig.Must(s.T, err)
	return outcome
}

// WantConflict checks that a write was refused for resting on something stale.
func (s Store) WantConflict(_ edit.Outcome, err error) {
	s.T.Helper()
	if refusal := new(policy.Refusal); !errors.As(err, &refusal) || !refusal.Conflict {
		s.T.Errorf("got %v, want a conflict", err)
	}
}

func conflicts(s Store) {
	opened := s.MustSave(Decode(`{"pattern": "a", "acl": "override", "publishers": ["al", "bo"]}`), policy.NewRow("b"))
	mine, theirs := opened[0], opened[0]
	theirs.Publishers, mine.QoS = policy.List{"al"}, policy.QoS1
	s.MustSave(theirs)

	ref := edit.Ref{Kind: policy.KindPolicy, ID: mine.ID, Rev: mine.Rev}
	byName := mine
	byName.ID = ""
	s.WantConflict(s.Write(Saving(policy.NewRow("c"), mine)))
	s.WantConflict(s.Write(Saving(byName)))
	s.WantConflict(s.Write(edit.Request{Deletes: []edit.Ref{ref}}))
	s.WantConflict(s.Write(edit.Request{Patches: []edit.Patch{{Ref: ref, Fields: json.RawMessage(`{"qos": 1}`)}}}))
	s.wantRows(s.Rows(), theirs, opened[1])

	opened[1].QoS, mine.Rev = policy.QoS0, 0 // another row's revision still holds, and none is any
	s.MustSave(opened[1], mine)
	s.wantRows(s.Rows(), mine, opened[1])
}

func patches(s Store) {
	row := s.MustSave(Decode(`{"pattern": "a", "priority": "high", "max_hz": 5}`))[0]
	_, err := s.Write(Patching(&row, `{"QoS": 1, "max_hz": null}`))
	rig.Must(s.T, err)
	s.wantRows(s.Rows(), Decode(`{"pattern": "a", "priority": "high", "qos": "1"}`))
	_, err = s.Write(Patching(&row, `{"publisher": ["al"]}`))
	if refusal := new(policy.Refusal); !errors.As(err, &refusal) || refusal.Field != "publisher" {
		s.T.Errorf("a misspelt field gave %#v", err)
	}
}

func directions(s Store) {
	row := s.MustSave(Decode(`{"pattern": "a", "direction": " In"}`))[0]
	s.wantRows(s.Rows(), policy.NewRow("a"))
	s.wantRefusal("reply is for a row that sends commands", Decode(`{"pattern": "a", "reply": {}}`))
	calling := Decode(`{"pattern": "a", "direction": "out", "reply": {}}`)
	for _, step := range []struct {
		patch, change string
		want          policy.Row
	}{
		{`{"direction": "OUT", "reply": {}}`, `(direction  > "out") (reply  > {})`, calling},
		{`{"direction": null, "reply": null}`, `(direction "out" > ) (reply {} > )`, policy.NewRow("a")},
	} {
		_, err := s.Write(Patching(&row, step.patch))
		rig.Must(s.T, err)
		s.wantRows(s.Rows(), step.want)
		if got := s.Changes()[0]; !strings.Contains(got, step.change) {
			s.T.Errorf("the history has %q, want %q", got, step.change)
		}
		row = s.Rows()[0]
	}
	s.MustUndo(0)
	s.wantRows(s.Rows(), calling)
}

func history(s Store) {
	ctx := s.T.Context()
	first := Decode(`{"pattern": "plant/#", "priority": "high", "ros2": [{"type": "t", "fields": {"data": {"default": null}}}]}`)
	s.MustSave(first, policy.NewRow("b"))
	s.MustSave(first)
	dry := s.Editor()
	dry.DryRun = true
	_, err := dry.Write(ctx, Saving(policy.NewRow("never")))
	rig.Must(s.T, err)
	first.Priority, first.MaxHz = policy.Normal, 5
	pruning := Saving(first)
	pruning.Prune = true
	outcome, err := s.Write(pruning)
	if err != nil || outcome.Change != 2 {
		s.T.Fatalf("got %+v, %v, want change 2: a save that changes nothing is none, and nor is a dry run", outcome, err)
	}
	s.wantRows(s.Rows(), first)
	const changed = `changed plant/# (priority "high" > "normal") (max_hz  > 5)`
	if got := s.Changes(); len(got) != 2 || !strings.Contains(got[0], changed) || !strings.Contains(got[0], "deleted b") || got[1] != "1: added plant/#, added b" {
		s.T.Errorf("the history is %q", got)
	}
	page, total, err := edit.History(ctx, s.Store, 1, 5)
	if err != nil || total != 2 || len(page) != 1 || page[0].Number != 1 || page[0].Count != 2 || page[0].Author == "" || page[0].At.IsZero() {
		s.T.Errorf("the second page is %+v of %d, %v", page, total, err)
	}
	if _, err := edit.Find(ctx, s.Store, 3); !errors.Is(err, edit.ErrNoChange) {
		s.T.Errorf("a change to come gave %v", err)
	}
}

func undo(s Store) {
	ctx := s.T.Context()
	if _, err := s.Editor().Undo(ctx, 0); !errors.Is(err, edit.ErrNoChange) {
		s.T.Errorf("with no history, got %v", err)
	}
	first, second := Decode(`{"pattern": "a", "max_hz": 5}`), Decode(`{"pattern": "renamed", "qos": 0}`)
	second.ID = s.MustSave(first)[0].ID
	s.MustSave(second)
	rig.Must(s.T, s.Delete(policy.KindPolicy, second.ID))
	s.MustSave(policy.NewRow("other"))

	s.WantConflict(s.Editor().Undo(ctx, 2))
	s.MustUndo(3)
	s.wantRows(s.Rows(), policy.NewRow("other"), second)
	if again := s.MustUndo(3); again.Change != 0 || len(again.Effects) != 0 {
		s.T.Errorf("a second undo did %+v", again)
	}
	s.MustUndo(2) // although the row that is back may have another id
	s.wantRows(s.Rows(), policy.NewRow("other"), first)
	s.MustUndo(0)
	s.wantRows(s.Rows(), policy.NewRow("other"), second)
	if last, err := edit.Find(ctx, s.Store, 0); err != nil || last.Number != 7 || last.Undoes != 6 {
		s.T.Errorf("the last change is %+v, %v", last, err)
	}

	s.MustSave(Decode(`{"pattern": "other", "qos": 1}`))
	s.WantConflict(s.Editor().Undo(ctx, 4))
	forcing := s.Editor()
	forcing.Force = true
	_, err := forcing.Undo(ctx, 4)
	rig.Must(s.T, err)
	s.wantRows(s.Rows(), second)
}
