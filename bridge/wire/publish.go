package wire

import (
	"encoding/binary"
	"math/bits"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// The library waits for each acknowledgement on a goroutine of its own. Publishing in bulk goes past it, as receiving does.

// Bulk publishing has two ranges of PacketIDs ids each, from FirstPacketID on. The library's own count up from 1.
const (
	FirstPacketID = 1 << 15
	PacketIDs     = 1 << 14
)

// Answer is a broker's word on a PUBLISH or a PUBREL.
type Answer struct {
	ID uint16
	// Received is true of a PUBREC, after which the message has to be released.
	Received bool
	Code     byte
	Reason   string // if the broker gave one for a refusal
}

// Refused reports whether the broker did not take the message.
func (a Answer) Refused() bool { return a.Code >= 0x80 }

// Pause lets the next read wait for some answers, for at most some time.
type Pause struct {
	Answers int
	Longest time.Duration
}

// OnAnswers has the answers of each read passed to the user of a range of ids, who picks out its own. It must not block.
func (c *Conn) OnAnswers(idRange int, receive func([]Answer) Pause) {
	c.answered[idRange].Store(&receive)
}

// Send writes whole packets.
func (c *Conn) Send(packets []byte) error {
	c.send(packets)
	return c.Err()
}

// takeAnswer reports whether a packet is an answer to bulk publishing.
func (r *reader) takeAnswer(kind byte, body []byte) bool {
	if kind != puback && kind != pubrec && kind != pubcomp || len(body) < 2 || r.conn.answered[0].Load() == nil && r.conn.answered[1].Load() == nil {
		return false
	}
	answer := Answer{ID: binary.BigEndian.Uint16(body), Received: kind == pubrec}
	if len(body) > 2 && kind != pubcomp { // which at worst says that the message was released before
		answer.Code = body[2]
	}
	const reasonString = 0x1F
	if _, width := binary.Uvarint(body[min(len(body), 3):]); width > 0 && len(body) > 3+width && body[3+width] == reasonString {
		reason, _, _ := message.CutString(body[4+width:])
		answer.Reason = string(reason)
	}
	r.answers = append(r.answers, answer)
	return true
}

func (r *reader) passAnswers() {
	for i := range r.conn.answered {
		if receive := r.conn.answered[i].Load(); receive != nil && len(r.answers) > 0 {
			const answerBytes = 4 // at least
			pause := (*receive)(r.answers)
			r.gather, r.enough = pause.Longest, min(answerBytes*pause.Answers, gatherBytes)
		}
	}
	r.answers = r.answers[:0]
}

// Publish is the head of a PUBLISH packet.
type Publish struct {
	ID               uint16
	QoS              byte
	Retain, Repeated bool
}

// AppendPublish appends a packet. Its properties are the pieces given, and are left out without MQTT 5.
func AppendPublish(dst []byte, head Publish, mqtt5 bool, topic, payload []byte, properties ...[]byte) []byte {
	flags, size, inProperties := publish|head.QoS<<1, 2+len(topic)+len(payload), 0
	if head.Retain {
		flags |= 1
	}
	if head.Repeated {
		flags |= 8
	}
	if head.QoS > 0 {
		size += 2
	}
	if mqtt5 {
		for _, piece := range properties {
			inProperties += len(piece)
		}
		size += max(1, (bits.Len(uint(inProperties))+6)/7) + inProperties
	}
	dst = message.AppendString(binary.AppendUvarint(append(dst, flags), uint64(size)), topic)
	if head.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, head.ID)
	}
	if mqtt5 {
		dst = binary.AppendUvarint(dst, uint64(inProperties))
		for _, piece := range properties {
			dst = append(dst, piece...)
		}
	}
	return append(dst, payload...)
}

// AppendRelease appends a PUBREL.
func AppendRelease(dst []byte, id uint16) []byte { return appendAck(dst, pubrel, id) }
