package statepub

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"slices"
)

const chunkRecords = 1000

func encode[T any](value T) ([]byte, error) {
	var buffer bytes.Buffer
	err := gob.NewEncoder(&buffer).Encode(value)
	return buffer.Bytes(), err
}

func decode[T any](data []byte) (value T, err error) {
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&value); err != nil {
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

// post brings the feed up to date with a set of a given size, and keeps it from expiring.
func (j *journal[T]) post(ctx context.Context, changed []T, size int, all iter.Seq[T]) error {
	if j.intact && (len(changed) == 0 || j.records+len(changed) <= 2*size) {
		chunks, _, err := j.split(slices.Values(changed))
		if err == nil {
			err = j.board.Append(ctx, j.feed, j.chunks, chunks)
		}
		j.intact, j.chunks, j.records = err == nil, j.chunks+len(chunks), j.records+len(changed)
		if !errors.Is(err, ErrLost) {
			return err
		}
	}
	chunks, records, err := j.split(all)
	if err == nil {
		err = j.board.Replace(ctx, j.feed, chunks)
	}
	j.intact, j.chunks, j.records = err == nil, len(chunks), records
	return err
}

// postWhole is post for a set that changes as a whole.
func (j *journal[T]) postWhole(ctx context.Context, changed bool, all ...T) error {
	j.intact = j.intact && !changed
	return j.post(ctx, nil, len(all), slices.Values(all))
}

func (j *journal[T]) split(records iter.Seq[T]) (chunks [][]byte, count int, err error) {
	flush := func() {
		chunk, failed := encode(j.pending)
		chunks, err = append(chunks, chunk), errors.Join(err, failed)
		clear(j.pending)
		j.pending = j.pending[:0]
	}
	for record := range records {
		count++
		if j.pending = append(j.pending, record); len(j.pending) == chunkRecords {
			flush()
		}
	}
	if len(j.pending) > 0 {
		flush()
	}
	return chunks, count, err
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
