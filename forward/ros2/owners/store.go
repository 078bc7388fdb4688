package owners

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	bucket = "owners" // sealed JSON of a Claim, by name

	saveRest  = 100 * time.Millisecond // so that a fleet which comes online shares its syncs
	saveRetry = 5 * time.Second
)

// Store keeps a table in the state folder.
type Store struct {
	*Table
	file  *durable.File
	saved uint64 // the table's serial up to which it is on disk
}

// Open returns the table that the last process left in a file.
func Open(path string) (*Store, error) {
	file, err := durable.Open(path, 0, bucket)
	if err != nil {
		return nil, err
	}
	var claims []Claim
	if err := file.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(bucket)).ForEach(func(_, sealed []byte) error {
			var claim Claim
			data, err := file.Unseal(sealed)
			if err == nil && json.Unmarshal(data, &claim) != nil {
				err = file.Damaged("a name's owner cannot be read")
			}
			claims = append(claims, claim)
			return err
		})
	}); err != nil {
		file.Close()
		return nil, err
	}
	file.Unload()
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Compare(a.Since, b.Since) })
	s := &Store{Table: NewTable(), file: file}
	s.merge(claims)
	s.saved = s.serial
	return s, nil
}

// Save writes new claims as they come, until ctx ends.
func (s *Store) Save(ctx context.Context) {
	for s.unsaved.Wait(ctx, saveRetry) {
		s.save()
		nudge.Sleep(ctx, saveRest)
	}
}

// save leaves a failure to Err. A forgotten name that it then fails to delete only comes back at the next start.
func (s *Store) save() {
	forgotten := s.takeForgotten()
	for claims, next := s.page(s.saved); len(claims) > 0; claims, next = s.page(s.saved) {
		if s.file.Update(func(tx *bolt.Tx) (err error) {
			owners := tx.Bucket([]byte(bucket))
			for _, name := range forgotten {
				err = errors.Join(err, owners.Delete([]byte(name)))
			}
			for _, claim := range claims {
				data, _ := json.Marshal(claim)
				err = errors.Join(err, owners.Put([]byte(claim.Name), durable.Seal(data)))
			}
			return err
		}) != nil {
			return
		}
		s.saved, forgotten = next, nil
	}
}

// Err says why the last write failed, if it did.
func (s *Store) Err() error { return s.file.Err() }

// Close writes what is left, and releases the file. Save must have returned.
func (s *Store) Close() {
	s.save()
	s.file.Close()
}
