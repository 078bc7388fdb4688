package render

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// Names in an attachment. A user property whose name starts with "mqtt." gains
// userPrefix, so that a device cannot pass one off as Sluice's.
const (
	ownPrefix       = "mqtt."
	userPrefix      = "mqtt.user."
	RetainName      = "mqtt.retain"
	ResponseName    = "mqtt.response_topic"
	CorrelationName = "mqtt.correlation_data"
	messageIDName   = "mqtt.message_id"
	contentTypeName = "mqtt.content_type"
	stampName       = "mqtt.stamp"
	// EmptyName marks a query whose payload is empty on purpose.
	EmptyName = "mqtt.empty"
)

// maxEncoding is the longest encoding that Zenoh can send. A longer content type goes in the attachment.
const maxEncoding = 255

// describe gives a sample its encoding and its attachment: a list of name and
// value pairs in Zenoh's serialization, where each list and string starts with its length as a varint.
func describe(out *mesh.Samples, sample *mesh.Sample, m *message.Message, retained bool, stamp []byte) {
	// The count comes first and is known last, so it is written into the end of a gap.
	const gap = binary.MaxVarintLen32
	start, count := len(out.Data)+gap, 0
	data := append(out.Data, make([]byte, gap)...)
	add := func(prefix string, name, value []byte) {
		data = append(append(binary.AppendUvarint(data, uint64(len(prefix)+len(name))), prefix...), name...)
		data = append(binary.AppendUvarint(data, uint64(len(value))), value...)
		count++
	}
	if retained {
		add(RetainName, nil, []byte("true"))
	}
	var encoding []byte
	for property := range m.Properties.All {
		switch property.Kind {
		case message.UserProperty:
			prefix := ""
			if bytes.HasPrefix(property.Name, []byte(ownPrefix)) {
				prefix = userPrefix
			}
			add(prefix, property.Name, property.Value)
		case message.ResponseTopic:
			add(ResponseName, nil, property.Value)
		case message.CorrelationData:
			add(CorrelationName, nil, property.Value)
		case message.ContentType:
			if len(property.Value) <= maxEncoding && utf8.Valid(property.Value) {
				encoding = property.Value
			} else {
				add(contentTypeName, nil, property.Value)
			}
		}
	}
	if stamp != nil {
		add(stampName, nil, stamp)
	}
	if m.ID != 0 {
		var raw [8]byte
		var digits [16]byte
		binary.BigEndian.PutUint64(raw[:], m.ID)
		hex.Encode(digits[:], raw[:])
		add(messageIDName, nil, digits[:])
	}
	if count > 0 {
		var prefix [gap]byte
		width := binary.PutUvarint(prefix[:], uint64(count))
		copy(data[start-width:], prefix[:width])
		sample.Attachment = mesh.Span{Offset: uint32(start - width), Length: uint32(len(data) - start + width)}
	}
	out.Data = data
	sample.Encoding = out.Extend(append(data, encoding...))
}

// Describe returns the encoding and the attachment of a message that is no sample, such as an answer.
func Describe(m *message.Message) (encoding, attachment []byte) {
	var out mesh.Samples
	var sample mesh.Sample
	describe(&out, &sample, m, m.Retain, nil)
	return out.Bytes(sample.Encoding), out.Bytes(sample.Attachment)
}

// AppendAttachment appends an attachment with some pairs.
func AppendAttachment(dst []byte, pairs [][2]string) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(pairs)))
	for _, pair := range pairs {
		for _, s := range pair {
			dst = append(binary.AppendUvarint(dst, uint64(len(s))), s...)
		}
	}
	return dst
}

var errAttachment = errors.New("its attachment is not a list of names and values: leave it out, or serialize a list of pairs")

// eachPair passes on the pairs of an attachment, until one is refused.
func eachPair(data []byte, take func(name, value []byte) error) error {
	count, width := binary.Uvarint(data)
	if width <= 0 {
		return errAttachment
	}
	for data = data[width:]; count > 0; count-- {
		var pair [2][]byte
		for i := range pair {
			length, width := binary.Uvarint(data)
			if width <= 0 || length > uint64(len(data)-width) {
				return errAttachment
			}
			pair[i], data = data[width:][:length], data[width:][length:]
		}
		if err := take(pair[0], pair[1]); err != nil {
			return err
		}
	}
	if len(data) > 0 {
		return errAttachment
	}
	return nil
}

// ReadAttachment returns the pairs of an attachment, or nil if it is no such list.
func ReadAttachment(data []byte) (pairs [][2]string) {
	if eachPair(data, func(name, value []byte) error {
		pairs = append(pairs, [2]string{string(name), string(value)})
		return nil
	}) != nil {
		return nil
	}
	return pairs
}

// Description is what an attachment says that is no MQTT property.
type Description struct {
	Retain, Empty bool
	Stamp         []byte
}

// DefaultEncoding is what Zenoh reports for a sample that has none. Before a semicolon it stands for one that Zenoh does not know.
const DefaultEncoding = "zenoh/bytes"

// Read undoes describe: it appends the MQTT 5 properties for a sample's encoding and attachment. A broker
// hangs up on properties that break the standard, so those are an error.
func Read(dst message.Properties, encoding, attachment []byte) (_ message.Properties, d Description, err error) {
	var seen [message.CorrelationData + 1]bool
	once := func(kind byte, name string, value []byte, valid bool) error {
		if seen[kind] || !valid {
			return fmt.Errorf("its %s is given twice, or is not one that MQTT allows", name)
		}
		seen[kind], dst = true, dst.With(kind, value)
		return nil
	}
	if len(attachment) > 0 {
		err = eachPair(attachment, func(name, value []byte) error {
			switch string(name) {
			case RetainName:
				d.Retain = bytes.EqualFold(value, []byte("true"))
			case EmptyName:
				d.Empty = true
			case stampName:
				d.Stamp = value
			case messageIDName:
			case ResponseName:
				return once(message.ResponseTopic, ResponseName, value, topic.ValidName(value))
			case CorrelationName:
				return once(message.CorrelationData, CorrelationName, value, len(value) <= math.MaxUint16)
			case contentTypeName:
				return once(message.ContentType, contentTypeName, value, topic.ValidText(value))
			default:
				if !topic.ValidText(name) || !topic.ValidText(value) {
					return fmt.Errorf("its attachment's %.100q is not plain text, as an MQTT user property has to be", name)
				}
				dst = dst.WithUser(bytes.TrimPrefix(name, []byte(userPrefix)), value)
			}
			return nil
		})
	}
	if len(encoding) > 0 && err == nil && !seen[message.ContentType] {
		contentType := bytes.TrimPrefix(encoding, []byte(DefaultEncoding+";"))
		err = once(message.ContentType, "encoding", contentType, topic.ValidText(contentType))
	}
	return dst, d, err
}
