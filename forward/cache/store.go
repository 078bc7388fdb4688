package cache

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	valuesBucket = "values"
	stateBucket  = "state"

	saveEvery = 2 * time.Second
	saveBytes = 4 << 20 // in one transaction
)

var stateKey = []byte("state")

// fileState is a stored format.
type fileState struct {
	Known []Filter `json:"known"`
	// Running is true unless the process stopped in order, with every value saved.
	Running bool `json:"running"`
}

// A value is stored under a hash of its name. This layout is a stored format, in little-endian:
// stamp (8), stored digest (8), pool (2), length of the bridge's name (2), that name, and the record.
const valueHeader = 20

var little = binary.LittleEndian

func (n topicName) key() string {
	sum := sha256.Sum256(append(little.AppendUint16([]byte(n.origin.Bridge+"\x00"), uint16(n.origin.Pool)), n.topic...))
	return string(sum[:])
}

func (v *value) encode() []byte {
	origin := v.name.origin
	data := make([]byte, 0, valueHeader+len(origin.Bridge)+len(v.record)+4)
	data = little.AppendUint64(little.AppendUint64(data, uint64(v.stamp)), v.stored)
	data = little.AppendUint16(little.AppendUint16(data, uint16(origin.Pool)), uint16(len(origin.Bridge)))
	return durable.Seal(append(append(data, origin.Bridge...), v.record...))
}

func (c *Cache) restore() (err error) {
	c.file, err = durable.Open(filepath.Join(c.options.Folder, "cache.db"), 0, valuesBucket, stateBucket)
	if err != nil {
		return err
	}
	err = c.file.View(func(tx *bolt.Tx) error {
		var state fileState
		if sealed := tx.Bucket([]byte(stateBucket)).Get(stateKey); sealed != nil {
			data, err := c.file.Unseal(sealed)
			if err != nil || json.Unmarshal(data, &state) != nil {
				return c.file.Damaged("its state cannot be read")
			}
		}
		for _, filter := range state.Known {
			c.known[filter] = true
		}
		return tx.Bucket([]byte(valuesBucket)).ForEach(func(_, sealed []byte) error {
			data, err := c.file.Unseal(sealed)
			if err == nil {
				c.restoreValue(data, state.Running)
			}
			return err
		})
	})
	if err != nil {
		c.file.Close()
		return err
	}
	c.file.Unload()
	if len(c.known) > 0 {
		c.knownUnsaved = true
		c.save(true) // before anything is sent; a failure shows in Err
	}
	return nil
}

func (c *Cache) restoreValue(data []byte, unsure bool) {
	start := valueHeader + int(little.Uint16(data[18:]))
	record := message.Record(slices.Clone(data[start:]))
	var m message.Message
	record.Read(&m)
	v := c.add(topicName{message.Origin{Bridge: string(data[valueHeader:start]), Pool: int(little.Uint16(data[16:]))}, string(m.Topic)})
	v.record, v.digest, v.unsure = record, digestOf(m.Payload), unsure
	v.stamp, v.latest, v.stored = int64(little.Uint64(data)), int64(little.Uint64(data)), little.Uint64(data[8:])
	c.bytes += int64(len(record))
	if c.bytes > c.options.MaxBytes {
		c.remove(v)
	}
}

// Save writes what has changed, every few seconds and once more when ctx ends.
func (c *Cache) Save(ctx context.Context) {
	for nudge.Sleep(ctx, saveEvery) {
		c.save(true)
	}
	c.mutex.Lock()
	c.knownUnsaved = c.knownUnsaved || len(c.known) > 0
	c.mutex.Unlock()
	c.save(false)
}

func (c *Cache) save(running bool) {
	c.mutex.Lock()
	names, stateChanged := slices.Collect(maps.Keys(c.unsaved)), c.knownUnsaved
	c.unsaved, c.knownUnsaved = map[topicName]struct{}{}, false
	state := fileState{Known: slices.Collect(maps.Keys(c.known)), Running: running}
	for _, v := range c.values {
		state.Running = state.Running || v.unsure
		if state.Running {
			break
		}
	}
	c.mutex.Unlock()

	var err error
	for len(names) > 0 && err == nil {
		names, err = c.saveSome(names)
	}
	if stateChanged && err == nil {
		data, _ := json.Marshal(state)
		err = c.file.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(stateBucket)).Put(stateKey, durable.Seal(data)) })
	}
	if err != nil {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.knownUnsaved = c.knownUnsaved || stateChanged
		for _, name := range names {
			c.unsaved[name] = struct{}{}
		}
	}
}

// saveSome writes the first of some values, and returns the names that are left.
func (c *Cache) saveSome(names []topicName) ([]topicName, error) {
	changes, taken := map[string][]byte{}, 0
	c.mutex.Lock()
	for size := 0; taken < len(names) && size < saveBytes; taken++ {
		var data []byte
		if v := c.values[names[taken].id()]; v != nil {
			data, v.unsaved = v.encode(), false
		}
		changes[names[taken].key()], size = data, size+len(data)+valueOverhead
	}
	c.mutex.Unlock()
	defer c.file.Unload()
	if err := c.file.Update(func(tx *bolt.Tx) (err error) {
		bucket := tx.Bucket([]byte(valuesBucket))
		for _, key := range slices.Sorted(maps.Keys(changes)) {
			if changes[key] == nil {
				err = errors.Join(err, bucket.Delete([]byte(key)))
			} else {
				err = errors.Join(err, bucket.Put([]byte(key), changes[key]))
			}
		}
		return err
	}); err != nil {
		return names, err
	}
	return names[taken:], nil
}

// Err says why the last write failed, if it did.
func (c *Cache) Err() error { return c.file.Err() }

// Close releases the file.
func (c *Cache) Close() { c.file.Close() }
