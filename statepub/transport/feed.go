package transport

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
)

// ChunkRecords is the most records in one chunk of a feed.
const ChunkRecords = 1000

// Somebody waits for the first reading of a large feed, so several decoders share it. More would crowd the message path.
const decoders = 2

// Encode serializes a value. It compresses, since topics and their values are much alike and a backend holds them all.
func Encode[T any](value T) ([]byte, error) {
	var buffer bytes.Buffer
	err := gob.NewEncoder(&buffer).Encode(value)
	return bytes.Clone(s2.Encode(nil, buffer.Bytes())), err
}

// scratch holds decompressed chunks, of which gob keeps nothing.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Decode undoes Encode.
func Decode[T any](data []byte) (value T, err error) {
	plain := scratch.Get().(*[]byte)
	defer scratch.Put(plain)
	*plain, err = s2.Decode(*plain, data)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(*plain)).Decode(&value)
	}
	if err != nil {
		return value, fmt.Errorf("live state cannot be read: run the same version of Sluice on every node (%w)", err)
	}
	return value, nil
}

// Writer keeps a set of records on a feed. It appends those that changed, and
// writes the set afresh once most of the feed is outdated, or the feed is lost.
type Writer[T any] struct {
	// PerChunk is the most records in a chunk, which is encoded as a whole.
	PerChunk int

	backend         Backend
	feed            Feed
	intact          bool // false makes the next post write the whole set
	chunks, records int
	pending         []T
}

// NewWriter returns the writer of a feed.
func NewWriter[T any](backend Backend, feed Feed) *Writer[T] {
	return &Writer[T]{PerChunk: ChunkRecords, backend: backend, feed: feed}
}

// Invalidate makes the next Post write the whole set. Records leave a feed only in that way.
func (w *Writer[T]) Invalidate() { w.intact = false }

// Records is a counted sequence, so that a large set need not be copied to be posted.
type Records[T any] struct {
	Count int
	Each  iter.Seq[T]
}

// Listed returns the elements of a slice.
func Listed[T any](list []T) Records[T] { return Records[T]{len(list), slices.Values(list)} }

// ValuesOf returns the values of a map.
func ValuesOf[K comparable, T any](set map[K]T) Records[T] {
	return Records[T]{len(set), maps.Values(set)}
}

// Post brings the feed up to date, and keeps it from expiring.
func (w *Writer[T]) Post(ctx context.Context, changed, all Records[T]) error {
	if w.intact && (changed.Count == 0 || w.records+changed.Count <= 2*all.Count) {
		chunks, err := w.split(changed)
		if err == nil {
			err = w.backend.Append(ctx, w.feed, w.chunks, chunks)
		}
		w.intact, w.chunks, w.records = err == nil, w.chunks+len(chunks), w.records+changed.Count
		if !errors.Is(err, ErrLost) {
			return err
		}
	}
	chunks, err := w.split(all)
	if err == nil {
		err = w.backend.Replace(ctx, w.feed, chunks)
	}
	w.intact, w.chunks, w.records = err == nil, len(chunks), all.Count
	return err
}

// PostWhole is Post for a set that changes as a whole.
func (w *Writer[T]) PostWhole(ctx context.Context, changed bool, all ...T) error {
	w.intact = w.intact && !changed
	return w.Post(ctx, Listed[T](nil), Listed(all))
}

func (w *Writer[T]) split(some Records[T]) (chunks [][]byte, err error) {
	flush := func() {
		chunk, failed := Encode(w.pending)
		chunks, err = append(chunks, chunk), errors.Join(err, failed)
		clear(w.pending)
		w.pending = w.pending[:0]
	}
	for record := range some.Each {
		w.pending = append(w.pending, record)
		if len(w.pending) == w.PerChunk {
			flush()
		}
	}
	if len(w.pending) > 0 {
		flush()
	}
	return chunks, err
}

// Follow reads what a feed has gained since a cursor, and moves the cursor.
// With afresh, the records stand for all that was read before.
func Follow[T any](ctx context.Context, backend Backend, feed Feed, cursor *Cursor) (records []T, afresh bool, err error) {
	parts, afresh, err := FollowInParts[T](ctx, backend, feed, cursor)
	return slices.Concat(parts...), afresh, err
}

// FollowInParts is Follow without the copy that joins the records.
func FollowInParts[T any](ctx context.Context, backend Backend, feed Feed, cursor *Cursor) (_ [][]T, afresh bool, err error) {
	chunks, next, err := backend.Read(ctx, feed, *cursor)
	if err != nil {
		return nil, false, err
	}
	parts, problems := make([][]T, len(chunks)), make([]error, len(chunks))
	var decoding sync.WaitGroup
	for first := range min(decoders, len(chunks)) {
		decoding.Go(func() {
			for i := first; i < len(chunks); i += decoders {
				parts[i], problems[i] = Decode[[]T](chunks[i])
			}
		})
	}
	decoding.Wait()
	if err := cmp.Or(problems...); err != nil {
		return nil, false, err
	}
	afresh, *cursor = next.Generation != cursor.Generation, next
	return parts, afresh, nil
}

// Replica is a reader's copy of one feed, with later records after the ones that they outdate.
type Replica[T any] struct {
	cursor  Cursor
	records []T
}

// Read returns the feed's records. Later calls leave that slice as it is.
func (r *Replica[T]) Read(ctx context.Context, backend Backend, feed Feed) ([]T, error) {
	records, afresh, err := Follow[T](ctx, backend, feed, &r.cursor)
	if afresh {
		r.records = nil
	}
	r.records = append(r.records, records...)
	return r.records, err
}
