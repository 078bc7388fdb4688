package edit_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

// editorWithRivals has a compiler by which the row "shy" is in error while there is a row "rival".
func editorWithRivals(t *testing.T, rows string) (edit.Editor, storetest.Store) {
	store := storetest.Store{Store: file.New(file.Options{Path: rig.Write(t, t.TempDir(), "policies.json", rows), StateDir: t.TempDir()}), T: t}
	editor := store.Editor()
	editor.Compile = func(_ context.Context, snapshot policy.Snapshot) (compiled edit.Compiled) {
		for _, row := range snapshot.Rows {
			if row.Pattern == "shy" && slices.ContainsFunc(snapshot.Rows, func(row *policy.Row) bool { return row.Pattern == "rival" }) {
				compiled.Errors = append(compiled.Errors, edit.Error{ID: row.ID, Name: row.Name(), Detail: "its subscribers clash"})
			}
		}
		return compiled
	}
	return editor, store
}

func TestAWriteThatBreaksAnotherRowNeedsForce(t *testing.T) {
	editor, store := editorWithRivals(t, `[{"pattern": "shy"}]`)
	_, err := editor.Write(t.Context(), storetest.Saving(policy.NewRow("rival")))
	want := policy.Refusal{Reason: "it would put shy in error: its subscribers clash", Field: "subscribers", Forcible: true}
	if refusal := new(policy.Refusal); !errors.As(err, &refusal) || *refusal != want || len(store.Rows()) != 1 {
		t.Fatalf("got %#v, want %+v and nothing written", err, want)
	}
	forcing := editor
	forcing.Force = true
	outcome, err := forcing.Write(t.Context(), storetest.Saving(policy.NewRow("rival")))
	if err != nil || !slices.Equal(outcome.Warnings, []string{"forced, although " + want.Reason}) {
		t.Fatalf("by force, got %+v, %v", outcome, err)
	}
	if _, err := editor.Write(t.Context(), storetest.Saving(policy.NewRow("bystander"))); err != nil {
		t.Errorf("a row that is in error already held another up: %v", err)
	}
}

func TestAWriteIsCheckedAgainIfAnotherComesFirst(t *testing.T) {
	editor, store := editorWithRivals(t, "[]")
	compile, overtaken := editor.Compile, false
	editor.Compile = func(ctx context.Context, snapshot policy.Snapshot) edit.Compiled {
		if !overtaken {
			overtaken = true
			store.MustSave(policy.NewRow("rival"))
		}
		return compile(ctx, snapshot)
	}
	if _, err := editor.Write(t.Context(), storetest.Saving(policy.NewRow("shy"))); !errors.As(err, new(*policy.Refusal)) || len(store.Rows()) != 1 {
		t.Errorf("got %v and %+v, want a refusal and the other write alone", err, store.Rows())
	}
}
