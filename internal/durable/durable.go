// Package durable opens the versioned bbolt files of the state folder, and turns damage into errors.
package durable

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
)

// Format is the version of everything in the state folder. Raising it takes a migration from each earlier one.
const Format = 1

var formatBucket, formatKey = []byte("format"), []byte("version")

// Errors of Open.
var (
	ErrLocked  = errors.New("is in use by another process")
	ErrDamaged = errors.New("is damaged")
)

// File is one database.
type File struct {
	Path     string
	db       *bolt.DB
	pageSize int
	buckets  []string
	failure  atomic.Pointer[error]
}

// Open opens a file, or makes it with the given buckets.
func Open(path string, pageSize int, buckets ...string) (*File, error) {
	f := &File{Path: path, pageSize: pageSize, buckets: buckets}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = f.create(os.Link) // which, unlike a rename, cannot replace a file that a rival has just made
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, f.unwritable(err)
		}
	case err == nil && info.Size() == 0: // bbolt would take it for a new one
		return nil, f.Damaged("it is empty")
	}
	if f.db != nil {
		return f, nil
	}
	if err := f.guard(func() (err error) { f.db, err = f.open(path); return err }); err != nil {
		return nil, f.explain(err)
	}
	if err := f.View(f.checkFormat); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) open(path string) (*bolt.DB, error) {
	return bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, PageSize: f.pageSize, FreelistType: bolt.FreelistMapType})
}

func (f *File) explain(err error) error {
	switch {
	case errors.Is(err, ErrDamaged):
		return err
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%s %w: stop that one, or give this one its own state_dir and node_id", filepath.Dir(f.Path), ErrLocked)
	case errors.As(err, new(*fs.PathError)):
		return f.unwritable(err)
	}
	return f.Damaged(err.Error())
}

// create makes a whole file under another name first, so that a crash cannot leave half of one.
func (f *File) create(place func(from, to string) error) error {
	draft := f.Path + ".new"
	db, err := f.open(draft)
	if err != nil {
		_ = os.Remove(draft)
		return err
	}
	defer os.Remove(draft)
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range append([]string{string(formatBucket)}, f.buckets...) {
			if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
				return err
			}
		}
		return tx.Bucket(formatBucket).Put(formatKey, []byte(strconv.Itoa(Format)))
	})
	if err == nil {
		err = place(draft, f.Path)
	}
	if err != nil {
		return errors.Join(err, db.Close())
	}
	f.Close()
	f.db = db
	folder, err := os.Open(filepath.Dir(f.Path))
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

func (f *File) checkFormat(tx *bolt.Tx) error {
	if info, err := os.Stat(f.Path); err == nil && info.Size() < tx.Size() {
		return f.Damaged("it is cut short")
	}
	version, err := strconv.Atoi(string(tx.Bucket(formatBucket).Get(formatKey)))
	switch {
	case err != nil:
		return f.Damaged("it has no format version")
	case version > Format:
		return fmt.Errorf("%s has format %d, from a newer Sluice, and this one reads %d: run the newer one, or use another state_dir", f.Path, version, Format)
	}
	return nil
}

// Renew replaces the file with an empty one. That is the only way in which bbolt gives disk space back.
func (f *File) Renew() error { return f.create(os.Rename) }

// Damaged words a fault in the file.
func (f *File) Damaged(how string) error {
	return fmt.Errorf("%s %w (%s): restore it from a backup, or stop Sluice and move it aside to go on without what it holds", f.Path, ErrDamaged, how)
}

func (f *File) unwritable(err error) error {
	for _, full := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} {
		if strings.Contains(err.Error(), full.Error()) { // bbolt keeps only the text of some errors
			return fmt.Errorf("the disk of %s is full: free some space", f.Path)
		}
	}
	return fmt.Errorf("%s cannot be written (%w): check the disk, and that state_dir is this user's to write", f.Path, err)
}

// guard runs a use of bbolt, which panics or faults on pages that are damaged.
func (f *File) guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = f.Damaged(fmt.Sprint(cause))
		}
	}()
	return use()
}

// View reads.
func (f *File) View(read func(*bolt.Tx) error) error {
	return f.guard(func() error { return f.db.View(read) })
}

// Update returns once the change is on disk.
func (f *File) Update(change func(*bolt.Tx) error) error {
	err := f.guard(func() error { return f.db.Update(change) })
	if err != nil && !errors.Is(err, ErrDamaged) {
		err = f.unwritable(err)
	}
	f.failure.Store(&err)
	return err
}

// Err is the outcome of the last Update.
func (f *File) Err() error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Unload takes the pages that were read out of the process's resident memory, and returns the size in use.
func (f *File) Unload() (size int64) {
	_ = f.View(func(tx *bolt.Tx) error {
		size = tx.Size()
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, f.db.Info().Data, uintptr(size), unix.MADV_DONTNEED)
		return nil
	})
	return size
}

// Close releases the file and its lock.
func (f *File) Close() {
	if f.db != nil {
		_ = f.db.Close()
	}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Seal appends a checksum to a value, since bbolt checks only its own header.
func Seal(value []byte) []byte {
	return binary.LittleEndian.AppendUint32(value, crc32.Checksum(value, castagnoli))
}

// Unseal undoes Seal.
func (f *File) Unseal(sealed []byte) ([]byte, error) {
	end := len(sealed) - crc32.Size
	if end < 0 || binary.LittleEndian.Uint32(sealed[end:]) != crc32.Checksum(sealed[:end], castagnoli) {
		return nil, f.Damaged("a record fails its checksum")
	}
	return sealed[:end], nil
}
