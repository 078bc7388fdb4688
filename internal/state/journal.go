package state

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Journal is one session's QoS 2 messages, from their arrival until the broker releases them.
//
// Brokers count packet ids up, so they are stored in pages, and a read of many messages changes few. On disk a page's key
// is pageMark, the prefix and its number. The first release stored each entry alone, under the prefix and its packet id.
type Journal struct {
	file   *durable.File
	prefix string

	mutex   sync.Mutex
	pages   [1 << 16 / pageSize]*page
	unsaved map[uint16]struct{} // by page
	singles bool                // entries of the first release are still on disk
}

const (
	pageSize = 64
	pageMark = "\x00"
	// An entry is stored as the message id, the digest and the done byte.
	entryBytes = 17
)

// A page holds the entries of some packet ids. One whose id is zero is not in use.
type page [pageSize]entry

type entry struct {
	id uint64
	// digest tells a redelivery from a new message under the same packet id, which
	// a broker sends if it was restarted from an older copy of the session.
	digest uint64
	done   bool
}

// Journal returns the journal of a session.
func (f *Folder) Journal(bridge, clientID string) (*Journal, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	prefix := bridge + "\x00" + clientID + "\x00"
	if f.journals[prefix] != nil {
		return f.journals[prefix], nil
	}
	j := &Journal{file: f.file, prefix: prefix, unsaved: map[uint16]struct{}{}}
	if err := f.file.View(func(tx *bolt.Tx) error {
		read := func(prefix string, perKey uint16) error {
			return eachWithPrefix(tx.Bucket([]byte(journalBucket)), prefix, func(key, sealed []byte) error {
				value, err := f.file.Unseal(sealed)
				packet := binary.BigEndian.Uint16(key) * perKey
				for stored := range slices.Chunk(value, entryBytes) {
					j.set(packet, entry{binary.BigEndian.Uint64(stored), binary.BigEndian.Uint64(stored[8:]), stored[16] == 1})
					packet++
				}
				return err
			})
		}
		err := read(pageMark+prefix, pageSize)
		clear(j.unsaved)
		err = cmp.Or(err, read(prefix, 1))
		j.singles = len(j.unsaved) > 0
		return err
	}); err != nil {
		return nil, err
	}
	f.journals[prefix] = j
	return j, nil
}

func (j *Journal) get(packet uint16) entry {
	if p := j.pages[packet/pageSize]; p != nil {
		return p[packet%pageSize]
	}
	return entry{}
}

func (j *Journal) set(packet uint16, e entry) {
	number := packet / pageSize
	if j.pages[number] == nil {
		j.pages[number] = new(page)
	}
	j.pages[number][packet%pageSize], j.unsaved[number] = e, struct{}{}
}

// Begin gives each QoS 2 message its ID, and marks as message.Surplus those that are done already.
func (j *Journal) Begin(messages []message.Message) error {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for i := range messages {
		m := &messages[i]
		if m.QoS != 2 {
			continue
		}
		digest := xxh3.HashSeed(m.Payload, xxh3.Hash(m.Topic))
		e := j.get(m.PacketID)
		if e.id == 0 || e.digest != digest {
			e = entry{id: rand.Uint64() | 1<<63, digest: digest}
			j.set(m.PacketID, e)
		}
		m.ID = e.id
		if e.done {
			m.Fate = message.Surplus
		}
	}
	return j.save()
}

// Advance marks some packet ids as done, and forgets those that the broker has released.
func (j *Journal) Advance(done, released []uint16) error {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for _, packet := range done {
		if e := j.get(packet); e.id != 0 && !e.done {
			e.done = true
			j.set(packet, e)
		}
	}
	for _, packet := range released {
		j.set(packet, entry{})
	}
	return j.save()
}

// Clear forgets everything, because the broker has lost the session.
func (j *Journal) Clear() error {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for number, p := range j.pages {
		if p != nil {
			*p, j.unsaved[uint16(number)] = page{}, struct{}{}
		}
	}
	return j.save()
}

// save writes what has changed, including what an earlier failure left unwritten.
func (j *Journal) save() error {
	if len(j.unsaved) == 0 {
		return nil
	}
	err := j.file.Update(func(tx *bolt.Tx) (err error) {
		bucket := tx.Bucket([]byte(journalBucket))
		if j.singles {
			err = deleteWithPrefix(bucket, j.prefix)
		}
		// In key order: bbolt splits a page only at the commit, so any other makes inserting quadratic.
		for _, number := range slices.Sorted(maps.Keys(j.unsaved)) {
			key := binary.BigEndian.AppendUint16([]byte(pageMark+j.prefix), number)
			if p := j.pages[number]; p != nil && *p != (page{}) {
				err = errors.Join(err, bucket.Put(key, p.encode()))
			} else {
				j.pages[number], err = nil, errors.Join(err, bucket.Delete(key))
			}
		}
		return err
	})
	if err == nil {
		j.singles = false
		clear(j.unsaved)
	}
	return err
}

func deleteWithPrefix(bucket *bolt.Bucket, prefix string) (err error) {
	var keys [][]byte
	_ = eachWithPrefix(bucket, prefix, func(rest, _ []byte) error {
		keys = append(keys, append([]byte(prefix), rest...))
		return nil
	})
	for _, key := range keys {
		err = errors.Join(err, bucket.Delete(key))
	}
	return err
}

func (p *page) encode() []byte {
	value := make([]byte, 0, pageSize*entryBytes+4)
	for _, e := range p {
		value = append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(value, e.id), e.digest), 0)
		if e.done {
			value[len(value)-1] = 1
		}
	}
	return durable.Seal(value)
}
