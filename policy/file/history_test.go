package file_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

func TestEditsByHandAreRecordedAndCanBeUndone(t *testing.T) {
	const broken = `{"pattern":"c","colour":"red"}`
	path := write(t, `[{"pattern": "a"}, {"pattern": "b", "qos": 1}, `+broken+`]`)
	rewrite := func(content string) { rig.Write(t, filepath.Dir(path), "policies.json", content) }
	store := open(t, path)
	store.MustSave(policy.NewRow("d"))
	rewrite(`[{"pattern": "a", "max_hz": 5}, {"QoS": "1",  "pattern": "b"}, {"pattern": "d"}]`)
	open(t, path).MustSave(policy.NewRow("e")) // another process, which finds the edit first
	rewrite(`[{"pattern": "half`)
	store.WantChanges("3: added e", "2: changed a (max_hz  > 5), deleted c", "1: added d")
	changes, _, err := edit.History(t.Context(), store, 0, 2)
	if err != nil || changes[0].Author != "ann" || changes[1].Author != file.ByHand {
		t.Errorf("got %+v, %v, want each change with its own author", changes, err)
	}

	rewrite(`[{"pattern": "a", "max_hz": 5}, {"pattern": "b", "qos": 1}, {"pattern": "d"}, {"pattern": "e"}]`)
	editor := store.Editor()
	_, err = editor.Undo(t.Context(), 2)
	if refusal := new(policy.Refusal); !errors.As(err, &refusal) || !refusal.Forcible || !strings.HasPrefix(refusal.Reason, `c: unknown field "colour"`) {
		t.Fatalf("putting a broken row back gave %v", err)
	}
	editor.Force = true
	_, err = editor.Undo(t.Context(), 2)
	rig.Must(t, err)
	if got := read(t, path); !strings.Contains(got, broken) || strings.Contains(got, "max_hz") {
		t.Errorf("the file holds %s", got)
	}
}

func TestAWatcherRecordsWhatALaterEditTakesBack(t *testing.T) {
	path := write(t, "[]")
	store := open(t, path)
	store.MustSave(policy.NewRow("a"))
	database := filepath.Join(filepath.Dir(path), "state", "policies.json.history.db")
	store.Follow()
	rig.Write(t, filepath.Dir(path), "policies.json", `[{"pattern": "a"}, {"pattern": "fleeting"}]`)
	rig.Until(t, "the watcher has recorded it", func() bool { return strings.Contains(read(t, database), "fleeting") })
	rig.Write(t, filepath.Dir(path), "policies.json", `[{"pattern": "a"}]`)
	store.WantChanges("3: deleted fleeting", "2: added fleeting", "1: added a")
}

func TestAnyRowCanBeSwitchedOffAndLosesNothing(t *testing.T) {
	for text, want := range map[string]string{
		`{"pattern": "a", "publisher": ["al"]}`:          `{"pattern":"a","publisher":["al"],"enabled":false}`,
		`{"pattern": "a", "Enabled": "no"}`:              `{"pattern":"a","enabled":false}`,
		`{"pattern": "a", "qos": 0, "qos": 1}`:           `{"pattern":"a","qos":0,"qos":1,"enabled":false}`,
		`{"pattern": "a/#/b", "qos": 2}`:                 `{"pattern":"a/#/b","enabled":false,"qos":"2"}`,
		`{"pattern": "a"}, {"pattern": "a", "qos": "0"}`: `{"pattern":"a","enabled":false}`,
		`{"pattern": "a", "max_hz": "fast"}`:             `{"pattern":"a","max_hz":"fast","enabled":false}`,
		`["a"]`:                                          `{"pattern":["a"],"enabled":false}`,
		`null`:                                           `{"pattern":"","enabled":false}`,
	} {
		path := write(t, "["+text+"]")
		store := open(t, path)
		_, err := store.Write(storetest.Patching(&store.Rows()[0], `{"enabled": false}`))
		if got := read(t, path); err != nil || !strings.Contains(got, want) || store.Rows()[0].Enabled {
			t.Errorf("%s gave %v and %s, want %s", text, err, got, want)
		}
	}
}

func TestAnEditOfABrokenRowIsRefusedWhileItStaysBroken(t *testing.T) {
	path := write(t, `[{"pattern": "a", "acl": "override", "publisher": ["al"]}]`)
	store := open(t, path)
	row := store.Rows()[0]
	for _, request := range []edit.Request{storetest.Saving(row), storetest.Patching(&row, `{"qos": 1}`), storetest.Patching(&row, `{"unreadable": null}`)} {
		if _, err := store.Write(request); err == nil || !strings.Contains(err.Error(), `did you mean "publishers"`) {
			t.Errorf("%+v gave %v", request, err)
		}
	}
	_, err := store.Write(storetest.Patching(&row, `{"publisher": null, "publishers": ["al"]}`))
	rig.Must(t, err)
	store.WantChanges(`1: changed a (publishers  > ["al"]) (publisher ["al"] > )`)
}

func TestAFileThatIsGoneIsNotStartedAfresh(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policies.json")
	open(t, path).MustSave(policy.NewRow("a"))
	rig.Must(t, os.Remove(path))
	_, loadErr := open(t, path).Load(t.Context())
	_, saveErr := open(t, path).Save(policy.NewRow("b"))
	for _, err := range []error{loadErr, saveErr} {
		if err == nil || !strings.Contains(err.Error(), "does not exist any more") {
			t.Errorf("another process got %v", err)
		}
	}
	open(t, path).WantChanges("1: added a")
}

func TestAWriteOutlastsItsHistory(t *testing.T) {
	path := write(t, "[]")
	rig.Write(t, filepath.Dir(path), "state", "a file, where the folder should be")
	outcome, err := open(t, path).Write(storetest.Saving(policy.NewRow("a")))
	if err != nil || len(outcome.Warnings) != 1 || !strings.Contains(outcome.Warnings[0], "the history lacks it") || !strings.Contains(read(t, path), `"a"`) {
		t.Errorf("got %+v, %v", outcome, err)
	}
}
