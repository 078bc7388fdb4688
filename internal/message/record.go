package message

import "encoding/binary"

// Record is a message as it waits: in a queue, in the spool, held by a rate cap or
// cached. It is kept as its source gave it, since it is judged again when it leaves.
// A Record may run on past its end, into the next one.
//
// This layout is a stored format. Numbers are little-endian.
//
//	0  flags: QoS in bits 0 and 1, retain in bit 2
//	1  length of the topic (2), of the properties (4) and of the payload (4)
//	11 expiry in seconds (4), arrival in Unix nanoseconds (8), message id (8)
//	31 topic, properties, payload
type Record []byte

const (
	recordHeader = 31
	retainBit    = 4
)

var little = binary.LittleEndian

// RecordSize is the size of the message's record.
func (m *Message) RecordSize() int {
	return recordHeader + len(m.Topic) + len(m.Properties) + len(m.Payload)
}

// AppendRecord appends the message's record.
func (m *Message) AppendRecord(dst []byte, arrived int64) []byte {
	header := [recordHeader]byte{m.QoS}
	if m.Retain {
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

// Whole reports whether r holds all of the record that it starts with.
func (r Record) Whole() bool { return len(r) >= recordHeader && len(r) >= r.Size() }

// Size is the length of the record.
func (r Record) Size() int {
	return recordHeader + int(little.Uint16(r[1:])) + int(little.Uint32(r[3:])) + int(little.Uint32(r[7:]))
}

// Topic is the message's topic.
func (r Record) Topic() []byte { return r[recordHeader:][:little.Uint16(r[1:])] }

// Arrived is when the message came, in Unix nanoseconds.
func (r Record) Arrived() int64 { return int64(little.Uint64(r[15:])) }

// ID is the message's id.
func (r Record) ID() uint64 { return little.Uint64(r[23:]) }

// Read sets the fields of a message that a record keeps. Its slices point into the record.
func (r Record) Read(into *Message) {
	topicEnd := recordHeader + int(little.Uint16(r[1:]))
	propertiesEnd := topicEnd + int(little.Uint32(r[3:]))
	end := propertiesEnd + int(little.Uint32(r[7:]))
	into.Topic, into.Properties, into.Payload = r[recordHeader:topicEnd], Properties(r[topicEnd:propertiesEnd]), r[propertiesEnd:end]
	into.QoS, into.Retain = r[0]&3, r[0]&retainBit != 0
	into.Expiry, into.ID = little.Uint32(r[11:]), little.Uint64(r[23:])
}
