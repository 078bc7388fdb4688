// Package state is the node's own folder: what it must know again after a restart, but for the spool.
package state

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/policy"
)

const (
	valuesBucket  = "values" // sealed JSON, by name
	journalBucket = "qos2"
)

// Folder is an open state folder. It is locked against other processes until it is closed.
type Folder struct {
	file *durable.File

	mutex    sync.Mutex
	journals map[string]*journal
}

// Open opens or makes the folder of a node.
func Open(path string, node int) (*Folder, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the state folder (%w): set state_dir to a place that this user may write", err)
	}
	file, err := durable.Open(filepath.Join(path, "state.db"), 0, valuesBucket, journalBucket)
	if err != nil {
		return nil, err
	}
	f := &Folder{file: file, journals: map[string]*journal{}}
	if err := f.claim(path, node); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Folder) claim(path string, node int) error {
	// Everything is read once, so that damage shows now and not in the middle of a shift.
	if err := f.file.View(func(tx *bolt.Tx) error {
		check := func(_, sealed []byte) error { _, err := f.file.Unseal(sealed); return err }
		if err := tx.Bucket([]byte(valuesBucket)).ForEach(check); err != nil {
			return err
		}
		return tx.Bucket([]byte(journalBucket)).ForEach(check)
	}); err != nil {
		return err
	}
	owner, err := read[*int](f, "node")
	switch {
	case err != nil:
		return err
	case owner == nil:
		return write(f, "node", node)
	case *owner != node:
		return fmt.Errorf("%s belongs to node %d, whose sessions it records: set node_id back, or give node %d its own state_dir", path, *owner, node)
	}
	return nil
}

// Close releases the folder.
func (f *Folder) Close() { f.file.Close() }

// Err says why the last write failed, if it did.
func (f *Folder) Err() error { return f.file.Err() }

// read returns the zero value for a name that was never written.
func read[T any](f *Folder, name string) (value T, err error) {
	err = f.file.View(func(tx *bolt.Tx) error {
		sealed := tx.Bucket([]byte(valuesBucket)).Get([]byte(name))
		if sealed == nil {
			return nil
		}
		data, err := f.file.Unseal(sealed)
		if err == nil && json.Unmarshal(data, &value) != nil {
			err = f.file.Damaged("the record " + name + " cannot be read")
		}
		return err
	})
	return value, err
}

func write[T any](f *Folder, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return f.file.Update(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(valuesBucket)).Put([]byte(name), durable.Seal(data))
	})
}

// Policies is the last good set, which stands in while its store cannot be read.
type Policies struct {
	Source   string          `json:"source"` // which store it came from
	Snapshot policy.Snapshot `json:"snapshot"`
	// Access is the last workspace lists that could be enforced.
	Access *policy.Access `json:"access"`
}

// Policies returns the last good set of a store, or nil.
func (f *Folder) Policies(source string) (*Policies, error) {
	last, err := read[*Policies](f, "policies")
	if last == nil || last.Source != source {
		return nil, err
	}
	return last, err
}

// SavePolicies replaces the last good set.
func (f *Folder) SavePolicies(policies Policies) error { return write(f, "policies", policies) }

// Router returns the id of the Zenoh router that was last reached.
func (f *Folder) Router() (string, error) { return read[string](f, "router") }

// SaveRouter records it. If that fails, the cost is one needless wait after the next start.
func (f *Folder) SaveRouter(id string) { _ = write(f, "router", id) }

// Recall implements bridge.Memory.
func (f *Folder) Recall(name string) (bridge.Record, error) {
	return read[bridge.Record](f, bridgePrefix+name)
}

// Remember implements bridge.Memory.
func (f *Folder) Remember(name string, record bridge.Record) error {
	return write(f, bridgePrefix+name, record)
}

const bridgePrefix = "bridge:"

// Bridges returns the names of the bridges that have a record.
func (f *Folder) Bridges() (names []string, err error) {
	err = f.file.View(func(tx *bolt.Tx) error {
		return eachWithPrefix(tx.Bucket([]byte(valuesBucket)), bridgePrefix, func(name, _ []byte) error {
			names = append(names, string(name))
			return nil
		})
	})
	return names, err
}

// eachWithPrefix passes on the entries whose key has a prefix, with that cut off.
func eachWithPrefix(bucket *bolt.Bucket, prefix string, visit func(rest, value []byte) error) error {
	cursor := bucket.Cursor()
	for key, value := cursor.Seek([]byte(prefix)); len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix; key, value = cursor.Next() {
		if err := visit(key[len(prefix):], value); err != nil {
			return err
		}
	}
	return nil
}
