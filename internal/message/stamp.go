package message

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/zeebo/xxh3"
)

// What Sluice sends carries a stamp, so that no node takes it back in. The stamp is a digest of the org and
// the payload. So a device that copies a request's properties onto its answer is not mistaken for an echo.

// StampProperty is the user property that holds the stamp at a broker.
const StampProperty = "sluice.stamp"

// A Stamper makes and knows the stamps of one org.
type Stamper uint64

// NewStamper returns an org's.
func NewStamper(org string) Stamper { return Stamper(xxh3.HashString(org)) }

// Stamp returns that of a payload, in hexadecimal digits.
func (s Stamper) Stamp(payload []byte) (stamp [16]byte) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], xxh3.HashSeed(payload, uint64(s)))
	hex.Encode(stamp[:], raw[:])
	return stamp
}

// Made reports whether a value is the stamp of a payload.
func (s Stamper) Made(value, payload []byte) bool {
	return len(value) == 16 && [16]byte(value) == s.Stamp(payload)
}
