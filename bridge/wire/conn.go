// Package wire is the receive path. It sits between a socket and an MQTT client
// library, takes PUBLISH and PUBREL off the stream in batches, acknowledges them,
// and hands every other packet through.
package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Options describes a connection.
type Options struct {
	MQTT5      bool
	MaxPayload int // larger payloads are skipped, and their messages marked message.TooLarge
	MaxAlias   int
	Origin     message.Origin
	// Receive is called from one goroutine. While it blocks, nothing is read.
	Receive func(*message.Batch)
	// Journal makes QoS 2 exact. Without one, a redelivery is passed on again.
	Journal Journal
	// Budget is charged for packets that do not fit the reader's own buffer.
	Budget *budget.Budget
	// Gather, if set, is the Gather of the socket under the connection. BatchDelay is the most that it is given.
	Gather         func(delay time.Duration, enough int)
	BatchDelay     time.Duration
	ReceiveMaximum int // as announced, or zero
}

// Errors that end a connection.
var (
	ErrNotMQTT = errors.New("the first answer was not an MQTT CONNACK")
	ErrSilent  = errors.New("the broker fell silent")
	// ErrClosed is not net.ErrClosed, which paho.mqtt.golang would ignore.
	ErrClosed = errors.New("the connection was closed")
)

// Refused is a CONNACK that said no, with its code in either version's numbering.
type Refused struct{ Code byte }

func (e Refused) Error() string {
	return fmt.Sprintf("the broker refused the connection with code 0x%02X", e.Code)
}

// Dismissed is a DISCONNECT from the broker.
type Dismissed struct{ Code byte }

func (e Dismissed) Error() string {
	return fmt.Sprintf("the broker ended the connection with code 0x%02X", e.Code)
}

// lingerTime bounds the wait for the broker's end of a close.
const lingerTime = time.Second

// Conn is the net.Conn that the client library uses.
//
// Keepalive is here too. A library would take a reader that is held up by
// back-pressure for a dead broker, whereas here only a wait for the socket counts.
type Conn struct {
	net.Conn
	options Options
	ledger  ledger
	pacer   pacer // the reader's

	control chan []byte // packets for the library
	unread  []byte

	writing sync.Mutex
	pieces  []byte // of the packet that the library is writing

	silence  atomic.Int64 // how long a read may wait, in nanoseconds
	overrun  atomic.Bool
	answered [2]atomic.Pointer[func([]Answer) Pause] // see OnAnswers
	ping     *time.Ticker
	alive    context.Context
	end      context.CancelCauseFunc
	workers  sync.WaitGroup
	read     chan struct{} // closed when the reader has ended
}

// Open starts reading from socket. The connection must be closed.
func Open(socket net.Conn, options Options) *Conn {
	c := &Conn{Conn: socket, options: options, control: make(chan []byte, 64), read: make(chan struct{}), ping: time.NewTicker(time.Hour)}
	if options.Budget == nil {
		c.options.Budget = budget.New(0)
	}
	c.ping.Stop()
	c.pacer.delay, c.pacer.asked = options.BatchDelay, options.ReceiveMaximum
	c.ledger.wake = nudge.New()
	c.alive, c.end = context.WithCancelCause(context.Background())
	c.workers.Go(func() {
		defer close(c.read)
		c.fail(newReader(c).run())
	})
	c.workers.Go(c.answer)
	return c
}

// KeepAlive starts pinging, and ends the connection if the broker is silent for one and a half intervals.
func (c *Conn) KeepAlive(interval time.Duration) {
	if interval > 0 {
		c.silence.Store(int64(interval * 3 / 2))
		_ = c.SetReadDeadline(time.Now().Add(interval * 3 / 2))
		c.ping.Reset(interval / 2)
	}
}

// HintWindow gives the number of unacknowledged messages at which the broker may stop sending.
func (c *Conn) HintWindow(size int) { c.pacer.hint.Store(int64(size)) }

// Read returns the packets that are the library's.
func (c *Conn) Read(into []byte) (int, error) {
	if len(c.unread) == 0 {
		select {
		case c.unread = <-c.control:
		case <-c.alive.Done():
			select {
			case c.unread = <-c.control:
			default:
				return 0, c.Err()
			}
		}
	}
	n := copy(into, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Lock starts a packet that paho.golang writes in pieces.
func (c *Conn) Lock() { c.writing.Lock() }

// Unlock sends the packet as one write. A failure ends the connection.
func (c *Conn) Unlock() {
	c.write(c.pieces)
	c.pieces = c.pieces[:0]
	c.writing.Unlock()
}

// Write takes a piece from paho.golang, or a whole packet from paho.mqtt.golang.
func (c *Conn) Write(data []byte) (int, error) {
	switch {
	case c.options.MQTT5:
		c.pieces = append(c.pieces, data...)
	case bytes.Equal(data, []byte{pingreq, 0}): // its own pings cannot be turned off
		c.pass([]byte{pingresp, 0})
	default:
		c.send(data)
	}
	return len(data), c.Err()
}

func (c *Conn) send(packets []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.write(packets)
}

func (c *Conn) write(packets []byte) {
	if _, err := c.Conn.Write(packets); err != nil {
		// The reader may be about to find a DISCONNECT, which says why.
		c.awaitReader(lingerTime / 10)
		c.fail(err)
	}
}

func (c *Conn) pass(packet []byte) {
	select {
	case c.control <- bytes.Clone(packet):
	case <-c.alive.Done():
	}
}

// SetDeadline does nothing: the deadlines are keepalive's.
func (c *Conn) SetDeadline(time.Time) error { return nil }

func (c *Conn) fail(cause error) {
	c.end(cause)
	_ = c.Conn.Close()
}

func (c *Conn) awaitReader(limit time.Duration) {
	select {
	case <-c.read:
	case <-time.After(limit):
	}
}

// Close ends the connection. It first lets the broker close its end after a
// DISCONNECT, since a close with unread data is a reset, which can discard the last acks.
func (c *Conn) Close() error {
	c.Pause()
	c.end(ErrClosed)
	c.awaitReader(lingerTime)
	_ = c.Conn.Close()
	return nil
}

// Abort ends the connection at once.
func (c *Conn) Abort() { c.fail(ErrClosed) }

// Wait returns once an ended connection's goroutines have ended, and Receive has returned.
func (c *Conn) Wait() {
	c.workers.Wait()
	c.ping.Stop()
}

// Pause stops intake for good: later messages are neither passed on nor acknowledged.
func (c *Conn) Pause() {
	c.ledger.mutex.Lock()
	defer c.ledger.mutex.Unlock()
	c.ledger.paused = true
}

// Overrun reports whether the broker may have had more for this connection than its socket
// took: a read has found a whole buffer waiting, or packet ids have skipped.
func (c *Conn) Overrun() bool { return c.overrun.Load() }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.alive.Done() }

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error { return context.Cause(c.alive) }
