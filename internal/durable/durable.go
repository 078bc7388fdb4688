// Package durable opens the versioned bbolt files of the state folder, and turns damage into errors.
package durable

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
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
	pageSize int
	buckets  []string
	failure  atomic.Pointer[error]

	borrowers int
	closed    bool // by its owner

	swapping sync.RWMutex // held for writing while db is replaced
	db       *bolt.DB
}

// Open opens a file, or makes it with the given buckets.
func Open(path string, pageSize int, buckets ...string) (*File, error) {
	f := &File{Path: path, pageSize: pageSize, buckets: buckets}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = f.create(f.initialize, os.Link) // which, unlike a rename, cannot replace a file that a rival has just made
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, f.unwritable(err)
		}
	case err == nil && info.Size() == 0: // bbolt would take it for a new one
		return nil, f.Damaged("it is empty")
	}
	if f.db != nil {
		return f.register(), nil
	}
	if err := f.guard(func() (err error) { f.db, err = f.open(path); return err }); err != nil {
		return nil, f.explain(err)
	}
	if err := f.View(f.checkFormat); err != nil {
		f.Close()
		return nil, err
	}
	return f.register(), nil
}

func (f *File) open(path string) (*bolt.DB, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, PageSize: f.pageSize, FreelistType: bolt.FreelistMapType})
	if err == nil {
		db.AllocSize = 1 << 20 // so that the file is not much larger than what it holds
	}
	return db, err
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

// initialize gives a new database its format and its buckets.
func (f *File) initialize(db *bolt.DB) error {
	return db.Update(func(tx *bolt.Tx) error {
		for _, name := range append([]string{string(formatBucket)}, f.buckets...) {
			if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
				return err
			}
		}
		return tx.Bucket(formatBucket).Put(formatKey, []byte(strconv.Itoa(Format)))
	})
}

// create fills a whole file under another name first, so that a crash cannot leave half of one.
func (f *File) create(fill func(*bolt.DB) error, place func(from, to string) error) error {
	draft := f.Path + ".new"
	_ = os.Remove(draft) // a crash may have left one
	defer os.Remove(draft)
	db, err := f.open(draft)
	if err != nil {
		return err
	}
	err = fill(db)
	if err == nil {
		err = place(draft, f.Path)
	}
	if err != nil {
		return errors.Join(err, db.Close())
	}
	f.replace(db)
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

// replace closes the database, and puts another or none in its place.
func (f *File) replace(db *bolt.DB) {
	f.swapping.Lock()
	old := f.db
	f.db = db
	f.swapping.Unlock()
	if old != nil {
		_ = old.Close()
	}
}

// Compact replaces the file with a copy that has no free pages. That is the only way in which
// bbolt gives disk space back. Like Clear, it must not run beside an Update.
func (f *File) Compact() error {
	return f.record(f.create(func(draft *bolt.DB) error {
		return f.guard(func() error { return bolt.Compact(draft, f.db, 0) })
	}, os.Rename))
}

// Clear replaces the file with an empty one. It frees the old one first, so it works on a full disk.
func (f *File) Clear() error {
	f.replace(nil)
	if err := os.Remove(f.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return f.record(err)
	}
	return f.record(f.create(f.initialize, os.Rename))
}

// Damaged returns the error for a fault in the file.
func (f *File) Damaged(how string) error {
	return fmt.Errorf("%s %w (%s): restore it from a backup, or stop Sluice and move it aside to go on without what it holds", f.Path, ErrDamaged, how)
}

// Full returns the error for a disk that has no room for the file.
func (f *File) Full() error { return fmt.Errorf("the disk of %s is full: free some space", f.Path) }

func (f *File) unwritable(err error) error {
	for _, full := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} {
		if strings.Contains(err.Error(), full.Error()) { // bbolt keeps only the text of some errors
			return f.Full()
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

// use runs a transaction on the database, which is missing once closed, or after a Clear that failed.
func (f *File) use(transact func(*bolt.DB, func(*bolt.Tx) error) error, body func(*bolt.Tx) error) error {
	f.swapping.RLock()
	defer f.swapping.RUnlock()
	if f.db == nil {
		return bolterrors.ErrDatabaseNotOpen
	}
	return f.guard(func() error { return transact(f.db, body) })
}

// View reads.
func (f *File) View(read func(*bolt.Tx) error) error { return f.use((*bolt.DB).View, read) }

// Update returns once the change is on disk.
func (f *File) Update(change func(*bolt.Tx) error) error {
	return f.record(f.use((*bolt.DB).Update, change))
}

// record adds the next step to the error of a write, and keeps the outcome for Err.
func (f *File) record(err error) error {
	if err != nil && !errors.Is(err, ErrDamaged) {
		err = f.unwritable(err)
	}
	f.failure.Store(&err)
	return err
}

// Err is the outcome of the last write.
func (f *File) Err() error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Usage is the disk space of a file, in bytes.
type Usage struct {
	Used, Free int64 // the file's pages
	Available  int64 // on its disk
}

// Usage measures the file.
func (f *File) Usage() (usage Usage) {
	_ = f.View(func(tx *bolt.Tx) error {
		stats := tx.DB().Stats()
		usage.Free = int64((stats.FreePageN + stats.PendingPageN) * tx.DB().Info().PageSize)
		usage.Used = tx.Size() - usage.Free
		return nil
	})
	var disk unix.Statfs_t
	if unix.Statfs(filepath.Dir(f.Path), &disk) != nil || disk.Blocks == 0 { // some file systems do not say
		disk.Bavail, disk.Bsize = math.MaxInt32, 1<<20
	}
	usage.Available = int64(disk.Bavail) * disk.Bsize
	return usage
}

// Unload takes the pages that were read out of the process's resident memory.
func (f *File) Unload() {
	_ = f.View(func(tx *bolt.Tx) error {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED)
		return nil
	})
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
