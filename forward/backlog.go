package forward

import (
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// Messages go to the spool once nothing has been confirmed for spoolAfter, or
	// they have waited spoolAge. A broker keeps little for a subscriber that does not ack.
	spoolAfter = 100 * time.Millisecond
	spoolAge   = time.Second
	// catchUp is a backlog so short that new messages may wait spoolAfter for its end.
	catchUp = 16 << 20
	// tidyEvery paces the removal of confirmed records, where no ack depends on it.
	tidyEvery = 100 * time.Millisecond
	diskRetry = 500 * time.Millisecond
)

// backlog is a confirmed lane's use of the spool, and the one place where it settles
// receipts. A QoS 0 lane has a nil backlog, on which the methods that it calls do nothing.
type backlog struct {
	queue  *spool.Queue
	cursor uint64 // records up to here have been in flight
	unread int    // about how many bytes lie beyond the cursor; at least catchUp if unknown

	// parked holds the rows in error whose messages lie behind the cursor.
	parked map[string]bool
	rewind bool

	change   *spool.Change // removals and held values that are not on disk yet
	settling []message.Receipt
	tidyAt   time.Time
	retryAt  time.Time
}

func newBacklog(queue *spool.Queue) *backlog {
	return &backlog{queue: queue, unread: catchUp, parked: map[string]bool{}, change: spool.NewChange()}
}

// ahead reports whether the spool has messages that must go before those that are waiting.
func (b *backlog) ahead() bool { return b != nil && (b.cursor < b.queue.Tail() || b.rewind) }

func (b *backlog) busy(l *lane) bool {
	return b != nil && (len(b.settling) > 0 || b.dirty(l) || b.unsafe(l) != nil)
}

func (b *backlog) dirty(l *lane) bool {
	return len(b.change.Records)+len(b.change.Held)+len(l.limiter.dirty) > 0
}

// next reads the next record, or returns nil.
func (b *backlog) next(l *lane, now time.Time) (p *parcel) {
	if b.rewind {
		// What is in flight or confirmed must be off the disk first, or it would be read again.
		if l.flight.Len() > 0 || !b.flush(l, now) {
			return nil
		}
		b.cursor, b.unread, b.rewind = 0, catchUp, false
		clear(b.parked)
	}
	for p == nil && b.cursor < b.queue.Tail() {
		var err error
		if b.cursor, err = b.queue.Next(b.cursor, func(key uint64, data []byte) (err error) {
			if p, err = decodeParcel(data, l.forwarder.accounts); err == nil {
				p.key, b.unread = key, b.unread-len(data)
			}
			return err
		}); err != nil {
			l.forwarder.noteDamage(err) // the record stays where it is
		}
	}
	if b.cursor == b.queue.Tail() {
		b.unread = 0
	}
	return p
}

// park keeps an item of a spooled parcel on the disk. Its route is nil if its bridge is gone.
func (b *backlog) park(p *parcel, it item, route *Route) {
	if p.parked = append(p.parked, it); route != nil {
		b.parked[route.ID] = true
	}
}

// reconsider reads the spool again if a row that kept messages there is no longer in error.
func (b *backlog) reconsider(routes *Routes) {
	if b == nil {
		return
	}
	for id := range b.parked {
		b.rewind = b.rewind || !routes.failing[id]
	}
}

// release takes over a confirmed parcel's receipts, and its removal from the spool.
func (b *backlog) release(p *parcel) {
	if b == nil {
		return
	}
	b.settling = append(b.settling, p.receipts...)
	var total int64
	for _, count := range p.spooled {
		total += count
	}
	if p.key == 0 || total > 0 && total == int64(len(p.parked)) {
		return
	}
	var data []byte
	var kept map[string]int64
	if len(p.parked) > 0 {
		data, kept = p.encode(p.parked)
	}
	b.change.Records[p.key] = data
	for account, count := range p.spooled {
		b.change.Counts[account] += kept[account] - count
	}
}

// flush writes removals and held values. It comes before any ack: a held value has no
// other home, and a record left behind would come back after a crash, later than newer ones.
func (b *backlog) flush(l *lane, now time.Time) bool {
	if b == nil || !b.dirty(l) {
		return true
	}
	if now.Before(b.retryAt) {
		return false
	}
	l.limiter.collect(b.change.Held)
	if !b.commit(l, b.change, now) {
		return false
	}
	b.change, b.tidyAt = spool.NewChange(), now.Add(tidyEvery)
	return true
}

func (b *backlog) commit(l *lane, change *spool.Change, now time.Time) bool {
	err := b.queue.Commit(change)
	if err != nil {
		b.retryAt = now.Add(diskRetry)
	}
	l.forwarder.noteSpool(l.id, err)
	return err == nil
}

// relieve spools what the mesh is not taking, and settles whatever is safe.
func (b *backlog) relieve(l *lane, now time.Time) {
	oldest := b.unsafe(l)
	if oldest == nil && l.waiting.Len() > 0 {
		oldest = l.waiting.Items()[0]
	}
	late := false
	if oldest != nil {
		age := now.Sub(oldest.since)
		late = l.line.stalled(now, spoolAfter) || age > spoolAge || b.ahead() && (b.unread >= catchUp || age > spoolAfter)
	}
	if late || len(b.settling) > 0 || now.After(b.tidyAt) {
		// A failed removal risks only a repeat, so it does not hold up the acks.
		if !b.flush(l, now) && len(b.change.Held)+len(l.limiter.dirty) > 0 {
			return
		}
	}
	if late {
		b.append(l, now)
	} else if oldest == nil && !b.dirty(l) {
		l.forwarder.noteSpool(l.id, nil)
	}
	for _, receipt := range b.settling {
		receipt.Settle()
	}
	clear(b.settling)
	b.settling = b.settling[:0]
}

// unsafe returns the oldest parcel in flight that is not on disk, or nil.
func (b *backlog) unsafe(l *lane) *parcel {
	for _, p := range l.flight.Items() {
		if p.onlyInMemory() {
			return p
		}
	}
	return nil
}

// append writes what is in flight and then what is waiting, as far as there is room.
// Parcels in flight stay there, since the link may yet confirm them.
func (b *backlog) append(l *lane, now time.Time) {
	if now.Before(b.retryAt) {
		return
	}
	var parcels []*parcel
	for _, p := range l.flight.Items() {
		if p.onlyInMemory() {
			parcels = append(parcels, p)
		}
	}
	inFlight := len(parcels)
	parcels = append(parcels, l.waiting.Items()...)

	change, first, size := spool.NewChange(), b.queue.Tail()+1, 0
	var full error
	for i, p := range parcels {
		if full = b.queue.Admit(size, len(p.data)); full != nil {
			parcels = parcels[:i]
			break
		}
		var data []byte
		data, p.spooled = p.encode(p.items)
		change.Records[first+uint64(i)], size = data, size+len(data)
		for account, count := range p.spooled {
			change.Counts[account] += count
		}
	}
	if len(parcels) > 0 && !b.commit(l, change, now) {
		return
	}
	if full != nil {
		l.forwarder.noteSpool(l.id, full)
	}
	for i, p := range parcels {
		b.settling, p.receipts = append(b.settling, p.receipts...), p.receipts[:0]
		if i < inFlight {
			p.key, b.cursor = first+uint64(i), first+uint64(i)
		} else {
			b.unread += len(change.Records[first+uint64(i)])
			l.waiting.Pop().recycle()
		}
	}
}

func heldBack(cause error) error {
	return fmt.Errorf("%w; until then nothing unconfirmed is acknowledged, and the broker keeps what it can", cause)
}
