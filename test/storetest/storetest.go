// Package storetest is the contract that every policy.Store keeps.
package storetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// Run tests the stores that open returns, each of them empty and writable.
func Run(t *testing.T, open func(*testing.T) policy.Store) {
	for _, test := range []struct {
		name string
		run  func(Store)
	}{
		{"every field comes back", everyField},
		{"stray spaces and case do not count", strayText},
		{"a save by name replaces the row", saveByName},
		{"a save by id may rename the row", saveByID},
		{"a bad row stops the whole save", badRows},
		{"duplicates are refused", duplicates},
		{"delete is all or nothing", deletion},
		{"no rows are no error", nothing},
		{"saves at once all land", concurrentSaves},
		{"ten thousand rows", manyRows},
		{"a stale revision is a conflict", conflicts},
		{"a patch leaves the other fields", patches},
		{"a row turns round, and back", directions},
		{"each change is in the history", history},
		{"a change can be undone", undo},
		{"watch tells of each edit", watch},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(Store{open(t), t}) })
	}
}

// Store is a store under test, with steps that must succeed.
type Store struct {
	policy.Store
	T testing.TB
}

// MustSave saves rows.
func (s Store) MustSave(rows ...policy.Row) []policy.Row {
	s.T.Helper()
	saved, err := s.Save(rows...)
	rig.Must(s.T, err)
	return saved
}

// Rows loads the rows.
func (s Store) Rows() []policy.Row {
	s.T.Helper()
	snapshot, err := s.Load(s.T.Context())
	rig.Must(s.T, err)
	return Values(snapshot.Rows)
}

// Follow loads whenever Watch says so, until the test ends. It returns a function
// for the latest outcome: the rows' names with spaces between, or the error's text.
func (s Store) Follow() (latest func() string) {
	var outcome atomic.Value
	outcome.Store("nothing was loaded")
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() {
		ended <- s.Watch(ctx, func() {
			if snapshot, err := s.Load(ctx); err != nil {
				outcome.Store(err.Error())
			} else {
				outcome.Store(names(Values(snapshot.Rows)))
			}
		})
	}()
	s.T.Cleanup(func() {
		cancel()
		rig.Must(s.T, <-ended)
	})
	return func() string { return outcome.Load().(string) }
}

// Numbered returns rows with distinct patterns.
func Numbered(count int) []policy.Row {
	rows := make([]policy.Row, count)
	for i := range rows {
		rows[i] = policy.NewRow(fmt.Sprintf("robots/%d/+/state", i))
	}
	return rows
}

// Decode reads a row from JSON.
func Decode(source string) (row policy.Row) {
	_ = row.UnmarshalJSON([]byte(source))
	return row
}

func names(rows []policy.Row) string {
	all := make([]string, len(rows))
	for i, row := range rows {
		all[i] = row.Name()
	}
	return strings.Join(all, " ")
}

// wantRows compares what users set, with ros2 by its meaning.
func (s Store) wantRows(got []policy.Row, want ...policy.Row) {
	s.T.Helper()
	meaning := cmp.Transformer("JSON", func(data json.RawMessage) (value any) {
		_ = json.Unmarshal(data, &value)
		return value
	})
	if len(got)+len(want) == 0 {
		return
	}
	if diff := cmp.Diff(want, got, meaning, cmpopts.IgnoreFields(policy.Stored{}, "ID", "OrgID", "Rev", "Status", "StatusDetail")); diff != "" {
		s.T.Errorf("rows (-want +got):\n%s", diff)
	}
}

func (s Store) wantRefusal(reason string, rows ...policy.Row) {
	s.T.Helper()
	var refusal *policy.Refusal
	if _, err := s.Save(rows...); !errors.As(err, &refusal) || !strings.Contains(refusal.Reason, reason) {
		s.T.Errorf("saving %q gave %v, want a refusal with %q", names(rows), err, reason)
	}
}

