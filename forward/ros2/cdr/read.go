package cdr

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
)

var (
	errShort   = errors.New("the CDR payload ends too soon")
	errWString = errors.New("wstring is not supported")
)

// reader checks a message, and notes where some of its fields are.
type reader struct {
	body      []byte
	at        int
	bigEndian bool
	found     []int // by a plan's slot: one more than the field's offset, or 0 if the message lacks it
}

// read walks a whole message. The plan may be nil.
func (r *reader) read(message *msg.Field, data []byte, wanted *plan) error {
	switch {
	case len(data) > MaxMessageBytes:
		return errTooLarge
	case len(data) < len(littleEndian) || data[0] != 0 || data[1] > 1:
		return errors.New("the payload does not start with a CDR header, 00 01 or 00 00")
	}
	r.body, r.at, r.bigEndian = data[len(littleEndian):], 0, data[1] == 0
	if err := r.field(message, wanted); err != nil {
		return err
	}
	// Some writers pad a message to a multiple of four bytes.
	if extra := len(r.body) - r.at; extra > 3 || extra > 0 && len(r.body)%4 != 0 {
		return fmt.Errorf("the CDR payload has %d bytes more than a %s", extra, message.TypeName)
	}
	return nil
}

// part returns the plan of a field or an element, or nil. So it does for a nil plan.
func (p *plan) part(index int) *plan {
	if p == nil || index >= len(p.parts) {
		return nil
	}
	return p.parts[index]
}

func (r *reader) note(wanted *plan) {
	if wanted != nil && wanted.slot > 0 {
		r.found[wanted.slot] = r.at + 1
	}
}

func (r *reader) field(field *msg.Field, wanted *plan) error {
	if field.Shape == msg.Single {
		return r.element(field, wanted)
	}
	r.note(wanted)
	count, err := r.count(field)
	if err != nil {
		return err
	}
	for i := range count {
		if (field.Kind.Integer() || field.Kind.Float()) && (wanted == nil || i >= len(wanted.parts)) {
			_, err := r.take(field.Kind.Size(), count-i) // any bits are a number
			return err
		}
		if err := r.element(field, wanted.part(i)); err != nil {
			return within(strconv.Itoa(i), err)
		}
	}
	return nil
}

// count returns the length of an array.
func (r *reader) count(array *msg.Field) (int, error) {
	if array.Shape == msg.Fixed {
		return array.Length, nil
	}
	count, err := r.length()
	if err != nil {
		return 0, err
	}
	return count, checkCount(array, count)
}

func (r *reader) element(field *msg.Field, wanted *plan) error {
	r.note(wanted)
	switch {
	case field.Kind == msg.String:
		content, err := r.string()
		if err == nil && !field.Holds(content) {
			return stringError(field, content)
		}
		return err
	case field.Kind == msg.WString:
		return errWString
	case field.Kind != msg.Message:
		data, err := r.take(field.Kind.Size(), 1)
		if err == nil && field.Kind == msg.Bool && data[0] > 1 {
			return fmt.Errorf("%d is not a bool", data[0])
		}
		return err
	case len(field.Type.Fields) == 0:
		_, err := r.take(1, 1)
		return err
	}
	for i := range field.Type.Fields {
		inner := &field.Type.Fields[i]
		if err := r.field(inner, wanted.part(i)); err != nil {
			return within(inner.Name, err)
		}
	}
	return nil
}

func (r *reader) string() ([]byte, error) {
	length, err := r.length()
	if err != nil {
		return nil, err
	}
	data, err := r.take(1, length)
	if err != nil {
		return nil, err
	}
	content, terminated := bytes.CutSuffix(data, []byte{0})
	if !terminated {
		return nil, errors.New("the string does not end in a NUL byte")
	}
	return content, nil
}

// length reads a count of things that each take a byte or more.
func (r *reader) length() (int, error) {
	count, err := r.bits(4)
	if count > uint64(len(r.body)-r.at) {
		return 0, errShort
	}
	return int(count), err
}

func (r *reader) bits(size int) (uint64, error) {
	data, err := r.take(size, 1)
	var word [8]byte
	if r.bigEndian {
		copy(word[8-size:], data)
		return binary.BigEndian.Uint64(word[:]), err
	}
	copy(word[:], data)
	return binary.LittleEndian.Uint64(word[:]), err
}

// take returns the next count elements, aligned to their size.
func (r *reader) take(size, count int) ([]byte, error) {
	start := (r.at + size - 1) &^ (size - 1)
	if start > len(r.body) || count > (len(r.body)-start)/size {
		return nil, errShort
	}
	r.at = start + size*count
	return r.body[start:r.at], nil
}
