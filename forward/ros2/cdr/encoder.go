// Package cdr converts payloads into the CDR form of ROS 2 messages, and CDR into JSON.
package cdr

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
)

// Limits on a message.
const (
	MaxTextBytes    = 16 << 20 // a json or text payload
	MaxMessageBytes = 64 << 20 // a bytes or cdr payload, and any encoded message
	MaxDepth        = 10_000   // nesting of a JSON payload, which jx sets
)

// ErrFiltered means that the payload does not meet the output's `when`.
var ErrFiltered = errors.New("the payload does not meet `when`")

var (
	errTooLarge   = fmt.Errorf("the message is larger than the limit of %d MiB", MaxMessageBytes>>20)
	littleEndian  = []byte{0, 1, 0, 0}
	byteOrderMark = []byte("\uFEFF")
)

// Encoder is a compiled mapping from one kind of payload to one type. It is safe for concurrent use.
type Encoder struct {
	format     string
	message    msg.Field // the whole message, as if it were a field
	plan       plan
	paths      pathTree
	conditions []condition
	mustFill   error // the refusal for a payload that fills no field; nil if none is read from it
}

// encoding is the state of one call of Encode.
type encoding struct {
	out       []byte
	origin    int // where in out the header ends, from which alignment is counted
	arrived   time.Time
	filled    int      // values written that were not defaults
	found     [][]byte // raw JSON: one slot per path, then a stack with one per field of each open object
	whole     value    // a text or bytes payload
	unescaped []byte

	foundSpace     [64][]byte
	unescapedSpace [256]byte
}

var encodings = sync.Pool{New: func() any {
	e := new(encoding)
	e.found, e.unescaped = e.foundSpace[:0], e.unescapedSpace[:0]
	return e
}}

// Encode appends the message for payload to dst. On an error it returns dst at its old length.
func (c *Encoder) Encode(dst, payload []byte, arrived time.Time) ([]byte, error) {
	if len(payload) > MaxMessageBytes {
		return dst, errTooLarge
	}
	if c.format == formatCDR {
		if err := read(c.message.Type, payload, nil); err != nil {
			return dst, err
		}
		return append(dst, payload...), nil
	}
	e := encodings.Get().(*encoding)
	e.out, e.arrived, e.filled = append(dst, littleEndian...), arrived, 0
	e.origin = len(e.out)
	err := c.encode(e, payload)
	out := e.out

	// A pooled state must not keep the caller's buffers alive.
	clear(e.found)
	e.out, e.whole, e.found, e.unescaped = nil, value{}, e.found[:0], e.unescaped[:0]
	encodings.Put(e)
	if err != nil {
		return dst, err
	}
	return out, nil
}

func (c *Encoder) encode(e *encoding, payload []byte) error {
	if err := c.load(e, payload); err != nil {
		return err
	}
	for i := range c.conditions {
		if !c.conditions[i].met(e) {
			return ErrFiltered
		}
	}
	if err := e.writePlan(&c.message, &c.plan); err != nil {
		return err
	}
	if e.filled == 0 && c.mustFill != nil {
		return c.mustFill
	}
	return e.checkSize()
}

// load makes the payload's values available to e.at.
func (c *Encoder) load(e *encoding, payload []byte) error {
	if c.format == formatBytes {
		e.whole = value{kindBytes, payload}
		return nil
	}
	if len(payload) > MaxTextBytes {
		return fmt.Errorf("the payload is larger than the limit of %d MiB for format %s", MaxTextBytes>>20, c.format)
	}
	payload = bytes.TrimPrefix(payload, byteOrderMark)
	if c.format == formatText {
		e.whole = value{kindText, payload}
		return nil
	}
	return c.paths.scan(payload, e.push(c.paths.slots))
}

// at returns the payload's value at a path.
func (e *encoding) at(slot int) value {
	if e.whole.kind != kindMissing {
		return e.whole
	}
	return classify(e.found[slot], &e.unescaped)
}

// push adds count empty slots to e.found and returns them.
func (e *encoding) push(count int) [][]byte {
	start := len(e.found)
	e.found = slices.Grow(e.found, count)[:start+count] // what lies beyond its length is kept clear
	return e.found[start:]
}

// checkSize refuses to let the message grow past its limit. A small payload can ask for a huge
// message, since {} stands for a whole nested one.
func (e *encoding) checkSize() error {
	if len(e.out)-e.origin > MaxMessageBytes-len(littleEndian) {
		return errTooLarge
	}
	return nil
}

// fieldError says which field a value did not fit.
type fieldError struct {
	path  string
	cause error
}

func (f *fieldError) Error() string { return "field " + f.path + ": " + f.cause.Error() }
func (f *fieldError) Unwrap() error { return f.cause }

// within puts one more step in front of the path of err, so that paths cost nothing on success.
func within(step string, err error) error {
	var inner *fieldError
	if errors.As(err, &inner) {
		return &fieldError{step + "." + inner.path, inner.cause}
	}
	return &fieldError{step, err}
}
