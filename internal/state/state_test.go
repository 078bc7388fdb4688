package state_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/test/rig"
)

func open(t *testing.T, path string) *state.Folder {
	t.Helper()
	folder, err := state.Open(path, 1)
	rig.Must(t, err)
	t.Cleanup(folder.Close)
	return folder
}

func read(t *testing.T, folder *state.Folder, name string) string {
	t.Helper()
	value, err := state.Read[string](folder, name)
	rig.Must(t, err)
	return value
}

func TestValuesOutlastAReopen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "not", "there", "yet")
	folder := open(t, path)
	for _, name := range []string{"a", "bridge:main", "bridge:yard", "c"} {
		rig.Must(t, state.Write(folder, name, "of "+name))
	}
	folder.Close()
	folder = open(t, path)
	names, err := folder.Names("bridge:")
	if got := read(t, folder, "a") + read(t, folder, "missing"); got != "of a" || !slices.Equal(names, []string{"main", "yard"}) {
		t.Errorf("got %q, and the names %q, %v", got, names, err)
	}
	if _, err := state.Read[int](folder, "a"); !errors.Is(err, durable.ErrDamaged) {
		t.Errorf("a value of another type gave %v", err)
	}
}

func TestAFolderIsOneProcessesAndOneNodes(t *testing.T) {
	path := t.TempDir()
	folder := open(t, path)
	if _, err := state.Open(path, 1); !errors.Is(err, durable.ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
	folder.Close()
	if _, err := state.Open(path, 0); err == nil || !strings.Contains(err.Error(), "belongs to node 1") {
		t.Errorf("another node got %v", err)
	}
	open(t, path)
}

func TestDamageToAnyRecordStopsTheOpen(t *testing.T) {
	path := t.TempDir()
	folder := open(t, path)
	rig.Must(t, state.Write(folder, "name", "a value"))
	begin(t, journal(t, folder, "the-client"), 7, "a")
	folder.Close()
	good, err := os.ReadFile(filepath.Join(path, "state.db"))
	rig.Must(t, err)
	for _, before := range []string{"a val", "the-client\x00\x00\x00"} {
		bad := bytes.Clone(good)
		for from := 0; bytes.Contains(bad[from:], []byte(before)); {
			from += bytes.Index(bad[from:], []byte(before)) + len(before)
			bad[from] ^= 1
		}
		rig.Write(t, path, "state.db", string(bad))
		if _, err := state.Open(path, 1); !errors.Is(err, durable.ErrDamaged) {
			t.Errorf("damage after %q gave %v", before, err)
		}
	}
}

func TestTheLocalAPIIsPrivateAndRemoved(t *testing.T) {
	path, want := t.TempDir(), state.LocalAPI{URL: "http://127.0.0.1:1", Token: "secret"}
	remove, err := state.WriteLocalAPI(path, want)
	rig.Must(t, err)
	info, err := os.Stat(filepath.Join(path, "api.json"))
	rig.Must(t, err)
	if got, err := state.ReadLocalAPI(path); !reflect.DeepEqual(got, want) || info.Mode() != 0o600 {
		t.Errorf("got %+v, %v, with mode %v", got, err, info.Mode())
	}
	remove()
	if _, err := state.ReadLocalAPI(path); err == nil {
		t.Error("it is still there")
	}
}

func unpack(t *testing.T, archive io.Reader) (path string, names []string) {
	path = t.TempDir()
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return path, names
		}
		rig.Must(t, err)
		content, err := io.ReadAll(reader)
		rig.Must(t, err)
		rig.Write(t, path, header.Name, string(content))
		names = append(names, header.Name)
	}
}

func TestABackupHoldsEveryDatabaseAndARestoreForgetsTheJournal(t *testing.T) {
	path := t.TempDir()
	folder := open(t, path)
	rig.Must(t, state.Write(folder, "name", "kept"))
	j := journal(t, folder, "client")
	begin(t, j, 1, "stop")
	rig.Must(t, j.Advance([]uint16{1}, nil))
	for _, name := range []string{"closed.db", "open.db"} {
		file, err := durable.Open(filepath.Join(path, name), 0)
		rig.Must(t, err)
		defer file.Close()
		if name == "closed.db" {
			file.Close()
		}
	}
	rig.Write(t, path, "api.json", "a token")
	for _, name := range []string{state.WatchedNote, state.ClientsNote + "main"} {
		rig.Must(t, state.NewNote[int](path, name).Write(1))
	}
	var archive bytes.Buffer
	rig.Must(t, state.Backup(&archive, path, rig.Write(t, path, "policies.json", "[]"), rig.Write(t, t.TempDir(), "elsewhere.json", "[]")))

	restored, names := unpack(t, &archive)
	if want := []string{"restored", "state.db", "clients-main.json", "closed.db", "open.db", "policies.json", "watched-topics.json"}; !slices.Equal(names, want) {
		t.Fatalf("the archive holds %q, want %q", names, want)
	}
	for range 2 {
		copied := open(t, restored)
		if read(t, copied, "name") != "kept" || copied.Restores() != 1 || surplus(begin(t, journal(t, copied, "client"), 1, "stop")) {
			t.Errorf("after %d restores, the value is gone or the message passes for done", copied.Restores())
		}
		copied.Close()
	}
}
