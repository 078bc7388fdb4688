package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/sluice-bridge/sluice/internal/message"
)

// The first bytes of the packets that this package reads or writes.
const (
	connack    = 0x20
	publish    = 0x30
	puback     = 0x40
	pubrec     = 0x50
	pubrel     = 0x62
	pubcomp    = 0x70
	unsuback   = 0xB0
	pingreq    = 0xC0
	pingresp   = 0xD0
	disconnect = 0xE0

	ackSize = 4
)

// ErrMalformed is returned for bytes that break the MQTT standard.
var ErrMalformed = errors.New("the broker sent a malformed packet")

var errShort = fmt.Errorf("%w: a PUBLISH ends inside its header", ErrMalformed)

// frame returns the size of the fixed header and of the whole packet that data
// starts with, or zeros if data ends before that is known.
func frame(data []byte) (header, size int, err error) {
	if len(data) < 2 {
		return 0, 0, nil
	}
	length, width := binary.Uvarint(data[1:min(len(data), 5)])
	if width > 0 {
		return 1 + width, 1 + width + int(length), nil
	}
	if len(data) >= 5 {
		return 0, 0, fmt.Errorf("%w: its length has more than four bytes", ErrMalformed)
	}
	return 0, 0, nil
}

// parser reads PUBLISH packets in place.
type parser struct {
	mqtt5   bool
	aliases [][]byte // by alias; as long as the maximum that we announced, plus one
}

// parse reads a PUBLISH whose body has length bytes. Body may lack the end of the payload.
func (p *parser) parse(into *message.Message, flags byte, body []byte, length int) error {
	*into = message.Message{QoS: flags >> 1 & 3, Retain: flags&1 != 0, Repeated: flags&8 != 0}
	topic, rest, ok := message.CutString(body)
	if !ok || into.QoS > 0 && len(rest) < 2 {
		return errShort
	}
	into.Topic = topic
	if into.QoS > 0 {
		into.PacketID, rest = binary.BigEndian.Uint16(rest), rest[2:]
		if into.PacketID == 0 || into.QoS == 3 {
			return fmt.Errorf("%w: a PUBLISH has QoS 3 or packet id 0", ErrMalformed)
		}
	}
	if p.mqtt5 {
		size, width := binary.Uvarint(rest[:min(len(rest), 4)])
		if width <= 0 || int(size) > len(rest)-width {
			return errShort
		}
		if size > 0 {
			if err := p.readProperties(into, rest[width:width+int(size)]); err != nil {
				return err
			}
		}
		rest = rest[width+int(size):]
	}
	if len(into.Topic) == 0 {
		return fmt.Errorf("%w: a PUBLISH has neither a topic nor a known alias", ErrMalformed)
	}
	into.Payload, into.Size = rest, uint32(len(rest)+length-len(body))
	return nil
}

func (p *parser) readProperties(into *message.Message, all message.Properties) (err error) {
	var property message.Property
	for rest := all; len(rest) > 0; {
		rest, err = rest.Next(&property)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		switch property.Kind {
		case message.PayloadFormat:
		case message.ExpiryInterval:
			// A broker rounds down what is left, so zero is "under a second".
			into.Expiry = max(property.Number, 1)
		case message.SubscriptionID:
			if into.SubscriptionID != 0 {
				into.Merged, into.Properties = true, all
			}
			into.SubscriptionID = property.Number
		case message.TopicAlias:
			if property.Number == 0 || int(property.Number) >= len(p.aliases) {
				return fmt.Errorf("%w: topic alias %d is beyond v5.topic_alias_maximum", ErrMalformed, property.Number)
			}
			if len(into.Topic) > 0 { // a new copy, since earlier messages of the batch may point at the old one
				p.aliases[property.Number] = append([]byte(nil), into.Topic...)
			}
			into.Topic = p.aliases[property.Number]
		default:
			into.Properties = all
		}
	}
	return nil
}

func appendAck(dst []byte, kind byte, id uint16) []byte {
	return append(dst, kind, 2, byte(id>>8), byte(id))
}
