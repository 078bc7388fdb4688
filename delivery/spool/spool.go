// Package spool is the disk queue for messages that the mesh has not confirmed.
package spool

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/report"
)

// Each record is a bucket of its own inside recordsBucket, since bbolt rewrites
// the neighbours of a value that it adds, and records are large.
const (
	recordsBucket = "records"
	heldBucket    = "held"   // the newest value of each rate-capped topic
	countsBucket  = "counts" // messages in records, by account, so that a start need not read them all
)

const (
	pageSize    = 16 << 10
	unloadEvery = 8 << 20
	renewAbove  = 4 << 20
)

var valueKey = []byte{0}

// Spool is two queues under one limit.
type Spool struct {
	Normal, High *Queue
	limit        int64
	bytes        atomic.Int64
	messages     atomic.Int64
}

// Open opens the spool in a folder.
func Open(folder string, limit int64) (*Spool, error) {
	s := &Spool{limit: limit}
	var err error
	// Telemetry must not take the last of the room from commands.
	if s.Normal, err = s.openQueue(filepath.Join(folder, "spool.db"), limit-limit/16); err != nil {
		return nil, err
	}
	if s.High, err = s.openQueue(filepath.Join(folder, "spool-high.db"), limit); err != nil {
		s.Normal.file.Close()
		return nil, err
	}
	return s, nil
}

// Depth is how much is spooled.
func (s *Spool) Depth() report.Spool {
	return report.Spool{Messages: s.messages.Load(), Bytes: s.bytes.Load(), Limit: s.limit}
}

// Close closes both queues.
func (s *Spool) Close() {
	s.Normal.file.Close()
	s.High.file.Close()
}

// Queue holds records under rising keys. One goroutine uses it.
type Queue struct {
	spool  *Spool
	file   *durable.File
	limit  int64
	tail   uint64
	loaded int // bytes that have gone through the file since it was last unloaded

	// Counts is the number of messages in the records, by account.
	Counts map[string]int64
}

func (s *Spool) openQueue(path string, limit int64) (*Queue, error) {
	file, err := durable.Open(path, pageSize, recordsBucket, heldBucket, countsBucket)
	if err != nil {
		return nil, err
	}
	q := &Queue{spool: s, file: file, limit: limit, Counts: map[string]int64{}}
	if err := file.View(func(tx *bolt.Tx) error {
		records := tx.Bucket([]byte(recordsBucket))
		s.bytes.Add(int64(records.Sequence())) // the sequence holds the records' size
		if last, _ := records.Cursor().Last(); last != nil {
			q.tail = binary.BigEndian.Uint64(last)
		}
		return tx.Bucket([]byte(countsBucket)).ForEach(func(account, sealed []byte) error {
			value, err := file.Unseal(sealed)
			if err == nil {
				count := int64(binary.BigEndian.Uint64(value))
				q.Counts[string(account[1:])] = count
				s.messages.Add(count)
			}
			return err
		})
	}); err != nil {
		file.Close()
		return nil, err
	}
	return q, nil
}

// Tail is the key of the newest record. The next one takes a higher key.
func (q *Queue) Tail() uint64 { return q.tail }

// Admit says why a record cannot be added after some bytes that are about to be, if it cannot.
// An empty spool takes a record of any size.
func (q *Queue) Admit(before, size int) error {
	if used := q.spool.bytes.Load() + int64(before); used > 0 && used+int64(size) > q.limit {
		return fmt.Errorf("the spool is full at %s: bring the mesh back, or raise max_size under [spool]", humanize.IBytes(uint64(q.spool.limit)))
	}
	return nil
}

// Change is a set of writes that reach the disk together. A nil value removes.
type Change struct {
	Records map[uint64][]byte
	Held    map[string][]byte
	Counts  map[string]int64 // what to add
}

// NewChange returns an empty Change.
func NewChange() *Change {
	return &Change{Records: map[uint64][]byte{}, Held: map[string][]byte{}, Counts: map[string]int64{}}
}

