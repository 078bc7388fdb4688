// Package nudge lets a goroutine wait, and tells it when it has something to look at.
package nudge

import (
	"context"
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
