// Package spool is the disk queue for messages that a sink has not confirmed.
package spool

import (
	"cmp"
	"encoding/binary"
	"path/filepath"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/report"
)

// Each record is a bucket of its own inside recordsBucket, since bbolt rewrites
// the neighbours of a value that it adds, and records are large.
const (
	recordsBucket = "records" // its sequence holds the size of the records
	heldBucket    = "held"    // the newest value of each rate-capped topic
	countsBucket  = "counts"  // messages in records, by row, so that a start need not read them all
)

const (
	pageSize    = 4 << 10
	unloadEvery = 8 << 20
)

var valueKey = []byte{0}

// Spool is some files under one limit: two for each queue's direction and, outbound, each bridge.
type Spool struct {
	Normal, High *File
	folder       string
	files        []*File
	limit        int64
	bytes        atomic.Int64
	messages     atomic.Int64
}

// Open opens the spool in a folder.
func Open(folder string, limit int64) (*Spool, error) {
	s := &Spool{folder: folder, limit: limit}
	var err error
	// Telemetry must not take the last of the room from commands.
	s.Normal, err = s.open(filepath.Join(folder, "spool.db"), "the mesh", limit-limit/16, 2*diskReserve)
	if err != nil {
		return nil, err
	}
	s.High, err = s.open(filepath.Join(folder, "spool-high.db"), "the mesh", limit, diskReserve)
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Outbound opens the files for what goes to a bridge.
func (s *Spool) Outbound(bridge string) (normal, high *File, err error) {
	broker := "the broker of " + bridge
	normal, err = s.open(filepath.Join(s.folder, "spool-out."+bridge+".db"), broker, s.limit-s.limit/32, diskReserve)
	if err == nil {
		high, err = s.open(filepath.Join(s.folder, "spool-out-high."+bridge+".db"), broker, s.limit, diskReserve)
	}
	return normal, high, err
}

// Depth is how much is spooled. Its bytes are those on the disk.
func (s *Spool) Depth() report.Spool {
	return report.Spool{Messages: s.messages.Load(), Bytes: s.bytes.Load(), Limit: s.limit}
}

// Close closes the files.
func (s *Spool) Close() {
	for _, f := range s.files {
		f.file.Close()
	}
}

// File holds records under rising keys. One goroutine may read it while another commits.
type File struct {
	spool          *Spool
	file           *durable.File
	destination    string // of its messages, for people
	limit, reserve int64
	opened         Contents
	loaded         atomic.Int64 // bytes that have gone through the file since it was last unloaded

	// These belong to the goroutine that commits.
	counts  map[string]int64
	bytes   int64 // its part of the spool's
	records bool  // it has some
	held    bool
}

// Contents is what a file holds.
type Contents struct {
	Tail   uint64           // the key of the newest record
	Counts map[string]int64 // the messages in the records, by row
	Limit  int64            // of the whole spool
}

func (s *Spool) open(path, destination string, limit, reserve int64) (*File, error) {
	file, err := durable.Open(path, pageSize, recordsBucket, heldBucket, countsBucket)
	if err != nil {
		return nil, err
	}
	f := &File{spool: s, file: file, destination: destination, limit: limit, reserve: reserve, counts: map[string]int64{}}
	f.opened = Contents{Counts: map[string]int64{}, Limit: s.limit}
	if err := file.View(f.survey); err != nil {
		file.Close()
		return nil, err
	}
	s.files = append(s.files, f)
	_ = f.shrink() // a failure shows at the first write
	return f, nil
}

func (f *File) survey(tx *bolt.Tx) error {
	if last, _ := tx.Bucket([]byte(recordsBucket)).Cursor().Last(); last != nil {
		f.opened.Tail = binary.BigEndian.Uint64(last)
	}
	f.noteEmptiness(tx)
	return tx.Bucket([]byte(countsBucket)).ForEach(func(key, sealed []byte) error {
		value, err := f.file.Unseal(sealed)
		if err == nil {
			row, count := string(key[1:]), int64(binary.BigEndian.Uint64(value))
			f.counts[row], f.opened.Counts[row] = count, count
			f.spool.messages.Add(count)
		}
		return err
	})
}

// Contents is what the file held when it was opened.
func (f *File) Contents() Contents { return f.opened }

// touch keeps resident memory flat, however much goes through the file's mapping.
func (f *File) touch(size int) {
	if f.loaded.Add(int64(size)) >= unloadEvery {
		f.loaded.Store(0)
		f.file.Unload()
	}
}

// Next passes on the first record after a key, and returns its key, or zero if there is none.
// Damage is an error, and the key returned leads past it.
func (f *File) Next(after uint64, read func(data []byte) error) (key uint64, err error) {
	size := 0
	key = after + 1
	err = f.file.View(func(tx *bolt.Tx) error {
		records := tx.Bucket([]byte(recordsBucket))
		found, _ := records.Cursor().Seek(binary.BigEndian.AppendUint64(nil, key))
		if found == nil {
			key = 0
			return nil
		}
		key = max(binary.BigEndian.Uint64(found), key)
		data, err := f.file.Unseal(records.Bucket(found).Get(valueKey))
		if err != nil {
			return err
		}
		size = len(data)
		return read(data)
	})
	f.touch(size)
	return key, err
}

// EachHeld passes on the held values. It returns the first error, after passing on all that it can.
func (f *File) EachHeld(read func(data []byte) error) (first error) {
	return cmp.Or(f.file.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(heldBucket)).ForEach(func(_, sealed []byte) error {
			data, err := f.file.Unseal(sealed)
			if err == nil {
				err = read(data)
			}
			first = cmp.Or(first, err)
			return nil
		})
	}), first)
}
