// Package history keeps the changes of a policy file in the state folder. It holds the rows as it last
// saw them, and finds each change by comparing, so a save and an edit by hand are recorded alike.
package history

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/policy"
)

// lockWait is how long Open waits for another process, which holds the file for one write or one read.
const lockWait = 10 * time.Second

// Every value is sealed JSON.
var (
	changesBucket = []byte("changes") // a header by its number
	editsBucket   = []byte("edits")   // a policy.Edit by its change's number and its position
	rowsBucket    = []byte("rows")    // a row's last text by its id
	totalsBucket  = []byte("totals")  // the totals, under the same key
)

// A header is a change without its edits.
type header struct {
	policy.Change
	Bytes int64 `json:"bytes"`
}

type totals struct {
	Digest uint64 `json:"digest"` // of the version that rowsBucket holds
	Edits  int    `json:"edits"`
	Bytes  int64  `json:"bytes"`
}

// File is an open history. It is locked against other processes until it is closed.
type File struct{ file *durable.File }

// Open opens or makes a history, and its folder.
func Open(ctx context.Context, path string) (*File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the state folder (%w): set state_dir to a place that this user may write", err)
	}
	for deadline := time.Now().Add(lockWait); ; {
		file, err := durable.Open(path, 0, string(changesBucket), string(editsBucket), string(rowsBucket), string(totalsBucket))
		switch {
		case err == nil:
			giveToFolderOwner(path)
			return &File{file}, nil
		case !errors.Is(err, durable.ErrLocked):
			return nil, err
		case ctx.Err() != nil || time.Now().After(deadline):
			return nil, fmt.Errorf("%s is held by another process: try again, or look for a command that has been suspended", path)
		}
	}
}

// giveToFolderOwner keeps a history that "sudo sluice policy" made open to the service's user.
func giveToFolderOwner(path string) {
	if folder, err := os.Stat(filepath.Dir(path)); err == nil && os.Geteuid() == 0 {
		owner := folder.Sys().(*syscall.Stat_t)
		_ = os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}
}

// Close releases the file.
func (f *File) Close() { f.file.Close() }

// HasRows reports whether the last version had any. A nil history had none.
func (f *File) HasRows() (has bool) {
	return f != nil && f.file.View(func(tx *bolt.Tx) error {
		first, _ := tx.Bucket(rowsBucket).Cursor().First()
		has = first != nil
		return nil
	}) == nil && has
}

func key(number int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(number)) }

func editKey(number int64, position int) []byte {
	return binary.BigEndian.AppendUint32(key(number), uint32(position))
}

func decode[T any](f *File, sealed []byte) (value T, err error) {
	data, err := f.file.Unseal(sealed)
	if err == nil && json.Unmarshal(data, &value) != nil {
		err = f.file.Damaged("a record cannot be read")
	}
	return value, err
}

func put[T any](bucket *bolt.Bucket, key []byte, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return bucket.Put(key, durable.Seal(data))
}

// Read returns some changes, newest first.
func (f *File) Read(query policy.HistoryQuery) (page policy.HistoryPage, err error) {
	err = f.file.View(func(tx *bolt.Tx) error {
		changes := tx.Bucket(changesBucket)
		first, _ := changes.Cursor().First()
		if first == nil {
			return nil
		}
		oldest, newest := int64(binary.BigEndian.Uint64(first)), int64(changes.Sequence())
		page.Total = int(newest - oldest + 1)
		number := newest - int64(query.Offset)
		if query.Number != 0 {
			number = query.Number
		}
		for ; number >= oldest && number <= newest && len(page.Changes) < query.Limit; number-- {
			change, err := f.readChange(tx, number, query.Edits)
			if err != nil {
				return err
			}
			page.Changes = append(page.Changes, change)
		}
		return nil
	})
	return page, err
}

func (f *File) readChange(tx *bolt.Tx, number int64, edits int) (policy.Change, error) {
	head, err := decode[header](f, tx.Bucket(changesBucket).Get(key(number)))
	cursor, prefix := tx.Bucket(editsBucket).Cursor(), key(number)
	for k, sealed := cursor.Seek(prefix); err == nil && bytes.HasPrefix(k, prefix) && len(head.Edits) < edits; k, sealed = cursor.Next() {
		var edit policy.Edit
		edit, err = decode[policy.Edit](f, sealed)
		head.Edits = append(head.Edits, edit)
	}
	return head.Change, err
}
