package publish

import (
	"math"
	"time"
)

const (
	// writeBytes is about the size of one write.
	writeBytes = 128 << 10
	// A socket surely takes safeBytes at once, if the broker has read all before them.
	safeBytes = 8 << 10
	// After a request, answers are read as they come for this long, since another may follow.
	requestRest = time.Second
	// Packets wait this long for their write only if the process has stood still.
	staleTime = time.Second
)

// push has what is due written. A little is written by the caller, which saves waking the outbox's goroutine.
func (o *Outbox) push() {
	if o.writing.TryLock() {
		done := o.write(safeBytes)
		o.writing.Unlock()
		if done {
			return
		}
	}
	o.work.Send()
}

// drain writes until nothing is due. It may block.
func (o *Outbox) drain() {
	o.writing.Lock()
	defer o.writing.Unlock()
	for !o.write(math.MaxInt) {
	}
	if cap(o.packets) > 4*writeBytes {
		o.packets = nil
	}
}

// write sends some of what is due, unless the broker would then have more than a limit to read.
// It reports whether nothing is left. It needs the writing mutex.
func (o *Outbox) write(limit int) (done bool) {
	o.mutex.Lock()
	conn := o.conn
	if conn == nil || conn.Err() != nil {
		o.mutex.Unlock()
		return true
	}
	fits := func() bool { return limit == math.MaxInt || !conn.Shared && o.filled-o.read <= uint64(limit) }
	if len(o.packets) == 0 && fits() {
		o.filledAt = time.Now()
		o.packets = o.fill(o.packets, o.filledAt)
	}
	ready := fits()
	o.mutex.Unlock()
	if !ready {
		return false
	}
	done = len(o.packets) < writeBytes && limit != math.MaxInt || len(o.packets) == 0
	// A new connection catches up with the other nodes, and judges each message's age again.
	if o.Pauses() != o.pauses.Load() && !conn.Shared || len(o.packets) > 0 && time.Since(o.filledAt) > staleTime {
		conn.Abort()
	}
	if len(o.packets) > 0 && conn.Wire().Send(o.packets) != nil {
		return true
	}
	// What needs no answer is now confirmed.
	o.packets = o.packets[:0]
	o.mutex.Lock()
	prompt := o.advance()
	o.mutex.Unlock()
	if prompt {
		o.Wake()
	}
	return done
}

// patience returns how many answers may gather before they are read. In a steady stream only a full window waits for them.
func (o *Outbox) patience() int {
	if o.conn == nil || o.conn.Shared || o.High || o.exact > 0 || time.Since(o.requested) < requestRest {
		return 0
	}
	if o.jobs.Len() > 2 { // more than a shipment and its marker is a backlog, for which the broker must not run dry
		return o.window() / 2
	}
	return o.window()
}