func everyField(s Store) {
	rows := []policy.Row{
		policy.NewRow("z/#"),
		Decode(`{"pattern": "a/\"größe\" <&> \\'/+", "qos": "0/1/2", "retained": "cache", "acl": "override", "publishers": ["a,b", "NULL", "{c}"],
			"subscribers": [], "enabled": false, "action": "deny", "bridge": "yard", "ordered": false, "priority": "high", "max_hz": 0.00001,
			"max_age_ms": 31536000000, "raw": false, "ros2": [{"type": "std_msgs/msg/Bool", "fields": {"data": {"default": null}}}]}`),
		Decode(`{"pattern": "z/#", "bridge": "yard", "acl": "override", "subscribers": ["*"], "stale_after_ms": 60000, "when": {"a": null, "mode": ["x", {"exists": false}]}}`),
		Decode(`{"pattern": "cmnd/+/POWER", "direction": "out", "reply": {"topic": "stat/$1/RESULT", "match": "a.id", "timeout_ms": 900}}`),
		Decode(`{"pattern": "door/+", "direction": "both", "reply": {}}`),
	}
	saved, loaded := s.MustSave(rows...), s.Rows()
	s.wantRows(saved, rows...)
	s.wantRows(loaded, rows...)
	for i, row := range loaded {
		if row.ID == "" || row.OrgID == "" || row.Rev < 1 || row.Status != policy.Pending {
			s.T.Errorf("the store set %+v, want an id, an org, a revision and pending", row.Stored)
		}
		saved[i].StatusDetail = ""
		if saved[i].Stored != row.Stored {
			s.T.Errorf("Save returned %+v, and Load %+v", saved[i].Stored, row.Stored)
		}
	}
}

func strayText(s Store) {
	first := s.MustSave(policy.NewRow("a/#"))[0]
	untidy := policy.NewRow(" a/#\t")
	untidy.Retained, untidy.Bridge = "Cache ", " "
	saved := s.MustSave(untidy)
	want := Decode(`{"pattern": "a/#", "retained": "cache"}`)
	s.wantRows(saved, want)
	s.wantRows(s.Rows(), want)
	if saved[0].ID != first.ID {
		s.T.Errorf("the id went from %s to %s", first.ID, saved[0].ID)
	}
}

func saveByName(s Store) {
	first := s.MustSave(Decode(`{"pattern": "a", "qos": "0", "max_hz": 5}`), policy.NewRow("b"))[0]
	second := s.MustSave(policy.NewRow("a"))[0]
	before, _ := s.Load(s.T.Context())
	time.Sleep(20 * time.Millisecond) // a file's time has coarse steps
	third := s.MustSave(policy.NewRow("a"))[0]
	after, _ := s.Load(s.T.Context())
	s.wantRows(s.Rows(), policy.NewRow("a"), policy.NewRow("b"))
	if third.ID != first.ID || second.Rev == first.Rev || third.Rev+after.Saved == second.Rev+before.Saved {
		s.T.Errorf("three saves gave %+v, %+v and %+v, want one id, and each save to be told from the last", first.Stored, second.Stored, third.Stored)
	}
}

func saveByID(s Store) {
	row := s.MustSave(policy.NewRow("a"))[0]
	row.Pattern, row.Status = "b", policy.Active
	s.MustSave(row, policy.NewRow("a"))
	got := s.Rows()
	s.wantRows(got, policy.NewRow("b"), policy.NewRow("a"))
	if got[0].ID != row.ID || got[1].ID == row.ID || got[0].Status != policy.Pending || got[0].Rev == row.Rev {
		s.T.Errorf("got %+v and %+v, want the first with the id %s and the store's own status and revision", got[0].Stored, got[1].Stored, row.ID)
	}
	for _, row.ID = range []string{uuid.NewString(), "no such id"} {
		for _, row.Pattern = range []string{"b", "c"} {
			if _, err := s.Save(policy.NewRow("d"), row); !errors.Is(err, policy.ErrNotFound) {
				s.T.Errorf("saving the id %q gave %v, want ErrNotFound", row.ID, err)
			}
		}
	}
	s.wantRows(s.Rows(), got...)
}

