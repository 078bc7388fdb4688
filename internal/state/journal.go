package state

import (
	"encoding/binary"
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
// On disk the key is the prefix and a packet id, and the value the message id, the digest and the done byte.
type Journal struct {
	file   *durable.File
	prefix string

	mutex   sync.Mutex
	entries map[uint16]entry
	unsaved map[uint16]struct{}
}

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
	j := &Journal{file: f.file, prefix: prefix, entries: map[uint16]entry{}, unsaved: map[uint16]struct{}{}}
	if err := f.file.View(func(tx *bolt.Tx) error {
		return eachWithPrefix(tx.Bucket([]byte(journalBucket)), prefix, func(packet, sealed []byte) error {
			value, err := f.file.Unseal(sealed)
			if err == nil {
				j.entries[binary.BigEndian.Uint16(packet)] = entry{binary.BigEndian.Uint64(value), binary.BigEndian.Uint64(value[8:]), value[16] == 1}
			}
			return err
		})
	}); err != nil {
		return nil, err
	}
	f.journals[prefix] = j
	return j, nil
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
		e, known := j.entries[m.PacketID]
		if !known || e.digest != digest {
			e = entry{id: rand.Uint64() | 1<<63, digest: digest}
			j.entries[m.PacketID], j.unsaved[m.PacketID] = e, struct{}{}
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
		if e, known := j.entries[packet]; known && !e.done {
			e.done = true
			j.entries[packet], j.unsaved[packet] = e, struct{}{}
		}
	}
	for _, packet := range released {
		j.forget(packet)
	}
	return j.save()
}

// Clear forgets everything, because the broker has lost the session.
func (j *Journal) Clear() error {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for packet := range j.entries {
		j.forget(packet)
	}
	return j.save()
}

func (j *Journal) forget(packet uint16) {
	delete(j.entries, packet)
	j.unsaved[packet] = struct{}{}
}

// save writes what has changed, including what an earlier failure left unwritten.
func (j *Journal) save() error {
	if len(j.unsaved) == 0 {
		return nil
	}
	err := j.file.Update(func(tx *bolt.Tx) (err error) {
		bucket := tx.Bucket([]byte(journalBucket))
		// In key order: bbolt splits a page only at the commit, so any other makes inserting quadratic.
		for _, packet := range slices.Sorted(maps.Keys(j.unsaved)) {
			key := binary.BigEndian.AppendUint16([]byte(j.prefix), packet)
			if e, known := j.entries[packet]; known {
				err = bucket.Put(key, e.encode())
			} else {
				err = bucket.Delete(key)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		clear(j.unsaved)
	}
	return err
}

func (e entry) encode() []byte {
	value := append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 24), e.id), e.digest), 0)
	if e.done {
		value[16] = 1
	}
	return durable.Seal(value)
}
