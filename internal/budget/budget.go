// Package budget is the one account of the memory that messages in flight hold.
package budget

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Budget is shared by all who hold messages. It refuses nothing itself: a holder asks
// whether more fits, and goes on regardless only when it holds nothing, so that nobody starves.
type Budget struct {
	limit    int64
	used     atomic.Int64
	reserved atomic.Int64 // how many reservations are open
}

// New returns a budget of some bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Limit is the size of the budget.
func (b *Budget) Limit() int64 { return b.limit }

// Used is how much is held.
func (b *Budget) Used() int64 { return b.used.Load() }

// Add records that some bytes are now held or, if negative, are held no longer.
func (b *Budget) Add(bytes int) { b.used.Add(int64(bytes)) }

// Fits reports whether some more bytes stay within the budget.
func (b *Budget) Fits(bytes int) bool { return b.used.Load()+int64(bytes) <= b.limit }

// Reserve waits until some bytes fit or no other reservation is open, and holds them
// until Release. It reports false if the context ends first.
func (b *Budget) Reserve(ctx context.Context, bytes int) bool {
	for {
		used, open := b.used.Add(int64(bytes)), b.reserved.Add(1)
		if used <= b.limit || open == 1 {
			return true
		}
		b.Release(bytes)
		if !nudge.Sleep(ctx, time.Millisecond) {
			return false
		}
	}
}

// Release ends a reservation.
func (b *Budget) Release(bytes int) {
	b.Add(-bytes)
	b.reserved.Add(-1)
}
