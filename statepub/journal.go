package statepub

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/klauspost/compress/s2"
)

const chunkRecords = 1000

// encode compresses, since topics and their values are much alike and a board holds them all.
func encode[T any](value T) ([]byte, error) {
	var buffer bytes.Buffer
	err := gob.NewEncoder(&buffer).Encode(value)
	return bytes.Clone(s2.Encode(nil, buffer.Bytes())), err
}

func decode[T any](data []byte) (value T, err error) {
	if data, err = s2.Decode(nil, data); err == nil {
		err = gob.NewDecoder(bytes.NewReader(data)).Decode(&value)
	}
	if err != nil {
		return value, fmt.Errorf("live state cannot be read: run the same version of Sluice on every node (%w)", err)
	}
	return value, nil
}

// A journal keeps a set of records on a feed. It appends those that changed, and
// writes the set afresh once most of the feed is outdated, or the feed is lost.
type journal[T any] struct {
	board           Board
	feed            Feed
	intact          bool // false makes the next post write the whole set
	chunks, records int
	pending         []T
}

// records is some of a set, which need not be in memory all at once.
type records[T any] struct {
	count int
	each  iter.Seq[T]
}

func listed[T any](list []T) records[T] { return records[T]{len(list), slices.Values(list)} }

func valuesOf[K comparable, T any](set map[K]T) records[T] {
	return records[T]{len(set), maps.Values(set)}
}

// post brings the feed up to date, and keeps it from expiring.
func (j *journal[T]) post(ctx context.Context, changed, all records[T]) error {
	if j.intact && (changed.count == 0 || j.records+changed.count <= 2*all.count) {
		chunks, err := j.split(changed)
		if err == nil {
			err = j.board.Append(ctx, j.feed, j.chunks, chunks)
		}
		j.intact, j.chunks, j.records = err == nil, j.chunks+len(chunks), j.records+changed.count
		if !errors.Is(err, ErrLost) {
			return err
		}
	}
	chunks, err := j.split(all)
	if err == nil {
		err = j.board.Replace(ctx, j.feed, chunks)
	}
	j.intact, j.chunks, j.records = err == nil, len(chunks), all.count
	return err
}

// postWhole is post for a set that changes as a whole.
func (j *journal[T]) postWhole(ctx context.Context, changed bool, all ...T) error {
	j.intact = j.intact && !changed
	return j.post(ctx, listed[T](nil), listed(all))
}

func (j *journal[T]) split(some records[T]) (chunks [][]byte, err error) {
	flush := func() {
		chunk, failed := encode(j.pending)
		chunks, err = append(chunks, chunk), errors.Join(err, failed)
		clear(j.pending)
		j.pending = j.pending[:0]
	}
	for record := range some.each {
		if j.pending = append(j.pending, record); len(j.pending) == chunkRecords {
			flush()
		}
	}
	if len(j.pending) > 0 {
		flush()
	}
	return chunks, err
}

// follow reads what a feed has gained since a cursor, and moves the cursor.
// With afresh, the records stand for all that was read before.
func follow[T any](ctx context.Context, board Board, feed Feed, cursor *Cursor) (records []T, afresh bool, err error) {
	chunks, next, err := board.Read(ctx, feed, *cursor)
	if err != nil {
		return nil, false, err
	}
	parts := make([][]T, len(chunks))
	for i, chunk := range chunks {
		if parts[i], err = decode[[]T](chunk); err != nil {
			return nil, false, err
		}
	}
	afresh, *cursor = next.Generation != cursor.Generation, next
	return slices.Concat(parts...), afresh, nil
}

// A replica is a reader's copy of one journal, with later records after the ones that they outdate.
type replica[T any] struct {
	cursor  Cursor
	records []T
}

// read returns the journal's records. Later calls leave that slice as it is.
func (r *replica[T]) read(ctx context.Context, board Board, feed Feed) ([]T, error) {
	records, afresh, err := follow[T](ctx, board, feed, &r.cursor)
	if afresh {
		r.records = nil
	}
	r.records = append(r.records, records...)
	return r.records, err
}
