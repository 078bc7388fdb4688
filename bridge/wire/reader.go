package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	bufferSize = 128 << 10 // also the limit on a packet other than PUBLISH
	batchLimit = 1024
)

// largeBuffers holds packets that do not fit a reader's own buffer.
var largeBuffers = sync.Pool{New: func() any { return new([]byte) }}

type reader struct {
	conn      *Conn
	parser    parser
	gather    time.Duration // how long the next read may wait for more
	enough    int           // the bytes that end a gathering early
	batch     message.Batch
	acks      []byte
	answers   []Answer
	hasQoS2   bool
	lastID    uint16
	connected bool
}

func newReader(c *Conn) *reader {
	return &reader{
		conn:   c,
		parser: parser{mqtt5: c.options.MQTT5, aliases: make([][]byte, c.options.MaxAlias+1)},
		batch:  message.Batch{Origin: c.options.Origin},
	}
}

// Read reads the socket, under the keepalive's deadline.
func (r *reader) Read(into []byte) (int, error) {
	socket := r.conn.Conn
	silence, since := time.Duration(r.conn.silence.Load()), time.Now()
	if silence > 0 {
		_ = socket.SetReadDeadline(since.Add(silence))
	}
	n, err := socket.Read(into)
	if err != nil && (errors.Is(err, os.ErrDeadlineExceeded) || silence > 0 && time.Since(since) >= silence) {
		err = ErrSilent
	}
	return n, err
}

// run reads until the connection fails.
func (r *reader) run() error {
	buffer, filled := make([]byte, bufferSize), 0
	for {
		n, readErr := r.Read(buffer[filled:])
		filled += n
		if filled == len(buffer) {
			r.conn.overrun.Store(true)
		}
		used, err := r.consume(buffer[:filled])
		if err == nil && used == 0 && filled == len(buffer) {
			used, err = filled, r.consumeLarge(buffer)
		}
		// What came before a fault is still good.
		r.passAnswers()
		if err := errors.Join(r.deliver(), err); err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
		filled = copy(buffer, buffer[used:filled])
		if gather := r.conn.options.Gather; gather != nil && filled == 0 { // the rest of a packet is never waited for
			gather(r.gather, r.enough)
		}
		r.gather = 0
	}
}

// consume takes the whole packets at the start of data.
func (r *reader) consume(data []byte) (used int, err error) {
	if !r.connected && len(data) > 0 && data[0] != connack {
		return 0, ErrNotMQTT
	}
	for {
		rest := data[used:]
		header, size, err := frame(rest)
		if size == 0 || size > len(rest) {
			return used, err
		}
		if rest[0]&0xF0 == publish {
			err = r.add(rest[0], rest[header:size], size-header)
		} else {
			err = r.control(rest[:size], rest[header:size])
		}
		if err == nil && len(r.batch.Messages) == batchLimit {
			err = r.deliver()
		}
		if err != nil {
			return used, err
		}
		used += size
	}
}

// consumeLarge takes the packet whose start fills the buffer.
func (r *reader) consumeLarge(start []byte) error {
	header, size, _ := frame(start)
	if start[0]&0xF0 != publish {
		return fmt.Errorf("%w: a control packet of %d bytes", ErrMalformed, size)
	}
	// What exceeds the limit by less than the buffer may be header, so it has to be read to tell.
	if size-len(start) > r.conn.options.MaxPayload {
		if _, err := io.CopyN(io.Discard, r, int64(size-len(start))); err != nil {
			return err
		}
		return r.skip(start[0], start[header:], size-header)
	}
	memory := r.conn.options.Budget
	if !memory.Reserve(r.conn.alive, size) {
		return r.conn.Err()
	}
	defer memory.Release(size)
	large := largeBuffers.Get().(*[]byte)
	defer largeBuffers.Put(large)
	packet := append(slices.Grow((*large)[:0], size), start...)[:size]
	*large = packet
	if _, err := io.ReadFull(r, packet[len(start):]); err != nil {
		return err
	}
	if err := r.add(packet[0], packet[header:], size-header); err != nil {
		return err
	}
	return r.deliver()
}

// skip adds an oversize message from its start. If its properties run past that,
// it is read without them: it must be acknowledged, or it would come back for ever.
func (r *reader) skip(flags byte, start []byte, length int) error {
	err := r.add(flags, start, length)
	if errors.Is(err, errShort) && r.parser.mqtt5 {
		r.parser.mqtt5 = false
		err = r.add(flags, start, length)
		r.parser.mqtt5 = true
	}
	return err
}

func (r *reader) add(flags byte, body []byte, length int) error {
	count := len(r.batch.Messages)
	messages := slices.Grow(r.batch.Messages, 1)[:count+1]
	m := &messages[count]
	if err := r.parser.parse(m, flags, body, length); err != nil {
		return err
	}
	r.batch.Messages = messages
	if int(m.Size) > r.conn.options.MaxPayload {
		m.Fate, m.Payload = message.TooLarge, nil
	}
	if m.QoS > 0 {
		if r.lastID != 0 && m.PacketID != r.lastID%65535+1 {
			r.conn.overrun.Store(true)
		}
		r.lastID = m.PacketID
	}
	switch m.QoS {
	case 1:
		r.acks = appendAck(r.acks, puback, m.PacketID)
	case 2:
		r.acks, r.hasQoS2 = appendAck(r.acks, pubrec, m.PacketID), true
	}
	return nil
}

func (r *reader) control(packet, body []byte) error {
	c := r.conn
	if packet[0] == pubrel && len(body) >= 2 {
		c.ledger.release(binary.BigEndian.Uint16(body))
		return nil
	}
	if r.takeAnswer(packet[0], body) {
		return nil
	}
	// Whoever waits for this packet may rely on earlier messages having been passed on.
	if err := r.deliver(); err != nil {
		return err
	}
	switch packet[0] {
	case pingresp:
		return nil
	case disconnect:
		return Dismissed{append(slices.Clip(body), 0)[0]} // no code means 0
	case unsuback:
		c.ledger.noteUnsuback()
	case connack:
		if len(body) < 2 || r.connected {
			return fmt.Errorf("%w: a CONNACK that is short or repeated", ErrMalformed)
		}
		if body[1] != 0 {
			return Refused{body[1]}
		}
		r.connected = true
		if body[0]&1 == 0 && c.options.Journal != nil {
			if err := c.options.Journal.Clear(); err != nil {
				return err
			}
		}
	}
	c.pass(packet)
	return nil
}

func (r *reader) deliver() error {
	if len(r.batch.Messages) == 0 {
		return nil
	}
	defer func() {
		r.batch.Messages, r.acks, r.hasQoS2 = r.batch.Messages[:0], r.acks[:0], false
	}()
	c := r.conn
	r.batch.Arrived = time.Now()
	if r.hasQoS2 && c.options.Journal != nil {
		if err := c.options.Journal.Begin(r.batch.Messages); err != nil {
			return err
		}
	}
	receipt, unanswered, accepted := c.ledger.open(r.acks, r.hasQoS2)
	if !accepted {
		return nil
	}
	r.batch.Receipt, r.batch.Window, r.batch.Prompt = receipt, message.WindowOpen, false
	if len(r.acks) > 0 {
		r.batch.Window = c.pacer.window(unanswered, r.batch.Arrived)
	}
	c.options.Receive(&r.batch)
	receipt.Settle()
	r.gather, r.enough = c.pacer.next(&r.batch), gatherBytes
	return nil
}
