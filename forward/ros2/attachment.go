package ros2

import (
	"encoding/binary"
	"errors"
)

// GID names a publisher, or a service's client.
type GID [16]byte

// Attachment is what rmw_zenoh sends beside each sample, request and response.
type Attachment struct {
	Sequence uint64
	Time     int64 // Unix nanoseconds
	GID      GID
}

const gidOffset = 17 // after two numbers, and the gid's length

var errAttachment = errors.New("its attachment is not the 33 bytes of rmw_zenoh 0.2.4 or later")

// ReadAttachment undoes Append.
func ReadAttachment(data []byte) (Attachment, error) {
	if len(data) != gidOffset+len(GID{}) || int(data[gidOffset-1]) != len(GID{}) {
		return Attachment{}, errAttachment
	}
	return Attachment{binary.LittleEndian.Uint64(data), int64(binary.LittleEndian.Uint64(data[8:])), GID(data[gidOffset:])}, nil
}

// Append appends the attachment's bytes.
func (a Attachment) Append(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, a.Sequence)
	dst = binary.LittleEndian.AppendUint64(dst, uint64(a.Time))
	return append(append(dst, byte(len(a.GID))), a.GID[:]...)
}
