// Package nudge lets a goroutine wait, and tells it when it has something to look at.
package nudge

import (
	"context"
	"runtime"
	"time"
)

// Chan merges any number of sends into one receive.
type Chan chan struct{}

// New returns a Chan.
func New() Chan { return make(Chan, 1) }

// Send never blocks.
func (c Chan) Send() {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wait returns at a nudge, or after a time. It reports false if the context ends first.
func (c Chan) Wait(ctx context.Context, longest time.Duration) bool {
	select {
	case <-c:
	case <-time.After(longest):
	case <-ctx.Done():
		return false
	}
	return true
}

// Sleep is Wait with nobody to cut it short.
func Sleep(ctx context.Context, duration time.Duration) bool { return Chan(nil).Wait(ctx, duration) }

// TurnTime is how long a goroutine keeps its processor without yielding. The scheduler takes it after 10 ms, and polls hard after that.
const TurnTime = 7 * time.Millisecond

// Turn lets a goroutine that does its waiting in the kernel keep its processor.
type Turn struct{ began time.Time }

// Renew yields if that is due.
func (t *Turn) Renew(now time.Time) {
	if now.Sub(t.began) >= TurnTime {
		t.began = now
		runtime.Gosched()
	}
}
