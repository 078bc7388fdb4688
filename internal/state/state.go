// Package state is the node's own folder: what it must know again after a restart, but for the spool.
package state

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
)

const (
	mainFile = "state.db" // its lock is the folder's

	valuesBucket  = "values" // sealed JSON, by name
	journalBucket = "qos2"
)

// Folder is an open state folder. It is locked against other processes until it is closed.
type Folder struct {
	file     *durable.File
	restores int

	mutex    sync.Mutex
	journals map[string]*Journal
}

// Open opens or makes the folder of a node.
func Open(path string, node int) (*Folder, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the state folder (%w): set state_dir to a place that this user may write", err)
	}
	file, err := durable.Open(filepath.Join(path, mainFile), 0, valuesBucket, journalBucket)
	if err != nil {
		return nil, err
	}
	f := &Folder{file: file, journals: map[string]*Journal{}}
	err = f.check(path, node)
	if err == nil {
		err = f.noteRestore(path)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// check finds damage, and another node's folder. A new folder becomes this node's.
func (f *Folder) check(path string, node int) error {
	// Everything is read once, so that damage stops the start, and not a node in service.
	if err := f.file.View(func(tx *bolt.Tx) error {
		check := func(_, sealed []byte) error { _, err := f.file.Unseal(sealed); return err }
		if err := tx.Bucket([]byte(valuesBucket)).ForEach(check); err != nil {
			return err
		}
		return tx.Bucket([]byte(journalBucket)).ForEach(check)
	}); err != nil {
		return err
	}
	owner, err := Read[*int](f, "node")
	switch {
	case err != nil:
		return err
	case owner == nil:
		return Write(f, "node", node)
	case *owner != node:
		return fmt.Errorf("%s belongs to node %d, whose sessions it records: set node_id back, or give node %d its own state_dir", path, *owner, node)
	}
	return nil
}

// Close releases the folder.
func (f *Folder) Close() { f.file.Close() }

// Err says why the last write failed, if it did.
func (f *Folder) Err() error { return f.file.Err() }

// Read returns the value stored under a name, or the zero value if there is none.
func Read[T any](f *Folder, name string) (value T, err error) {
	defer f.file.Unload()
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

// Write stores a value as JSON, and returns once it is on disk.
func Write[T any](f *Folder, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	defer f.file.Unload()
	return f.file.Update(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(valuesBucket)).Put([]byte(name), durable.Seal(data))
	})
}

// Names returns the rest of each stored name that starts with a prefix.
func (f *Folder) Names(prefix string) (names []string, err error) {
	err = f.file.View(func(tx *bolt.Tx) error {
		return eachWithPrefix(tx.Bucket([]byte(valuesBucket)), prefix, func(name, _ []byte) error {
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
