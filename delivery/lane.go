package delivery

import (
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/fifo"
)

const (
	// window is the memory of what may be put and not yet confirmed.
	window = 2 << 20
	// pipeline batches may be in flight beyond the window if the budget has room, so that large messages do not go stop-and-wait.
	pipeline = 3
	// A link that has confirmed nothing for pauseAfter is given no more. What waits in its buffers can neither expire nor be judged again.
	pauseAfter = time.Second

	// Each marker wakes threads, so a steady stream gets one only every markDelay, or after markBytes or markBatches
	// once the last is back. One goes after markEvery in any case, to keep the window moving.
	markBatches = 5
	markDelay   = 50 * time.Millisecond
	markBytes   = 12 << 10
	markEvery   = 512 << 10
)

// A lane takes batches to one sink, in order. Oldest first, they are in flight,
// in the spool (on the confirmed lane only), and waiting.
type lane struct {
	sink    Sink
	link    Link // as of the last step
	memory  *budget.Budget
	limiter limiter
	note    *Note // see CatchUp

	flight, waiting           fifo.Queue[*batch]
	flightBytes, waitingBytes int

	// These are batch numbers: the last that was begun, that was put, and that was finished.
	begun, put, finished uint64

	unmarked     int // bytes put since the last marker
	unmarkedPuts int
	marker       uint64 // the last one sent
	promptMarker uint64 // the last one that wakes the queue
	echoed       uint64 // the last one confirmed
	markedAt     time.Time
	progress     time.Time // the last confirmation, or when the wait for one began
}

// open returns the waiting batch that takes a record of some size. More is about how much will follow it.
func (l *lane) open(size, more int, now time.Time) *batch {
	last := l.lastWaiting()
	if last != nil && last.takes(size) {
		return last
	}
	if last != nil { // batches are piling up, so this one is likely to be added to
		more = max(more, 2*len(last.data))
	}
	b := newBatch(max(size, min(more, batchFull)), now)
	l.push(b)
	return b
}

// push adds a batch behind all others.
func (l *lane) push(b *batch) {
	l.chargeLast()
	l.begun++
	b.number = l.begun
	l.waiting.Push(b)
}

func (l *lane) lastWaiting() *batch {
	if l.waiting.Len() == 0 {
		return nil
	}
	return l.waiting.Items()[l.waiting.Len()-1]
}

// chargeLast accounts for what was added to the last batch.
func (l *lane) chargeLast() {
	if last := l.lastWaiting(); last != nil {
		l.waitingBytes += last.charge(l.memory)
	}
}

func (l *lane) popWaiting() *batch {
	b := l.waiting.Pop()
	l.waitingBytes -= b.charged
	return b
}

func (l *lane) popFlight() *batch {
	b := l.flight.Pop()
	l.flightBytes -= b.charged
	return b
}

// observe takes in what the sink has confirmed, and recalls what a lost link has not.
func (l *lane) observe(now time.Time) {
	if l.link != nil {
		if echoed := l.link.Confirmed(); echoed > l.echoed {
			l.echoed, l.progress = echoed, now
			l.confirm()
		}
	}
	link := l.sink.Link()
	if link == l.link {
		return
	}
	l.link, l.unmarked, l.unmarkedPuts, l.marker, l.promptMarker, l.echoed = link, 0, 0, 0, 0, 0
	for _, b := range l.flight.Items() {
		if b.stage == sent {
			b.stage, b.marker, b.shared, b.shipment = recalled, 0, true, new(Shipment)
		}
	}
}

func (l *lane) confirm() {
	for _, b := range l.flight.Items() {
		if b.stage == sent && (b.marker == 0 || b.marker > l.echoed) {
			return
		}
		if b.stage == sent {
			b.stage = confirmed
		}
	}
}

// recalled returns the batches that have to be put again. They are always the last in flight.
func (l *lane) recalled() []*batch {
	flight := l.flight.Items()
	first := len(flight)
	for first > 0 && flight[first-1].stage == recalled {
		first--
	}
	return flight[first:]
}

// hasRoom reports whether another batch may join the flight.
func (l *lane) hasRoom(now time.Time) bool {
	if l.stalled(pauseAfter, now) {
		return false
	}
	return l.flightBytes < window || l.flight.Len() < pipeline && l.memory.Fits(l.flightBytes)
}

func (l *lane) launch(b *batch) {
	l.flight.Push(b)
	l.flightBytes += b.charged
}

// send puts a batch of the flight, whose shipment is ready.
func (l *lane) send(b *batch, now time.Time) {
	if l.note != nil {
		l.note.markOvertaken(b)
	}
	l.link.Put(b.shipment)
	b.stage, l.put = sent, max(l.put, b.number)
	l.unmarked += len(b.data)
	l.unmarkedPuts++
	if l.unmarked >= markEvery {
		l.mark(true, now)
	}
}

// An urgency says how much depends on the next confirmation.
type urgency uint8

const (
	relaxed urgency = iota
	soon            // it should be asked for now, and can be found at a later step
	blocked         // something waits for it
)

// markIfDue sends a marker if the lane needs one.
func (l *lane) markIfDue(need urgency, now time.Time) {
	switch outstanding := l.marker > l.echoed; {
	case l.link == nil || l.unmarked == 0 && !outstanding:
	case need == blocked && l.promptMarker <= l.echoed:
		l.mark(true, now)
	case !outstanding && (need == soon || l.unmarked >= markBytes || l.unmarkedPuts >= markBatches || now.Sub(l.markedAt) >= markDelay):
		l.mark(false, now)
	}
}

func (l *lane) mark(prompt bool, now time.Time) {
	if l.marker <= l.echoed {
		l.progress = now
	}
	l.marker, l.unmarked, l.unmarkedPuts, l.markedAt = l.link.Mark(prompt), 0, 0, now
	if prompt {
		l.promptMarker = l.marker
	}
	for _, b := range slices.Backward(l.flight.Items()) {
		if b.marker != 0 {
			break
		}
		if b.stage == sent {
			b.marker = l.marker
		}
	}
}

// stalled reports whether the sink is away, or has confirmed nothing for some time.
func (l *lane) stalled(patience time.Duration, now time.Time) bool {
	return l.link == nil || l.link.Stalled() || l.marker > l.echoed && now.Sub(l.progress) > patience
}

func (l *lane) empty() bool { return l.flight.Len()+l.waiting.Len() == 0 }
