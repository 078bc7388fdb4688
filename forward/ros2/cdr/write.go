package cdr

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
)

// writePlan appends a field as its plan says. A nil plan leaves the field at its default.
func (e *encoding) writePlan(field *msg.Field, p *plan) error {
	switch {
	case p == nil:
		return e.writeDefault(field)
	case p.rule != nil:
		return e.writeRule(field, p.rule)
	case p.element != nil:
		if field.Shape != msg.Fixed {
			e.writeBits(4, uint64(len(p.parts)))
		}
		for i, part := range p.parts {
			if err := e.writePlan(p.element, part); err != nil {
				return within(strconv.Itoa(i), err)
			}
		}
		return nil
	}
	for i, part := range p.parts {
		inner := &field.Type.Fields[i]
		if err := e.writePlan(inner, part); err != nil {
			return within(inner.Name, err)
		}
	}
	return nil
}

func (e *encoding) writeRule(field *msg.Field, r *rule) error {
	if r.path != "" {
		if v := e.at(r.slot); v.kind != kindMissing {
			filled := e.filled
			err := e.writeField(field, v, &r.fromPayload)
			if err == nil && e.filled == filled && !r.optional {
				return errFillsNothing(field.Type) // only an object can fill nothing
			}
			return err
		}
		if !r.optional {
			return fmt.Errorf("the payload has no value at %q", r.path)
		}
	}
	if r.constant.kind == kindMissing {
		return e.writeDefault(field)
	}
	return e.writeConstant(field, r.constant, &r.fromPolicy)
}

// writeConstant appends a value that did not come from the payload, and so fills nothing.
func (e *encoding) writeConstant(field *msg.Field, v value, how *conversion) error {
	filled := e.filled
	err := e.writeField(field, v, how)
	e.filled = filled
	return err
}

func (e *encoding) writeDefault(field *msg.Field) error {
	switch {
	case field.Default != nil:
		return e.writeConstant(field, classify(field.Default, &e.unescaped), &asIs)
	case field.Shape == msg.Single:
		return e.writeZero(field)
	case field.Shape != msg.Fixed:
		e.writeBits(4, 0)
		return nil
	}
	for range field.Length {
		if err := e.writeZero(field); err != nil {
			return err
		}
	}
	return nil
}

// writeZero appends one element for which nothing was given.
func (e *encoding) writeZero(field *msg.Field) error {
	switch {
	case field.Kind == msg.String:
		e.writeString(nil)
	case field.Kind != msg.Message:
		e.writeBits(field.Kind.Size(), 0)
	case field.Stamp:
		e.writeNanoseconds(e.arrived.UnixNano())
	case len(field.Type.Fields) == 0:
		e.writeBits(1, 0)
	default:
		for i := range field.Type.Fields {
			if err := e.writeDefault(&field.Type.Fields[i]); err != nil {
				return err
			}
		}
		return e.checkSize()
	}
	return nil
}

// writeField appends a value that is not missing.
func (e *encoding) writeField(field *msg.Field, v value, how *conversion) error {
	if field.Shape == msg.Single {
		return e.writeElement(field, v, how)
	}
	e.filled++
	if field.Shape != msg.Fixed {
		e.writeBits(4, 0)
	}
	start := len(e.out)
	count, err := e.writeElements(field, v, how)
	if err != nil {
		return err
	}
	if err := checkCount(field, count); err != nil {
		return err
	}
	if field.Shape != msg.Fixed {
		binary.LittleEndian.PutUint32(e.out[start-4:], uint32(count))
	}
	return nil
}

func checkCount(field *msg.Field, count int) error {
	if field.Shape == msg.Fixed && count != field.Length || field.Shape == msg.Bounded && count > field.Length {
		return fmt.Errorf("%d elements do not fit %s", count, field.Spelling())
	}
	return nil
}

func (e *encoding) writeElements(field *msg.Field, v value, how *conversion) (count int, err error) {
	switch {
	case v.kind == kindBytes:
		e.out = append(e.out, v.data...)
		return len(v.data), nil
	case v.kind == kindString && field.Octets() && how.scale == 0 && how.lookup == nil:
		start := len(e.out)
		e.out, err = base64.StdEncoding.AppendDecode(e.out, v.data)
		if err != nil {
			return 0, fmt.Errorf("%s is neither base64 nor an array of numbers", v)
		}
		return len(e.out) - start, nil
	case v.kind != kindArray:
		return 0, fmt.Errorf("%s is not an array", v)
	}
	err = eachItem(v.data, func(_, raw []byte) error {
		if err := e.writeElement(field, classify(raw, &e.unescaped), how); err != nil {
			return within(strconv.Itoa(count), err)
		}
		count++
		return e.checkSize()
	})
	return count, err
}

// writeElement appends a single field, or one element of an array.
func (e *encoding) writeElement(field *msg.Field, v value, how *conversion) error {
	if how.lookup != nil {
		translated, err := how.lookup.translate(v)
		if err != nil {
			return err
		}
		e.filled++
		v, how = translated, how.lookup.results
	}
	if v.kind == kindObject && field.Kind == msg.Message && !how.yaw && how.scale == 0 {
		return e.writeObject(field.Type, v.data)
	}
	e.filled++
	switch {
	case field.Kind != msg.Message:
		return e.writePrimitive(field, v, how)
	case how.yaw:
		return e.writeYaw(v, how.scale)
	case field.TypeName == timeType:
		return e.writeTime(v, how)
	case field.TypeName == durationType:
		return e.writeDuration(v, how)
	}
	return fmt.Errorf("%s is not an object with the fields of %s", v, field.TypeName)
}

// writeObject appends a message from JSON whose keys are its field names.
func (e *encoding) writeObject(t *msg.Type, object []byte) error {
	if len(t.Fields) == 0 {
		e.filled++
		e.writeBits(1, 0)
		return nil
	}
	start := len(e.found)
	members := e.push(len(t.Fields))
	if err := e.findMembers(t, object, members); err != nil {
		return err
	}
	for i := range t.Fields {
		field := &t.Fields[i]
		var err error
		if v := classify(members[i], &e.unescaped); v.kind == kindMissing {
			err = e.writeDefault(field)
		} else {
			err = e.writeField(field, v, &asIs)
		}
		if err != nil {
			return within(field.Name, err)
		}
	}
	clear(e.found[start:])
	e.found = e.found[:start]
	return nil
}

// findMembers leaves the raw JSON for each field of t in members. An object whose keys all miss,
// such as {"lat": 1} for a Point, has another shape and is not a wish for zeros.
func (e *encoding) findMembers(t *msg.Type, object []byte, members [][]byte) error {
	known, unknown := false, false
	err := eachItem(object, func(key, raw []byte) error {
		switch i := t.Index(view(key)); {
		case i < 0:
			unknown = true
		case members[i] != nil:
			return repeatedKey(t.Fields[i].Name)
		default:
			members[i], known = raw, true
		}
		return nil
	})
	if unknown && !known {
		return errFillsNothing(t)
	}
	return err
}

func errFillsNothing(t *msg.Type) error {
	return errors.New("the payload fills no field of " + t.Name + ", which has " + strings.Join(t.FieldNames(), ", "))
}
