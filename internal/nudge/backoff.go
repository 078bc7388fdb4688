package nudge

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff gives the pauses between attempts to connect. They double from first to longest, and vary so that clients do not come back together.
func Backoff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: min(first, longest), MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.2}
}