// Commit returns once a change is on disk. The values' spare capacity is its to use.
func (q *Queue) Commit(change *Change) error {
	var grown int64
	empty := false
	if err := q.file.Update(func(tx *bolt.Tx) (err error) {
		records, held, counts := tx.Bucket([]byte(recordsBucket)), tx.Bucket([]byte(heldBucket)), tx.Bucket([]byte(countsBucket))
		records.FillPercent = 1
		if grown, err = writeRecords(records, change.Records); err != nil {
			return err
		}
		// In key order: bbolt splits a page only at the commit, so any other makes inserting quadratic.
		for _, name := range slices.Sorted(maps.Keys(change.Held)) {
			err = errors.Join(err, put(held, name, change.Held[name]))
		}
		for account, added := range change.Counts {
			var value []byte
			if count := q.Counts[account] + added; count > 0 {
				value = binary.BigEndian.AppendUint64(nil, uint64(count))
			}
			err = errors.Join(err, put(counts, "#"+account, value)) // a key cannot be empty, and an account can
		}
		if empty = records.Sequence() == 0; empty {
			first, _ := held.Cursor().First()
			empty = first == nil
		}
		return err
	}); err != nil {
		return err
	}
	q.spool.bytes.Add(grown)
	for key := range change.Records {
		q.tail = max(q.tail, key)
	}
	for account, added := range change.Counts {
		q.spool.messages.Add(added)
		if q.Counts[account] += added; q.Counts[account] <= 0 {
			delete(q.Counts, account)
		}
	}
	q.touch(int(max(grown, -grown)))
	if empty && grown < 0 && q.file.Usage().Free > renewAbove {
		return q.file.Clear()
	}
	return nil
}

func writeRecords(records *bolt.Bucket, changes map[uint64][]byte) (grown int64, err error) {
	for number, data := range changes {
		key := binary.BigEndian.AppendUint64(nil, number)
		if old := records.Bucket(key); old != nil {
			grown -= int64(len(old.Get(valueKey)))
			if err := records.DeleteBucket(key); err != nil {
				return 0, err
			}
		}
		if data == nil {
			continue
		}
		record, err := records.CreateBucket(key)
		if err != nil {
			return 0, err
		}
		sealed := durable.Seal(data)
		if err := record.Put(valueKey, sealed); err != nil {
			return 0, err
		}
		grown += int64(len(sealed))
	}
	return grown, records.SetSequence(uint64(int64(records.Sequence()) + grown))
}

func put(bucket *bolt.Bucket, key string, value []byte) error {
	if value == nil {
		return bucket.Delete([]byte(key))
	}
	return bucket.Put([]byte(key), durable.Seal(value))
}

// touch keeps resident memory flat, however much goes through the file's mapping.
func (q *Queue) touch(size int) {
	if q.loaded += size; q.loaded >= unloadEvery {
		q.loaded = 0
		q.file.Unload()
	}
}

// Next passes the first record after a key to read, and returns its key, or Tail
// if there is none. Damage is an error, and the key returned leads past it.
func (q *Queue) Next(after uint64, read func(key uint64, data []byte) error) (uint64, error) {
	key, size := q.tail, 0
	err := q.file.View(func(tx *bolt.Tx) error {
		records := tx.Bucket([]byte(recordsBucket))
		found, _ := records.Cursor().Seek(binary.BigEndian.AppendUint64(nil, after+1))
		if found == nil {
			return nil
		}
		key = min(max(binary.BigEndian.Uint64(found), after+1), q.tail)
		data, err := q.file.Unseal(records.Bucket(found).Get(valueKey))
		if size = len(data); err != nil {
			return err
		}
		return read(key, data)
	})
	q.touch(size)
	return key, err
}

// EachHeld passes on the held values. It returns the first error, after passing on all that it can.
func (q *Queue) EachHeld(read func(data []byte) error) (first error) {
	return cmp.Or(q.file.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(heldBucket)).ForEach(func(_, sealed []byte) error {
			data, err := q.file.Unseal(sealed)
			if err == nil {
				err = read(data)
			}
			first = cmp.Or(first, err)
			return nil
		})
	}), first)
}
