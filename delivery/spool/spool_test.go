package spool_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/test/rig"
)

func open(t *testing.T, folder string, limit int64) *spool.Spool {
	t.Helper()
	s, err := spool.Open(folder, limit)
	rig.Must(t, err)
	t.Cleanup(s.Close)
	return s
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		t.Fatalf("%s (-want +got):\n%.1000s", what, difference)
	}
}

// records returns records of one message each, under the keys from first on.
func records(first, count, size int) (all []spool.Record) {
	for key := first; key < first+count; key++ {
		all = append(all, spool.Record{Key: uint64(key), Data: bytes.Repeat([]byte{byte('a' + key%26)}, size), Counts: map[string]int64{"row": 1}})
	}
	return all
}

func removals(first, count int) (all []spool.Record) {
	for key := first; key < first+count; key++ {
		all = append(all, spool.Record{Key: uint64(key), Counts: map[string]int64{"row": -1}})
	}
	return all
}

// read returns each record's data, or its error.
func read(f *spool.File) (all []string) {
	for after := uint64(0); ; {
		key, err := f.Next(after, func(data []byte) error {
			all = append(all, string(data))
			return nil
		})
		if err != nil {
			all = append(all, err.Error())
		}
		if key == 0 {
			return all
		}
		after = key
	}
}

func TestWhatIsCommittedOpensAgain(t *testing.T) {
	folder := t.TempDir()
	s := open(t, folder, 1<<20)
	equal(t, "the result", s.Normal.Commit(&spool.Change{Append: records(1, 3, 2), Held: map[string][]byte{"x": []byte("old"), "y": []byte("gone")}}),
		spool.Result{Appended: 3, Committed: true})
	rig.Must(t, s.Normal.Commit(&spool.Change{
		Append: records(9, 1, 2), Replace: append(removals(1, 1), spool.Record{Key: 2, Data: []byte("parked")}), Held: map[string][]byte{"x": []byte("new"), "y": nil},
	}).Err)
	s.Close()

	s = open(t, folder, 1<<20)
	equal(t, "the contents", s.Normal.Contents(), spool.Contents{Tail: 9, Counts: map[string]int64{"row": 3}, Limit: 1 << 20})
	equal(t, "the records", read(s.Normal), []string{"parked", "dd", "jj"})
	equal(t, "the high records", read(s.High), nil)
	equal(t, "the depth", s.Depth().Messages, 3)
	var held []string
	rig.Must(t, s.Normal.EachHeld(func(data []byte) error {
		held = append(held, string(data))
		return nil
	}))
	equal(t, "the held values", held, []string{"new"})
}

func TestAFullSpoolTakesAPrefixAndKeepsRoomForHigh(t *testing.T) {
	s := open(t, t.TempDir(), 4<<20)
	result := s.Normal.Commit(&spool.Change{Append: records(1, 100, 60<<10)})
	if result.Appended < 55 || !result.Committed || !strings.Contains(result.Err.Error(), "the spool is full at 4.0 MiB") {
		t.Fatalf("the result is %+v", result)
	}
	equal(t, "how many can be read", len(read(s.Normal)), result.Appended)
	rig.Must(t, s.High.Commit(&spool.Change{Append: records(1, 1, 60<<10)}).Err)
	if depth := s.Depth(); depth.Bytes > depth.Limit {
		t.Errorf("the depth is %+v", depth)
	}
}

func TestAFullSpoolNamesTheEndThatIsAway(t *testing.T) {
	s := open(t, t.TempDir(), 1<<20)
	commands, _, err := s.Outbound("yard")
	rig.Must(t, err)
	for file, advice := range map[*spool.File]string{s.Normal: "bring the mesh back", commands: "bring the broker of yard back"} {
		if err := file.Commit(&spool.Change{Append: records(1, 2, 1<<20)}).Err; err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("the error %v lacks %q", err, advice)
		}
	}
}

func TestAnEmptySpoolTakesARecordOfAnySize(t *testing.T) {
	equal(t, "how many it takes", open(t, t.TempDir(), 1<<20).Normal.Commit(&spool.Change{Append: records(1, 2, 2<<20)}).Appended, 1)
}

func TestSpaceIsGivenBack(t *testing.T) {
	for name, c := range map[string]struct{ keep, fillDisk bool }{
		"when it empties": {}, "with a record left": {keep: true}, "on a disk that something else has filled": {fillDisk: true},
	} {
		t.Run(name, func(t *testing.T) {
			disk := rig.NewSmallDisk(t, 16<<20)
			s := open(t, disk.Path, 1<<30)
			result := s.Normal.Commit(&spool.Change{Append: records(1, 200, 96<<10)})
			if free := 16<<20 - disk.Used(); result.Appended < 120 || free < 1<<20 || !strings.Contains(result.Err.Error(), "is full") {
				t.Fatalf("with %d bytes free, the result is %+v", free, result)
			}
			gone := result.Appended
			if c.keep {
				gone--
			}
			rig.Must(t, s.Normal.Commit(&spool.Change{Replace: removals(1, 1)}).Err)
			if c.fillDisk {
				disk.Fill()
			}
			rig.Must(t, s.Normal.Commit(&spool.Change{Replace: removals(2, gone-1)}).Err)
			if free := 16<<20 - disk.Used(); free < 12<<20 {
				t.Errorf("only %d bytes are free", free)
			}
			rig.Must(t, s.Normal.Commit(&spool.Change{Append: records(300, 1, 1)}).Err)
			equal(t, "how many records there are", len(read(s.Normal)), result.Appended-gone+1)
		})
	}
}

func TestADamagedRecordIsPassedOver(t *testing.T) {
	folder := t.TempDir()
	s := open(t, folder, 1<<20)
	rig.Must(t, s.Normal.Commit(&spool.Change{Append: records(1, 3, 20)}).Err)
	s.Close()
	path := filepath.Join(folder, "spool.db")
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte("cccccccccc"), []byte("CCCCCCCCCC")), 0o600))

	got := read(open(t, folder, 1<<20).Normal)
	if len(got) != 3 || got[0][0] != 'b' || !strings.Contains(got[1], "fails its checksum") || got[2][0] != 'd' {
		t.Errorf("the records read as %q", got)
	}
}
