package forward

import (
	"encoding/binary"

	"github.com/sluice-bridge/sluice/internal/message"
)

// A record is a message as it waits: in a queue, in the spool, held by a rate cap
// or cached. It is kept as MQTT gave it, since it is judged again when it leaves.
//
// This layout is a stored format. Numbers are little-endian.
//
//	0  flags: QoS in bits 0 and 1, retain in bit 2
//	1  length of the topic (2), of the properties (4) and of the payload (4)
//	11 expiry in seconds (4), arrival in Unix nanoseconds (8), message id (8)
//	31 topic, properties, payload
const (
	recordHeader = 31
	retainBit    = 4
)

var little = binary.LittleEndian

func appendRecord(dst []byte, m *message.Message, arrived int64) []byte {
	var header [recordHeader]byte
	if header[0] = m.QoS; m.Retain {
		header[0] |= retainBit
	}
	little.PutUint16(header[1:], uint16(len(m.Topic)))
	little.PutUint32(header[3:], uint32(len(m.Properties)))
	little.PutUint32(header[7:], uint32(len(m.Payload)))
	little.PutUint32(header[11:], m.Expiry)
	little.PutUint64(header[15:], uint64(arrived))
	little.PutUint64(header[23:], m.ID)
	return append(append(append(append(dst, header[:]...), m.Topic...), m.Properties...), m.Payload...)
}

// recordSize is the size of the record whose header data starts with.
func recordSize(data []byte) int {
	return recordHeader + int(little.Uint16(data[1:])) + int(little.Uint32(data[3:])) + int(little.Uint32(data[7:]))
}

// readRecord reads the record that data starts with.
func readRecord(data []byte, into *message.Message) (arrived int64, size int) {
	topicEnd := recordHeader + int(little.Uint16(data[1:]))
	propertiesEnd := topicEnd + int(little.Uint32(data[3:]))
	size = propertiesEnd + int(little.Uint32(data[7:]))
	into.Topic, into.Properties, into.Payload = data[recordHeader:topicEnd], data[topicEnd:propertiesEnd], data[propertiesEnd:size]
	into.QoS, into.Retain = data[0]&3, data[0]&retainBit != 0
	into.Expiry, into.ID = little.Uint32(data[11:]), little.Uint64(data[23:])
	return int64(little.Uint64(data[15:])), size
}