func badRows(s Store) {
	notANumber := policy.NewRow("a")
	notANumber.MaxHz = math.NaN()
	for reason, row := range map[string]policy.Row{
		"pattern is required":                      policy.NewRow(" "),
		"pattern may have # only":                  policy.NewRow("a/#/b"),
		"pattern must not hold control characters": policy.NewRow("a\x00b"),
		"pattern is not valid UTF-8":               policy.NewRow("a\xffb"),
		`qos cannot be "2"`:                        Decode(`{"pattern": "a", "qos": 2}`),
		`unknown field "retain"`:                   Decode(`{"pattern": "a", "retain": "drop"}`),
		"max_hz must be between":                   notANumber,
	} {
		s.wantRefusal("row 2: "+reason, policy.NewRow("good"), row)
	}
	s.wantRows(s.Rows())
}

func duplicates(s Store) {
	s.wantRefusal("a is given twice", policy.NewRow("a"), policy.NewRow("a"))
	rows := s.MustSave(policy.NewRow("a"), policy.NewRow("b"))
	renamed := rows[1]
	renamed.Pattern = "a"
	s.wantRefusal("a policy for a already exists", policy.NewRow("c"), renamed)
	renamed.Pattern = "c"
	s.wantRefusal("is given twice", rows[1], renamed)
	s.wantRows(s.Rows(), rows...)
}

func deletion(s Store) {
	rows := s.MustSave(Numbered(3)...)
	for _, missing := range []string{uuid.NewString(), "no such id"} {
		if err := s.Delete(policy.KindPolicy, rows[0].ID, missing); !errors.Is(err, policy.ErrNotFound) {
			s.T.Errorf("deleting %q gave %v, want ErrNotFound", missing, err)
		}
	}
	s.wantRows(s.Rows(), rows...)
	rig.Must(s.T, s.Delete(policy.KindPolicy, rows[0].ID, rows[2].ID))
	s.wantRows(s.Rows(), rows[1])
	rig.Must(s.T, s.Delete(policy.KindPolicy, rows[1].ID))
	s.wantRows(s.Rows())
}

func nothing(s Store) {
	s.wantRows(s.MustSave())
	rig.Must(s.T, s.Delete(policy.KindPolicy))
	s.wantRows(s.Rows())
}

func concurrentSaves(s Store) {
	rows := Numbered(8)
	var savers sync.WaitGroup
	for _, row := range rows {
		savers.Go(func() {
			if _, err := s.Save(row, policy.NewRow("shared")); err != nil {
				s.T.Error(err)
			}
		})
	}
	savers.Wait()
	if got := s.Rows(); len(got) != len(rows)+1 {
		s.T.Errorf("got %s, want %d rows", names(got), len(rows)+1)
	}
}

func manyRows(s Store) {
	rows := Numbered(10_000)
	s.MustSave(rows...)
	ids := make([]string, len(rows))
	for i, row := range s.MustSave(rows...) {
		ids[i] = row.ID
	}
	if got := s.Rows(); names(got) != names(rows) {
		s.T.Errorf("got %d rows, want all %d in their order", len(got), len(rows))
	}
	rig.Must(s.T, s.Delete(policy.KindPolicy, ids...))
	s.wantRows(s.Rows())
}

func watch(s Store) {
	latest := s.Follow()
	rig.Until(s.T, "the first load", func() bool { return latest() == "" })
	row := s.MustSave(policy.NewRow("a"))[0]
	rig.Until(s.T, "the save is seen", func() bool { return latest() == "a" })
	rig.Must(s.T, s.Delete(policy.KindPolicy, row.ID))
	rig.Until(s.T, "the delete is seen", func() bool { return latest() == "" })
}

// Values returns copies of a snapshot's rows.
func Values(rows []*policy.Row) []policy.Row {
	values := make([]policy.Row, len(rows))
	for i, row := range rows {
		values[i] = *row
	}
	return values
}
