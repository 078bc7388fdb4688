package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Journal remembers one session's QoS 2 messages across connections and restarts.
// Each method returns once its change is on disk.
type Journal interface {
	// Begin gives each QoS 2 message its ID, and marks as message.Surplus those that are done already.
	Begin([]message.Message) error
	// Advance marks some packet ids as done, and forgets those that the broker has released.
	Advance(done, released []uint16) error
	// Clear forgets everything, because the broker has lost the session.
	Clear() error
}

// ledger keeps acknowledgements back until their batch, and every earlier one, is settled.
type ledger struct {
	mutex    sync.Mutex
	receipts fifo.Queue[receipt]
	first    uint64       // the number of the oldest receipt
	withheld bytes.Buffer // the receipts' acks
	due      []byte       // acks to write
	released []uint16     // PUBRELs to answer
	hasQoS2  bool
	paused   bool
	muted    bool
	wake     nudge.Chan

	// These count messages of QoS 1 and 2, to tell how full the broker's window is.
	received, settled, written int
	unreleased                 int // QoS 2 messages between PUBREC and PUBCOMP
	receivedAtUnsuback         int
	mostOpen                   int

	flushing sync.Mutex
	spare    []byte
}

type receipt struct{ holds, size int }

// open returns a receipt with one hold on it, and how many messages the broker now awaits an
// answer to. It accepts nothing once intake is paused. That is one step, so that
// a Drain after Pause waits for every batch that is passed on.
func (l *ledger) open(acks []byte, hasQoS2 bool) (_ message.Receipt, unanswered int, accepted bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.paused || len(acks) == 0 {
		return message.Receipt{}, 0, !l.paused
	}
	l.withheld.Write(acks)
	l.receipts.Push(receipt{holds: 1, size: len(acks)})
	l.hasQoS2 = l.hasQoS2 || hasQoS2
	l.received += len(acks) / ackSize
	l.mostOpen = max(l.mostOpen, l.received-l.settled)
	return message.Receipt{Ledger: l, Number: l.first + uint64(l.receipts.Len()-1)}, l.received - l.written + l.unreleased, true
}

func (l *ledger) Hold(number uint64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.receipts.Items()[number-l.first].holds++
}

func (l *ledger) Settle(number uint64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.receipts.Items()[number-l.first].holds--
	for l.receipts.Len() > 0 && l.receipts.Items()[0].holds == 0 {
		size := l.receipts.Pop().size
		l.due = append(l.due, l.withheld.Next(size)...)
		l.first++
		l.settled += size / ackSize
		l.wake.Send()
	}
}

func (l *ledger) release(id uint16) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(l.released) <= 1<<16 { // more than every id at once is a broken broker
		l.released = append(l.released, id)
	}
	l.wake.Send()
}

func (l *ledger) noteUnsuback() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.receivedAtUnsuback = l.received
}

// answer writes acks and pings, so that neither the reader nor whoever settles waits for the socket.
func (c *Conn) answer() {
	for {
		select {
		case <-c.ledger.wake:
			c.flush()
		case <-c.ping.C:
			c.send([]byte{pingreq, 0})
		case <-c.alive.Done():
			return
		}
	}
}

// flush journals and writes what is due, and reports whether nothing is left.
func (c *Conn) flush() (idle bool) {
	l := &c.ledger
	l.flushing.Lock()
	defer l.flushing.Unlock()

	l.mutex.Lock()
	if l.muted {
		l.mutex.Unlock()
		return true
	}
	out, released, hasQoS2 := l.due, l.released, l.hasQoS2
	l.due, l.released, idle = l.spare[:0], nil, l.receipts.Len() == 0
	l.mutex.Unlock()

	count := len(out) / ackSize
	var done []uint16
	for ack := out; hasQoS2 && len(ack) > 0; ack = ack[ackSize:] {
		if ack[0] == pubrec {
			done = append(done, binary.BigEndian.Uint16(ack[2:]))
		}
	}
	if c.options.Journal != nil && len(done)+len(released) > 0 {
		if err := c.options.Journal.Advance(done, released); err != nil {
			c.fail(err)
		}
	}
	for _, id := range released {
		out = appendAck(out, pubcomp, id)
	}
	if len(out) > 0 && c.Err() == nil {
		c.send(out)
	}
	l.spare = out

	l.mutex.Lock()
	l.written += count
	l.unreleased = max(0, l.unreleased+len(done)-len(released))
	l.mutex.Unlock()
	return idle
}

// Drain waits until every batch is settled and, if the connection lives, acknowledged.
func (c *Conn) Drain(ctx context.Context) error {
	for !c.flush() {
		if !nudge.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// Mute writes the acks that are due, and then no more acks or pings, while intake goes on.
//
// It prepares a takeover. A broker that closes a socket with unread data resets it, which discards
// what it had yet to send, and it is not known which of the last acks it has read.
func (c *Conn) Mute() {
	c.flush()
	c.ping.Stop()
	c.silence.Store(0)
	l := &c.ledger
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.muted = true
}

// Unanswered returns the packet ids of the messages that were passed on, and whose acks were not written.
func (c *Conn) Unanswered() (ids []uint16) {
	l := &c.ledger
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for ack := range slices.Chunk(slices.Concat(l.due, l.withheld.Bytes()), ackSize) {
		ids = append(ids, binary.BigEndian.Uint16(ack[2:]))
	}
	return ids
}

// SawQoS2 reports whether a QoS 2 message came on this connection.
func (c *Conn) SawQoS2() bool {
	c.ledger.mutex.Lock()
	defer c.ledger.mutex.Unlock()
	return c.ledger.hasQoS2
}

// Probe measures the broker's window around one UNSUBSCRIBE, which roundTrip makes.
// When the broker answered, at most inFlight messages awaited our ack, in a window of at least size.
func (c *Conn) Probe(roundTrip func() error) (inFlight, size int, err error) {
	l := &c.ledger
	l.mutex.Lock()
	finished := l.written - l.unreleased
	l.mutex.Unlock()
	err = roundTrip()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.receivedAtUnsuback - finished, max(l.mostOpen, 1), err
}
