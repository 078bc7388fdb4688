package delivery

import (
	"time"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Disk is the side of the spool that a Queue reads. Its writes go through TakeWrite and Written.
type Disk interface {
	// Contents is what the disk held when it was opened.
	Contents() spool.Contents
	// Next passes on the first record after a key, and returns its key, or zero if there is none.
	// Damage is an error, and the key returned leads past it.
	Next(after uint64, read func(data []byte) error) (key uint64, err error)
	EachHeld(read func(data []byte) error) error
}

// backlog is the confirmed lane's part that lies in the spool.
type backlog struct {
	disk   Disk
	tail   uint64 // the last batch that was spooled
	cursor uint64 // the last batch that has been in flight; only parked messages lie before it
	after  uint64 // the best-effort batch that must finish before the spool is read
	credit int    // bytes that may be spooled at once while the sink is taking the backlog

	parked      fifo.Queue[parkedRecord]
	parkedBytes int
	parkedLimit int
	rewinding   bool // the parked messages have to be judged again before anything newer is put

	writes
	damage error
}

// restore takes up what an earlier process left on the disk.
func (q *Queue) restore(disk Disk) {
	contents, l := disk.Contents(), &q.lanes[Confirmed]
	q.backlog = backlog{disk: disk, tail: contents.Tail, parkedLimit: int(contents.Limit / parkedShare), writes: newWrites()}
	l.begun, q.order.unlisted = contents.Tail, contents.Tail
	for id, count := range contents.Counts {
		q.book.Find(id).Receive(uint64(count), 0, 0)
	}
	q.backlog.damage = disk.EachHeld(func(data []byte) error {
		b, err := q.decodeBatch(data, time.Time{})
		if err != nil {
			return err
		}
		for _, e := range b.entries {
			l.limiter.restore(e.row, b.record(e), contents.Tail)
		}
		b.free(q.memory)
		return nil
	})
}

// unread reports whether the spool has messages that must go before those that are waiting.
func (b *backlog) unread() bool { return b.cursor < b.tail }

// pending reports whether the backlog has work that time or the disk will move on.
func (b *backlog) pending() bool {
	return b.rewinding || b.current != nil || !b.next.empty() || b.problem != nil
}

// nextConfirmed returns the confirmed lane's next batch, or nil if none may go now.
func (q *Queue) nextConfirmed(now time.Time) *batch {
	l, backlog := &q.lanes[Confirmed], &q.backlog
	if !q.rewind() || backlog.next.bytes >= window {
		return nil
	}
	for backlog.unread() && !q.stopping {
		if b := q.read(now); b != nil {
			backlog.credit = min(backlog.credit+len(b.data)/catchUp, writeBytes)
			l.limiter.supersede(b)
			return b
		}
	}
	if backlog.unread() || l.waiting.Len() == 0 || l.waiting.Items()[0].storage == writing {
		return nil
	}
	b := l.popWaiting()
	backlog.cursor = b.number
	return b
}

// read moves the cursor to the next record, and returns it unless there is none or it is damaged.
func (q *Queue) read(now time.Time) *batch {
	l, backlog := &q.lanes[Confirmed], &q.backlog
	b, key := q.load(backlog.cursor, now)
	if key == 0 || key > backlog.tail { // a later one belongs to a write that is not done
		if b != nil {
			b.free(q.memory)
		}
		b, key = nil, backlog.tail
	}
	backlog.cursor = key
	if b == nil { // nothing will be put under the numbers that were passed
		l.put = max(l.put, key)
	}
	return b
}

// load returns the first record after a key, and its key. A damaged record gives no batch, and stays where it is.
func (q *Queue) load(after uint64, now time.Time) (b *batch, key uint64) {
	key, err := q.backlog.disk.Next(after, func(data []byte) (err error) {
		b, err = q.decodeBatch(data, now)
		return err
	})
	if err != nil && q.backlog.damage == nil {
		q.backlog.damage = err
	}
	if b != nil {
		b.number, b.storage = key, spooled
		b.charge(q.memory)
	}
	return b, key
}

// retire takes a confirmed batch off the disk, but for its parked messages, and settles its receipts.
func (q *Queue) retire(b *batch) {
	backlog := &q.backlog
	q.lanes[Confirmed].limiter.safe(b)
	switch parked := b.parkedEntries(); {
	case len(parked) > 0:
		q.park(b, parked)
		backlog.next.needed = append(backlog.next.needed, b.receipts...)
		return
	case b.storage == spooled:
		backlog.next.replace(b, nil)
	}
	backlog.settleInOrder(b.receipts)
}

func settle(receipts []message.Receipt) {
	for _, receipt := range receipts {
		receipt.Settle()
	}
}

// Problem says why acknowledgements are held back, and Damage what part of the disk cannot be read.
func (q *Queue) Problem() (problem, damage error) { return q.backlog.problem, q.backlog.damage }
