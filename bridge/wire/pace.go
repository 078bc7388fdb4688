package wire

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// leastPlateau is the smallest window that is learnt from reads. Lone messages would look like a smaller one.
	leastPlateau = 10
	// After a full window, reads do not gather for this long.
	fullWindowRest = 100 * time.Millisecond
)

// pacer decides whether a read may wait for more messages, and says how full the broker's window is.
//
// The window is how many messages the broker sends without an ack. It is at most what we asked for, and
// the broker does not say if it is less. Its own Receive Maximum is a hint, which is true of EMQX and false of
// Mosquitto. So is a plateau: two reads in a row that end on the most that was ever open. A hint counts
// from when the broker has stopped there, until it sends more.
type pacer struct {
	delay time.Duration // the longest that a read may gather
	asked int           // our Receive Maximum, or zero
	hint  atomic.Int64

	mostOpen, lastOpen int
	fullAt             time.Time
	lastRead           time.Time
	gathering          bool
}

// window returns the state of the window after a read that leaves some messages open.
func (p *pacer) window(open int, now time.Time) message.Window {
	if open == p.lastOpen && open == p.mostOpen && open >= leastPlateau {
		p.hint.Store(int64(open))
	}
	size := cmp.Or(p.asked, math.MaxInt32)
	if hint := int(p.hint.Load()); hint == p.mostOpen && open <= hint && hint > 0 {
		size = hint
	}
	p.mostOpen, p.lastOpen = max(p.mostOpen, open), open
	if open >= size {
		p.fullAt = now
	}
	switch {
	case now.Sub(p.fullAt) < fullWindowRest:
		return message.WindowFull
	case 2*open >= size:
		return message.WindowFilling
	}
	return message.WindowOpen
}

// next returns how long the read after a batch may gather. That is zero unless the stream is steady and the window has room.
func (p *pacer) next(batch *message.Batch) time.Duration {
	steady := batch.Arrived.Sub(p.lastRead) < p.delay/2
	if p.gathering {
		steady = len(batch.Messages) > 1 && batch.Arrived.Sub(p.lastRead) < 2*p.delay
	}
	p.lastRead = batch.Arrived
	p.gathering = steady && !batch.Prompt && batch.Window == message.WindowOpen && batch.Arrived.Sub(p.fullAt) >= fullWindowRest
	if !p.gathering {
		return 0
	}
	return p.delay - time.Since(batch.Arrived)
}
