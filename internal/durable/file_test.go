package durable_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/test/rig"
)

var bucket, key = []byte("things"), []byte("key")

func open(t *testing.T, path string) *durable.File {
	t.Helper()
	file, err := durable.Open(path, 0, string(bucket))
	rig.Must(t, err)
	t.Cleanup(file.Close)
	return file
}

func put(file *durable.File, value string) error {
	return file.Update(func(tx *bolt.Tx) error { return tx.Bucket(bucket).Put(key, durable.Seal([]byte(value))) })
}

func get(file *durable.File) (value string, err error) {
	err = file.View(func(tx *bolt.Tx) error {
		data, err := file.Unseal(tx.Bucket(bucket).Get(key))
		value = string(data)
		return err
	})
	return value, err
}

// closedFile returns the path and the bytes of a file that holds a value.
func closedFile(t *testing.T, value string) (path string, content []byte) {
	path = filepath.Join(t.TempDir(), "test.db")
	file := open(t, path)
	rig.Must(t, put(file, value))
	file.Close()
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	return path, content
}

func TestAValueOutlastsAReopen(t *testing.T) {
	path, _ := closedFile(t, "kept")
	if got, err := get(open(t, path)); got != "kept" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestABadFileIsRefusedAndLeftAlone(t *testing.T) {
	path, good := closedFile(t, "kept")
	for name, c := range map[string]struct {
		content []byte
		want    string
	}{
		"empty":      {nil, "is damaged (it is empty)"},
		"text":       {[]byte("not a database"), "is damaged"},
		"cut short":  {good[:3*os.Getpagesize()], "is damaged"},
		"no version": {bytes.ReplaceAll(good, []byte("version1"), []byte("versionx")), "it has no format version"},
		"newer":      {bytes.ReplaceAll(good, []byte("version1"), []byte("version9")), "has format 9, from a newer Sluice"},
	} {
		path := filepath.Join(t.TempDir(), filepath.Base(path))
		rig.Must(t, os.WriteFile(path, c.content, 0o600))
		_, err := durable.Open(path, 0, string(bucket))
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) || errors.Is(err, durable.ErrDamaged) == (name == "newer") {
			t.Errorf("%s: got %v", name, err)
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, c.content) {
			t.Errorf("%s: the file was changed", name)
		}
	}
}

func TestAChangedValueFailsItsChecksum(t *testing.T) {
	path, good := closedFile(t, "original")
	rig.Must(t, os.WriteFile(path, bytes.ReplaceAll(good, []byte("original"), []byte("ORIGINAL")), 0o600))
	if got, err := get(open(t, path)); !errors.Is(err, durable.ErrDamaged) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestABorrowedFileOutlastsItsOwner(t *testing.T) {
	path, _ := closedFile(t, "kept")
	owned := open(t, path)
	borrowed, release, err := durable.Borrow(path)
	rig.Must(t, err)
	owned.Close()
	if got, err := get(borrowed); got != "kept" {
		t.Errorf("got %q, %v", got, err)
	}
	release()
	open(t, path) // the lock is free again
}

func TestAnOpenFileIsLockedAndCanBeBorrowed(t *testing.T) {
	path, _ := closedFile(t, "kept")
	borrow := func() {
		t.Helper()
		file, release, err := durable.Borrow(path)
		rig.Must(t, err)
		defer release()
		if got, err := get(file); got != "kept" {
			t.Errorf("got %q, %v", got, err)
		}
	}
	borrow()
	file := open(t, path)
	if _, err := durable.Open(path, 0); !errors.Is(err, durable.ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
	borrow()
	rig.Must(t, put(file, "kept"))
	file.Close()
	borrow()
}

func TestErrIsTheOutcomeOfTheLastWrite(t *testing.T) {
	file := open(t, filepath.Join(t.TempDir(), "test.db"))
	free := rig.FillOwnDisk(t)
	err := put(file, "lost")
	free()
	if err == nil || !strings.Contains(err.Error(), "is full: free some space") || !errors.Is(file.Err(), err) {
		t.Fatalf("got %v, and Err %v", err, file.Err())
	}
	rig.Must(t, errors.Join(put(file, "kept"), file.Err()))
}
