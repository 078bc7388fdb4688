package wire

import (
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// leastWindow is the smallest window that a broker is assumed to have, unless we asked for less.
	leastWindow = 10
	// After a full window, reads do not gather for this long.
	fullWindowRest = 100 * time.Millisecond
)

// pacer decides whether a read may wait for more messages, and estimates how full the broker's window is.
//
// A broker does not say how many messages it sends without an ack. It is at least the most that it has
// sent so far. If read after read ends on exactly that number, the broker is waiting for us.
type pacer struct {
	delay          time.Duration // the longest that a read may gather
	receiveMaximum int           // what we asked for, or zero

	mostOpen  int
	atMost    bool // the last read ended on mostOpen
	fullAt    time.Time
	lastRead  time.Time
	gathering bool
}

// window returns the state of a window in which some messages are open.
func (p *pacer) window(open int, now time.Time) message.Window {
	wasAtMost := p.atMost
	p.mostOpen = max(p.mostOpen, leastWindow)
	p.atMost = open == p.mostOpen
	p.mostOpen = max(p.mostOpen, open)
	if p.atMost && wasAtMost || p.receiveMaximum > 0 && 2*open >= p.receiveMaximum {
		p.fullAt = now
	}
	switch {
	case open == p.mostOpen || now.Sub(p.fullAt) < fullWindowRest:
		return message.WindowFull
	case 2*open >= p.mostOpen:
		return message.WindowFilling
	}
	return message.WindowOpen
}

// next returns how long the read after a batch may gather. That is zero unless the stream is steady.
func (p *pacer) next(batch *message.Batch) time.Duration {
	steady := batch.Arrived.Sub(p.lastRead) < p.delay/2
	if p.gathering {
		steady = len(batch.Messages) > 1 && batch.Arrived.Sub(p.lastRead) < 2*p.delay
	}
	p.lastRead = batch.Arrived
	p.gathering = steady && !batch.Prompt && batch.Arrived.Sub(p.fullAt) >= fullWindowRest
	if !p.gathering {
		return 0
	}
	return p.delay - time.Since(batch.Arrived)
}
