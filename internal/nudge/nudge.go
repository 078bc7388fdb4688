// Package nudge tells a goroutine that it has something to look at.
package nudge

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
