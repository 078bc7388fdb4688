package history_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file/history"
	"github.com/sluice-bridge/sluice/test/rig"
)

func withRows(count int) history.Version {
	version := history.Version{Digest: uint64(count)}
	for i := range count {
		version.IDs, version.Texts = append(version.IDs, fmt.Sprint(i)), append(version.Texts, json.RawMessage("{}"))
	}
	return version
}

func TestTheOldestChangesGoWhole(t *testing.T) {
	past, err := history.Open(t.Context(), filepath.Join(t.TempDir(), "history.db"))
	rig.Must(t, err)
	defer past.Close()
	for _, step := range []struct {
		rows int
		want string // each change's number and count
	}{
		{0, ""}, {2, "1:2 "}, {3, "2:1 1:2 "},
		{policy.MaxHistoryEdits + 1, "3:99998 2:1 "},
		{0, "4:100001 "},
	} {
		_, err := past.Record(withRows(step.rows))
		rig.Must(t, err)
		page, err := past.Read(policy.HistoryQuery{Limit: 10, Edits: 1})
		got := ""
		for _, change := range page.Changes {
			got += fmt.Sprintf("%d:%d ", change.Number, change.Count)
		}
		if err != nil || got != step.want || page.Total != len(page.Changes) {
			t.Fatalf("after %d rows, got %q of %d, %v, want %q", step.rows, got, page.Total, err, step.want)
		}
	}
}
