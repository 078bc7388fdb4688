package render

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"unicode/utf8"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/message"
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
)

// maxEncoding is the longest encoding that Zenoh can send. A longer content type goes in the attachment.
const maxEncoding = 255

// describe gives a sample its encoding and its attachment: a list of name and
// value pairs in Zenoh's serialization, where each list and string starts with its length as a varint.
func describe(out *mesh.Samples, sample *mesh.Sample, m *message.Message, retained bool) {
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

// ReadAttachment returns the pairs of an attachment that Sluice wrote, or nil.
func ReadAttachment(data []byte) (pairs [][2]string) {
	count, width := binary.Uvarint(data)
	if width <= 0 {
		return nil
	}
	for data = data[width:]; count > 0; count-- {
		var pair [2]string
		for i := range pair {
			length, width := binary.Uvarint(data)
			if width <= 0 || length > uint64(len(data)-width) {
				return nil
			}
			pair[i], data = string(data[width:][:length]), data[width:][length:]
		}
		pairs = append(pairs, pair)
	}
	if len(data) > 0 {
		return nil
	}
	return pairs
}
