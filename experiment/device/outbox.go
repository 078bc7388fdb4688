package device

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
)

// unsaidWindow is how many messages may be unacknowledged at a broker that names no limit.
const unsaidWindow = 1000

// An outbox publishes in order, many messages to a write, within the broker's window. What it holds is lost with its connection.
type outbox struct {
	conn    *bridge.Conn
	mqtt5   bool
	waiting fifo.Queue[message.Message]
	bytes   int
	flying  map[uint16]string // the topic for each packet id
	window  int
	lastID  uint16
	packets []byte
}

func newOutbox(conn *bridge.Conn, mqtt5 bool) *outbox {
	return &outbox{conn: conn, mqtt5: mqtt5, flying: map[uint16]string{}, window: min(cmp.Or(conn.ReceiveMaximum, unsaidWindow), unsaidWindow)}
}

// add refuses what the broker would hang up on.
func (o *outbox) add(messages []message.Message) error {
	for _, m := range messages {
		switch size := m.RecordSize(); {
		case o.conn.MaxPacket > 0 && size > o.conn.MaxPacket:
			return fmt.Errorf("the broker takes packets of at most %d bytes", o.conn.MaxPacket)
		case m.Retain && o.conn.NoRetain:
			return errors.New("the broker keeps no retained messages: leave out retain")
		case o.bytes+size > maxWaiting:
			return errOverwhelmed
		}
		m.QoS, o.bytes = min(m.QoS, o.conn.MaxQoS), o.bytes+m.RecordSize()
		o.waiting.Push(m)
	}
	return nil
}

// flush takes the broker's answers, and writes what there is room for. Its error is a refusal: a lost connection shows by itself.
func (o *outbox) flush(answers []wire.Answer) (refusal error) {
	o.packets = o.packets[:0]
	for _, answer := range answers {
		switch {
		case answer.Refused():
			refusal = fmt.Errorf("the broker refused a device's message on %s with code 0x%02X: allow it in the broker's ACL", o.flying[answer.ID], answer.Code)
		case answer.Received:
			o.packets = wire.AppendRelease(o.packets, answer.ID)
			continue
		}
		delete(o.flying, answer.ID)
	}
	for o.waiting.Len() > 0 && len(o.flying) < o.window {
		m := o.waiting.Pop()
		o.bytes -= m.RecordSize()
		head := wire.Publish{QoS: m.QoS, Retain: m.Retain}
		if m.QoS > 0 {
			head.ID = o.nextID()
			o.flying[head.ID] = string(m.Topic)
		}
		o.packets = wire.AppendPublish(o.packets, head, o.mqtt5, m.Topic, m.Payload, m.Properties)
	}
	if len(o.packets) > 0 {
		_ = o.conn.Wire().Send(o.packets)
	}
	return refusal
}

func (o *outbox) nextID() uint16 {
	for {
		o.lastID = wire.FirstPacketID + (o.lastID+1)%wire.PacketIDs
		if o.flying[o.lastID] == "" {
			return o.lastID
		}
	}
}
