// Package cdr converts payloads into the CDR form of ROS 2 messages, and back.
package cdr

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// Limits on a message.
const (
	MaxTextBytes    = 16 << 20 // a json or text payload
	MaxMessageBytes = 64 << 20 // a bytes or cdr payload, and any encoded message
	MaxElements     = 10_000   // that the `each` of one message go through, together
)

var (
	errTooLarge  = fmt.Errorf("the message is larger than the limit of %d MiB", MaxMessageBytes>>20)
	littleEndian = []byte{0, 1, 0, 0}
)

// Encoder is a compiled mapping from one kind of payload to one type. It is safe for concurrent use.
type Encoder struct {
	block
	pattern string
}

// Input is a message from a broker.
type Input struct {
	Topic   []byte // it matches the mapping's pattern
	Payload []byte
	Arrived time.Time
}

// encoding is the state of one call of Encode.
type encoding struct {
	Input
	pattern  string
	out      []byte
	origin   int // where in out the header ends, from which alignment is counted
	filled   int // values written that came from the payload
	elements int // that `each` has gone through
	reader   payload.Reader
	values   payload.Values // of the block that is being written
	strict   bool           // an unknown key is an error
	expanded []byte         // the last template
}

var encodings = sync.Pool{New: func() any { return new(encoding) }}

// Encode appends the CDR message to dst. On an error it returns dst at its old length.
func (c *Encoder) Encode(dst []byte, in Input) ([]byte, error) {
	if len(in.Payload) > MaxMessageBytes {
		return dst, errTooLarge
	}
	if c.format == formatCDR {
		if err := new(reader).read(&c.field, in.Payload, nil); err != nil {
			return dst, err
		}
		return append(dst, in.Payload...), nil
	}
	e := encodings.Get().(*encoding)
	e.Input, e.pattern, e.out, e.filled, e.elements = in, c.pattern, append(dst, littleEndian...), 0, 0
	e.origin = len(e.out)
	err := c.encode(e)
	out := e.out

	// A pooled state must not keep the caller's buffers alive.
	e.reader.Reset()
	e.Input, e.out, e.values = Input{}, nil, payload.Values{}
	encodings.Put(e)
	if err != nil {
		return dst, err
	}
	return out, nil
}

// Reads reports whether the payload matters to the message.
func (c *Encoder) Reads() bool { return c.reads }

// Literal encodes a message that a person wrote as JSON. What it leaves out has its default, and an unknown key is an error.
func Literal(t *msg.Type, message []byte, now time.Time) ([]byte, error) {
	if err := checkType(t); err != nil {
		return nil, err
	}
	e := encoding{Input: Input{Arrived: now}, out: slices.Clone(littleEndian), origin: len(littleEndian), strict: true}
	var paths payload.Paths
	all, _ := paths.Add(payload.Whole)
	values, err := e.reader.JSON(&paths, message)
	if err == nil {
		err = e.writeField(new(whole(t)), values.At(all), &asIs)
	}
	return e.out, err
}

func (c *Encoder) encode(e *encoding) error {
	values, err := c.load(e)
	if err != nil {
		return err
	}
	if err := c.when.Check(values); err != nil {
		return err
	}
	return e.writeBlock(&c.block, values)
}

func (c *Encoder) load(e *encoding) (payload.Values, error) {
	switch {
	case c.format == formatBytes:
		return payload.Only(payload.Value{Kind: payload.Bytes, Data: e.Payload}), nil
	case len(e.Payload) > MaxTextBytes:
		return payload.Values{}, fmt.Errorf("the payload is larger than the limit of %d MiB for format %s", MaxTextBytes>>20, c.format)
	case c.format == formatText:
		return payload.Only(payload.Value{Kind: payload.Text, Data: payload.Trim(e.Payload)}), nil
	}
	return e.reader.JSON(&c.paths, e.Payload)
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
func (f *fieldError) Field() string { return f.path }

// within puts one more step in front of the path of err, so that paths cost nothing on success.
func within(step string, err error) error {
	var inner *fieldError
	if errors.As(err, &inner) {
		return &fieldError{step + "." + inner.path, inner.cause}
	}
	return &fieldError{step, err}
}
