package state

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
)

// restoredFile is in every backup, so that Open can tell a folder that was unpacked from one.
const restoredFile = "restored"

const restoresName = "restores"

// Backup writes a tar archive of a folder's databases and notes, and of those extra files that lie in it.
// The folder must be this process's or nobody's: otherwise the error is durable.ErrLocked, and nothing is written.
//
// Each database is copied as of one transaction. state.db goes first, because it records as done what
// the others hold: a copy of it that is older than theirs can repeat a message, but never lose one.
func Backup(out io.Writer, folder string, extra ...string) error {
	main := filepath.Join(folder, mainFile)
	if _, err := os.Stat(main); err != nil {
		return fmt.Errorf("there is no state to back up (%w): name the node's folder with --config or --state-dir", err)
	}
	_, release, err := durable.Borrow(main) // so that no node starts meanwhile
	if err != nil {
		return err
	}
	defer release()
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	// First, so that even an archive that was unpacked only in part is known for a restored one.
	err = addFile(archive, restoredFile, []byte("This folder was unpacked from a backup. Sluice removes this file at its next start.\n"))
	if err == nil {
		err = addDatabase(archive, main)
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		switch {
		case err != nil:
			return err
		case path == main || entry.IsDir():
		case filepath.Ext(path) == ".db":
			err = addDatabase(archive, path)
		case isNote(entry.Name()), isAmong(path, extra):
			err = addPlain(archive, path)
		}
	}
	if err != nil {
		return err
	}
	return archive.Close()
}

// IsBackup reports whether a stream starts as those of Backup do.
func IsBackup(in io.Reader) bool {
	first, err := tar.NewReader(in).Next()
	return err == nil && first.Name == restoredFile
}

func isAmong(path string, others []string) bool {
	file, _ := os.Stat(path)
	for _, other := range others {
		if info, err := os.Stat(other); err == nil && os.SameFile(file, info) {
			return true
		}
	}
	return false
}

func header(name string, size int64) *tar.Header {
	return &tar.Header{Name: name, Size: size, Mode: 0o600, Uid: os.Getuid(), Gid: os.Getgid(), ModTime: time.Now().Truncate(time.Second)}
}

func addFile(archive *tar.Writer, name string, data []byte) error {
	if err := archive.WriteHeader(header(name, int64(len(data)))); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}

func addPlain(archive *tar.Writer, path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return addFile(archive, filepath.Base(path), data)
}

func addDatabase(archive *tar.Writer, path string) error {
	file, release, err := durable.Borrow(path)
	if err != nil {
		return err
	}
	defer release()
	err = file.View(func(tx *bolt.Tx) error {
		if err := archive.WriteHeader(header(filepath.Base(path), tx.Size())); err != nil {
			return err
		}
		_, err := tx.WriteTo(archive)
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot copy %s: %w", path, err)
	}
	return nil
}

// Restores counts how often the folder has been restored from a backup. What was recorded
// of the broker under a lower count may be out of date.
func (f *Folder) Restores() int { return f.restores }

// noteRestore empties the QoS 2 journal of a restored folder. The broker has since used those
// packet ids again, so a new message with the same content would pass for one that is done.
func (f *Folder) noteRestore(path string) (err error) {
	f.restores, err = Read[int](f, restoresName)
	marker := filepath.Join(path, restoredFile)
	if _, missing := os.Stat(marker); err != nil || errors.Is(missing, fs.ErrNotExist) {
		return err
	}
	f.restores++
	err = f.file.Update(func(tx *bolt.Tx) error {
		if err := tx.DeleteBucket([]byte(journalBucket)); err != nil {
			return err
		}
		_, err := tx.CreateBucket([]byte(journalBucket))
		return err
	})
	if err == nil {
		err = Write(f, restoresName, f.restores)
	}
	if err != nil {
		return err
	}
	return os.Remove(marker)
}
