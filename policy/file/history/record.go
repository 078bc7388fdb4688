package history

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/policy"
)

// Version is the policy file at one moment.
type Version struct {
	Digest uint64
	// IDs and Texts hold each row's, in the file's order.
	IDs   []string
	Texts []json.RawMessage
	// Change has the time and the author of whatever led to this version.
	Change policy.Change
}

// Record adds a change for each version that differs from the one before it, and returns the last
// one's number, or zero. The very first version is only remembered: undoing it would empty the file.
func (f *File) Record(versions ...Version) (number int64, err error) {
	var sums *totals
	err = f.file.View(func(tx *bolt.Tx) (err error) {
		if sealed := tx.Bucket(totalsBucket).Get(totalsBucket); sealed != nil {
			sums, err = decode[*totals](f, sealed)
		}
		return err
	})
	if err != nil || sums != nil && !slices.ContainsFunc(versions, func(v Version) bool { return v.Digest != sums.Digest }) {
		return 0, err
	}
	err = f.file.Update(func(tx *bolt.Tx) error {
		for _, version := range versions {
			number = 0
			if sums != nil && sums.Digest == version.Digest {
				continue
			}
			edits, err := f.remember(tx.Bucket(rowsBucket), version)
			if sums == nil {
				sums, edits = &totals{}, nil
			}
			sums.Digest = version.Digest
			if err == nil {
				number, err = add(tx, version.Change, slices.DeleteFunc(edits, onlyRespelt), sums)
			}
			if err != nil {
				return err
			}
		}
		if err := f.trim(tx, sums); err != nil {
			return err
		}
		return put(tx.Bucket(totalsBucket), totalsBucket, sums)
	})
	if err != nil {
		return 0, err
	}
	return number, nil
}

func onlyRespelt(edit policy.Edit) bool {
	return edit.Before != nil && edit.After != nil && len(edit.Step().Differences()) == 0
}

// remember makes the bucket hold a version's rows, and returns how their texts differ from those that it held.
func (f *File) remember(rows *bolt.Bucket, version Version) (edits []policy.Edit, err error) {
	positions := make(map[string]int, len(version.IDs))
	for i, id := range version.IDs {
		positions[id] = i
	}
	// Only what differs is copied, since most edits are of one row among many.
	unchanged, before := make([]bool, len(version.IDs)), map[int][]byte{}
	var deleted []policy.Edit
	err = rows.ForEach(func(id, sealed []byte) error {
		text, err := f.file.Unseal(sealed)
		switch at, kept := positions[string(id)]; {
		case !kept:
			deleted = append(deleted, policy.Edit{Kind: policy.KindPolicy, ID: string(id), Before: bytes.Clone(text)})
		case bytes.Equal(text, version.Texts[at]):
			unchanged[at] = true
		default:
			before[at] = bytes.Clone(text)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, id := range version.IDs {
		if !unchanged[i] {
			edits = append(edits, policy.Edit{Kind: policy.KindPolicy, ID: id, Before: before[i], After: version.Texts[i]})
		}
	}
	slices.SortFunc(deleted, func(a, b policy.Edit) int { return bytes.Compare(a.Before, b.Before) })
	edits = append(edits, deleted...)
	// bbolt takes quadratic time over many keys out of order.
	sorted := make([]*policy.Edit, len(edits))
	for i := range edits {
		sorted[i] = &edits[i]
	}
	slices.SortFunc(sorted, func(a, b *policy.Edit) int { return strings.Compare(a.ID, b.ID) })
	rows.FillPercent = 0.9 // a first version comes all at once, and would leave its pages half empty
	for _, edit := range sorted {
		if edit.After == nil {
			err = rows.Delete([]byte(edit.ID))
		} else {
			err = rows.Put([]byte(edit.ID), durable.Seal(bytes.Clone(edit.After)))
		}
		if err != nil {
			return nil, err
		}
	}
	return edits, nil
}

func add(tx *bolt.Tx, change policy.Change, edits []policy.Edit, sums *totals) (int64, error) {
	if len(edits) == 0 {
		return 0, nil
	}
	changes, stored := tx.Bucket(changesBucket), tx.Bucket(editsBucket)
	changes.FillPercent, stored.FillPercent = 1, 1 // keys only ascend
	number, err := changes.NextSequence()
	if err != nil {
		return 0, err
	}
	head := header{Change: change}
	head.Number, head.At, head.Count = int64(number), change.At.UTC(), len(edits)
	for position, edit := range edits {
		if err := put(stored, editKey(head.Number, position), edit); err != nil {
			return 0, err
		}
		head.Bytes += int64(len(edit.Before) + len(edit.After))
	}
	sums.Edits, sums.Bytes = sums.Edits+head.Count, sums.Bytes+head.Bytes
	return head.Number, put(changes, key(head.Number), head)
}

// trim drops the oldest changes while the history is over a limit.
func (f *File) trim(tx *bolt.Tx, sums *totals) error {
	changes := tx.Bucket(changesBucket)
	_, oldest := changes.Cursor().First()
	for sums.Edits > policy.MaxHistoryEdits || sums.Bytes > policy.MaxHistoryBytes {
		head, err := decode[header](f, oldest)
		if err != nil || head.Number == int64(changes.Sequence()) {
			return err
		}
		for position := range head.Count {
			if err := tx.Bucket(editsBucket).Delete(editKey(head.Number, position)); err != nil {
				return err
			}
		}
		if err := changes.Delete(key(head.Number)); err != nil {
			return err
		}
		sums.Edits, sums.Bytes, oldest = sums.Edits-head.Count, sums.Bytes-head.Bytes, changes.Get(key(head.Number+1))
	}
	return nil
}
