package tally

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// Past exactForwards between two collections, the book stops noting the messages that were simply forwarded.
	// All others are still noted, so a message that has left its queue with no outcome was forwarded.
	exactForwards = 20_000
	// That would be learnt only late behind a queue that lags by more than maxLag, so the book then notes them all.
	maxLag = 500 * time.Millisecond
)

// Frontier is how far a queue has come: the arrival of its oldest message, in Unix nanoseconds.
type Frontier struct{ oldest atomic.Int64 }

// The frontiers of a queue with no message, and of one whose oldest is on the disk.
const (
	Drained    = math.MaxInt64
	Backlogged = 0
)

// NewFrontier returns the frontier of a further queue.
func (b *Book) NewFrontier() *Frontier {
	b.recording.Lock()
	defer b.recording.Unlock()
	b.frontiers = append(b.frontiers, &Frontier{})
	return b.frontiers[len(b.frontiers)-1]
}

// Set moves the frontier. The messages before it must have been recorded.
func (f *Frontier) Set(oldest int64) { f.oldest.Store(oldest) }

func (b *Book) frontier() int64 {
	oldest := int64(Drained)
	for _, f := range b.frontiers {
		oldest = min(oldest, f.oldest.Load())
	}
	return oldest
}

// Thins reports whether a batch, whose oldest message arrived at some time, may go without Forwarded for its uncapped messages.
func (r *Recorder) Thins(arrived int64) bool {
	t := r.book.outcomes
	switch {
	case len(r.book.traces) > 0:
		return false
	case t == nil:
		return true
	case t.forwards < exactForwards || arrived == Drained || time.Duration(arrived-r.book.frontier()) > maxLag:
		return false
	}
	t.thinned = true
	return true
}

// Collection says what can be concluded of a message that has had no outcome.
type Collection struct {
	// Complete is false if there were more topics than the book has room for. Any outcome may then be missing.
	Complete bool
	// ForwardedBefore is the time before which such a message was simply forwarded, unless a rate cap holds it.
	ForwardedBefore int64
	// Flowing says that a later one is merely on its way, among too many to note.
	Flowing bool
}
