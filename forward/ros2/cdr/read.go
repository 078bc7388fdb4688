package cdr

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/go-faster/jx"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
)

// Decode returns a CDR message as JSON, with its fields in declaration order.
func Decode(t *msg.Type, data []byte) ([]byte, error) {
	if len(data) > MaxMessageBytes {
		return nil, errTooLarge
	}
	var out jx.Encoder
	if err := read(t, data, &out); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

var (
	errShort   = errors.New("the CDR payload ends too soon")
	errWString = errors.New("wstring is not supported")
)

// reader walks a message. With no out, it only checks.
type reader struct {
	body      []byte
	at        int
	bigEndian bool
	out       *jx.Encoder
}

func read(t *msg.Type, data []byte, out *jx.Encoder) error {
	if len(data) < len(littleEndian) || data[0] != 0 || data[1] > 1 {
		return errors.New("the payload does not start with a CDR header, 00 01 or 00 00")
	}
	r := reader{body: data[len(littleEndian):], bigEndian: data[1] == 0, out: out}
	if err := r.message(t); err != nil {
		return err
	}
	// Some writers pad a message to a multiple of four bytes.
	if extra := len(r.body) - r.at; extra > 3 || extra > 0 && len(r.body)%4 != 0 {
		return fmt.Errorf("the CDR payload has %d bytes more than a %s", extra, t.Name)
	}
	return nil
}

func (r *reader) message(t *msg.Type) error {
	if len(t.Fields) == 0 {
		if _, err := r.bits(1); err != nil {
			return err
		}
	}
	if r.out != nil {
		r.out.ObjStart()
		defer r.out.ObjEnd()
	}
	for i := range t.Fields {
		field := &t.Fields[i]
		if r.out != nil {
			r.out.FieldStart(field.Name)
		}
		if err := r.field(field); err != nil {
			return within(field.Name, err)
		}
	}
	return nil
}

func (r *reader) field(field *msg.Field) error {
	if field.Shape == msg.Single {
		return r.element(field)
	}
	count := field.Length
	if field.Shape != msg.Fixed {
		var err error
		count, err = r.length()
		if err != nil {
			return err
		}
	}
	if err := checkCount(field, count); err != nil {
		return err
	}
	if r.out != nil {
		r.out.ArrStart()
		defer r.out.ArrEnd()
	} else if count > 0 && (field.Kind.Integer() || field.Kind.Float()) {
		_, err := r.take(field.Kind.Size(), count) // any bits are a number
		return err
	}
	for i := range count {
		if err := r.element(field); err != nil {
			return within(strconv.Itoa(i), err)
		}
	}
	return nil
}

func (r *reader) element(field *msg.Field) error {
	kind := field.Kind
	switch kind {
	case msg.Message:
		return r.message(field.Type)
	case msg.String:
		return r.string(field)
	case msg.WString:
		return errWString
	}
	bits, err := r.bits(kind.Size())
	switch {
	case err != nil:
		return err
	case kind == msg.Bool && bits > 1:
		return fmt.Errorf("%d is not a bool", bits)
	case r.out == nil:
	case kind == msg.Bool:
		r.out.Bool(bits == 1)
	case kind == msg.Float32:
		r.out.Raw(msg.AppendFloat(nil, float64(math.Float32frombits(uint32(bits))), 32))
	case kind == msg.Float64:
		r.out.Raw(msg.AppendFloat(nil, math.Float64frombits(bits), 64))
	case kind.Signed():
		unused := 64 - 8*kind.Size()
		r.out.Int64(int64(bits<<unused) >> unused)
	default:
		r.out.UInt64(bits)
	}
	return nil
}

func (r *reader) string(field *msg.Field) error {
	length, err := r.length()
	if err != nil {
		return err
	}
	data, err := r.take(1, length)
	if err != nil {
		return err
	}
	content, terminated := bytes.CutSuffix(data, []byte{0})
	if !terminated {
		return errors.New("the string does not end in a NUL byte")
	}
	if !field.Holds(content) {
		return stringError(field, content)
	}
	if r.out != nil {
		r.out.ByteStr(content)
	}
	return nil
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
