package spool

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"
	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
)

const (
	// diskReserve is left free, so that the other state files can still be written, and this one compacted.
	diskReserve = 1 << 20
	// A file is compacted once it has shrinkAbove of free pages, and at most a quarter of that, or mostCopied, in use.
	shrinkAbove = 4 << 20
	mostCopied  = 16 << 20
)

// Change is a set of writes that reach the disk together. The spare capacity of its data is the spool's to use.
type Change struct {
	// Append holds new records, oldest first. As many are taken as there is room for.
	Append []Record
	// Replace holds records that are written whatever the limit. One with no data is removed.
	Replace []Record
	Held    map[string][]byte // a nil value removes
}

// Record is a batch of messages.
type Record struct {
	Key    uint64
	Data   []byte
	Counts map[string]int64 // what it adds to each row's messages in the spool
}

// Result is what became of a Change.
type Result struct {
	Appended  int
	Committed bool  // Replace and Held are on the disk
	Err       error // why something is not, with the next step
}

// Commit returns once what it can take of a change is on the disk.
func (f *File) Commit(change *Change) Result {
	admitted, refusal := f.admit(change.Append)
	err := f.write(change, admitted)
	if err != nil && admitted > 0 { // the removals may be what frees the disk
		refusal, admitted = err, 0
		err = f.write(change, 0)
	}
	// It also mends a file whose last shrinking failed half-way.
	shrinkErr := f.shrink()
	return Result{Appended: admitted, Committed: err == nil, Err: cmp.Or(err, refusal, shrinkErr)}
}

// admit returns how many records there is room for, and why not for more. An empty spool takes one of any size.
func (f *File) admit(records []Record) (int, error) {
	if len(records) == 0 {
		return 0, nil
	}
	usage := f.file.Usage()
	used, onDisk := f.spool.bytes.Load(), usage.Free+usage.Available-f.reserve
	for i, record := range records {
		size := int64(len(record.Data)) + pageSize
		onDisk -= size
		if used > 0 && used+size > f.limit {
			return i, fmt.Errorf("the spool is full at %s: bring %s back, or raise max_size under [spool]", humanize.IBytes(uint64(f.spool.limit)), f.destination)
		}
		if onDisk < 0 {
			return i, f.file.Full()
		}
		used += size
	}
	return len(records), nil
}

func (f *File) write(change *Change, appended int) error {
	records := slices.Concat(change.Replace, change.Append[:appended])
	if len(records)+len(change.Held) == 0 {
		return nil
	}
	added, size := map[string]int64{}, 0
	for _, record := range records {
		size += len(record.Data)
		for row, count := range record.Counts {
			added[row] += count
		}
	}
	hadRecords, hadHeld := f.records, f.held
	if err := f.file.Update(func(tx *bolt.Tx) error {
		err := writeRecords(tx.Bucket([]byte(recordsBucket)), records)
		// In key order: bbolt splits a page only at the commit, so any other makes inserting quadratic.
		for _, name := range slices.Sorted(maps.Keys(change.Held)) {
			err = errors.Join(err, put(tx.Bucket([]byte(heldBucket)), name, change.Held[name]))
		}
		for row, more := range added {
			var value []byte
			if count := f.counts[row] + more; count > 0 {
				value = binary.BigEndian.AppendUint64(nil, uint64(count))
			}
			err = errors.Join(err, put(tx.Bucket([]byte(countsBucket)), "#"+row, value)) // a key cannot be empty, and a row's id can
		}
		f.noteEmptiness(tx)
		return err
	}); err != nil {
		f.records, f.held = hadRecords, hadHeld
		return err
	}
	for row, more := range added {
		f.spool.messages.Add(more)
		f.counts[row] += more
	}
	maps.DeleteFunc(f.counts, func(_ string, count int64) bool { return count <= 0 })
	f.touch(size)
	return nil
}

func (f *File) noteEmptiness(tx *bolt.Tx) {
	first, _ := tx.Bucket([]byte(heldBucket)).Cursor().First()
	f.records, f.held = tx.Bucket([]byte(recordsBucket)).Sequence() > 0, first != nil
}

func writeRecords(bucket *bolt.Bucket, records []Record) error {
	bucket.FillPercent = 1
	size := int64(bucket.Sequence())
	for _, record := range records {
		key := binary.BigEndian.AppendUint64(nil, record.Key)
		if old := bucket.Bucket(key); old != nil {
			size -= int64(len(old.Get(valueKey)))
			if err := bucket.DeleteBucket(key); err != nil {
				return err
			}
		}
		if record.Data == nil {
			continue
		}
		sealed := durable.Seal(record.Data)
		own, err := bucket.CreateBucket(key)
		if err == nil {
			err = own.Put(valueKey, sealed)
		}
		if err != nil {
			return err
		}
		size += int64(len(sealed))
	}
	return bucket.SetSequence(uint64(size))
}

func put(bucket *bolt.Bucket, key string, value []byte) error {
	if value == nil {
		return bucket.Delete([]byte(key))
	}
	return bucket.Put([]byte(key), durable.Seal(value))
}

// shrink gives free pages back to the disk when that is cheap, and measures what is left.
func (f *File) shrink() (err error) {
	usage := f.file.Usage()
	switch empty := !f.records && !f.held; {
	case empty && (usage.Used == 0 || usage.Free > min(shrinkAbove, max(usage.Available, diskReserve/4))):
		err = f.file.Clear()
	case usage.Free > shrinkAbove && usage.Used <= min(usage.Free/4, mostCopied, usage.Available/2):
		err = f.file.Compact()
	}
	if !f.records {
		usage.Used = 0
	}
	f.spool.bytes.Add(usage.Used - f.bytes)
	f.bytes = usage.Used
	return err
}
