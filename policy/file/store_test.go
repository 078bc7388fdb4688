package file_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

func open(t *testing.T, path string) storetest.Store {
	return storetest.Store{Store: file.New(file.Options{Path: path, OrgID: "local", Optional: true, StateDir: filepath.Join(filepath.Dir(path), "state")}), T: t}
}

func write(t *testing.T, content string) (path string) {
	return rig.Write(t, t.TempDir(), "policies.json", content)
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(data)
}

func await(t *testing.T, latest func() string, want string) {
	t.Helper()
	rig.Until(t, "a load gives "+want, func() bool { return strings.Contains(latest(), want) })
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) policy.Store {
		return open(t, filepath.Join(t.TempDir(), "new", "policies.json")).Store
	})
}

func TestWatchFollowsAnEditorsRename(t *testing.T) {
	path := write(t, `[{"pattern": "old/#"}]`)
	latest := open(t, path).Follow()
	await(t, latest, "old/#")
	for _, pattern := range []string{"new/#", "end/#"} {
		info, err := os.Stat(path)
		rig.Must(t, err)
		draft := rig.Write(t, filepath.Dir(path), ".policies.json.swp", `[{"pattern": "`+pattern+`"}]`)
		rig.Must(t, os.Chtimes(draft, info.ModTime(), info.ModTime())) // so that size and time say nothing
		rig.Must(t, os.Rename(draft, path))
		await(t, latest, pattern)
	}
}

func TestWatchFollowsAConfigMap(t *testing.T) {
	mount := t.TempDir()
	project := func(pattern string) {
		version := filepath.Dir(write(t, `[{"pattern": "`+pattern+`"}]`))
		rig.Must(t, os.Symlink(version, filepath.Join(mount, "..data_tmp")))
		rig.Must(t, os.Rename(filepath.Join(mount, "..data_tmp"), filepath.Join(mount, "..data")))
	}
	project("old/#")
	path := filepath.Join(mount, "policies.json")
	rig.Must(t, os.Symlink("..data/policies.json", path))
	latest := open(t, path).Follow()
	await(t, latest, "old/#")
	project("new/#")
	await(t, latest, "new/#")
}

func TestABrokenFileIsAnErrorAndIsNotOverwritten(t *testing.T) {
	for content, want := range map[string]string{
		"":                                 "is empty: write []",
		"\ufeff \r\n":                      "is empty: write []",
		"[\n{\"pattern\": \"a\"},\n{\"pat": "policies.json:3: not valid JSON",
		"[\r\n{\"pattern\": \"a\"},\r\n]":  "policies.json:3: not valid JSON",
		"[] []":                            "policies.json:1: not valid JSON",
		"\x00\x00\x00\x00":                 "policies.json:1: not valid JSON",
		"null":                             "must hold a JSON array",
		`{"pattern": "a"}`:                 "must hold a JSON array",
	} {
		path := write(t, content)
		store := open(t, path)
		if _, err := store.Load(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", content, err, want)
		}
		var refusal *policy.Refusal
		if _, err := store.Save(policy.NewRow("a")); !errors.As(err, &refusal) || read(t, path) != content {
			t.Errorf("a save over %q gave %v and left %q", content, err, read(t, path))
		}
	}
}

func TestAFileThatGoesAwayIsNotAnEmptyOne(t *testing.T) {
	path := write(t, `[{"pattern": "old/#"}]`)
	latest := open(t, path).Follow()
	await(t, latest, "old/#")
	rig.Must(t, os.Remove(path))
	await(t, latest, "does not exist")
	rig.Write(t, filepath.Dir(path), "policies.json", `[{"pattern": "ne`)
	await(t, latest, "not valid JSON")
	rig.Write(t, filepath.Dir(path), "policies.json", `[{"pattern": "new/#"}]`)
	await(t, latest, "new/#")
}

func TestEncodingsReadAlike(t *testing.T) {
	const clean = "[\n{\"pattern\": \"größe/#\"}\n]\n"
	utf16 := func(order unicode.Endianness) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		rig.Must(t, err)
		return encoded
	}
	for name, content := range map[string]string{
		"BOM": "\ufeff" + clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
	} {
		store := open(t, write(t, content))
		store.MustSave(policy.NewRow("added"))
		if rows := store.Rows(); len(rows) != 2 || rows[0].Pattern != "größe/#" || rows[0].Check() != nil {
			t.Errorf("%s gave %+v", name, rows)
		}
	}
	latin1 := open(t, write(t, "[{\"pattern\": \"gr\xf6\xdfe/#\"}]")).Rows()[0]
	if err := latin1.Check(); err == nil || !strings.Contains(err.Error(), "save the text as UTF-8") {
		t.Errorf("Latin-1 gave %v, want advice on the encoding", err)
	}
}

func TestASaveLeavesOtherRowsAsWritten(t *testing.T) {
	kept := []string{`{ "QoS":1,   "pattern":"spaced/#" }`, `{"pattern": "later/#", "from_a_later_version": [1, 2]}`, `"not a row"`}
	path := write(t, "["+strings.Join(kept, ",")+`,{"pattern": "doomed"}]`)
	rig.Must(t, os.Chmod(path, 0o640))
	store := open(t, path)
	before := store.Rows()
	store.MustSave(storetest.Decode(`{"pattern": "added", "qos": "0", "status": "active"}`))
	rig.Must(t, store.Delete(policy.KindPolicy, before[3].ID))

	if got, want := read(t, path), "[\n  "+strings.Join(kept, ",\n  ")+",\n  "+`{"pattern":"added","qos":"0"}`+"\n]\n"; got != want {
		t.Errorf("the file holds\n%s\nwant\n%s", got, want)
	}
	for i, row := range store.Rows()[:len(kept)] {
		if row.ID != before[i].ID || (row.Check() == nil) != (i == 0) {
			t.Errorf("row %d has the id %s and the fault %v, and had %s", i, row.ID, row.Check(), before[i].ID)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o640 {
		t.Errorf("got %v, %v, want the mode kept", info, err)
	}
}

func TestTwinsKeepTheirIDsApart(t *testing.T) {
	store := open(t, write(t, `[{"pattern": "x"}, {"pattern": "a"}, {"pattern": "a"}]`))
	rows := store.Rows()
	rig.Must(t, store.Delete(policy.KindPolicy, rows[0].ID))
	rig.Must(t, store.Delete(policy.KindPolicy, rows[2].ID))
	if left := store.Rows(); len(left) != 1 || left[0].ID != rows[1].ID {
		t.Errorf("got %+v, want the first twin alone", left)
	}
}

func TestASaveGoesThroughASymlink(t *testing.T) {
	target, link := write(t, "[]"), filepath.Join(t.TempDir(), "link.json")
	rig.Must(t, os.Symlink(target, link))
	open(t, link).MustSave(policy.NewRow("a"))
	if got := read(t, target); !strings.Contains(got, `"a"`) {
		t.Errorf("the target holds %s", got)
	}
}

func TestRulesAndListsAreRefused(t *testing.T) {
	store := open(t, write(t, "[]"))
	_, saveRewrite := storetest.SaveRecord(store, policy.Rewrite{})
	_, saveAccess := storetest.SaveRecord(store, policy.Access{})
	for _, err := range []error{saveRewrite, saveAccess} {
		var refusal *policy.Refusal
		if !errors.As(err, &refusal) || !strings.Contains(refusal.Reason, "part of the configuration") {
			t.Errorf("got %v, want a refusal that points to the configuration", err)
		}
	}
}
