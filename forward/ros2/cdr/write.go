package cdr

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
)

var (
	errNoValues     = errors.New("the payload has none of the values that `fields` reads")
	errManyElements = fmt.Errorf("`each` has more than the limit of %d elements in one message", MaxElements)
)

// writeBlock appends a message, or one element of an array, from the values at the block's paths.
func (e *encoding) writeBlock(b *block, values payload.Values) error {
	outer, filled := e.values, e.filled
	e.values = values
	err := e.writePlan(&b.field, &b.plan)
	e.values = outer
	switch {
	case err != nil:
		return err
	case b.reads && e.filled == filled:
		return errNoValues
	}
	return e.checkSize()
}

// writePlan appends a field as its plan says. A nil plan leaves the field at its default.
func (e *encoding) writePlan(field *msg.Field, p *plan) error {
	switch {
	case p == nil:
		return e.writeDefault(field, 0)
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
	switch {
	case r.template != nil:
		return e.writeTemplate(field, r)
	case r.path.Text == "":
		return e.writeFallback(field, r)
	}
	v, filled := e.values.At(r.path), e.filled
	switch {
	case v.Kind == payload.Missing:
		if err := e.values.Astray(r.path); err != nil {
			return err
		}
		if !r.optional {
			return fmt.Errorf("the payload has no value at %q", r.path.Text)
		}
		return e.writeFallback(field, r)
	case v.Kind == payload.Null && r.optional && r.constant.Exists() && (field.Shape != msg.Single || !field.Kind.Float()):
		return e.writeFallback(field, r) // the field has no NaN, and the policy says what stands for no value
	case r.each != nil:
		return e.writeArray(field, v, &asIs, r.each)
	}
	err := e.writeField(field, v, &r.fromPayload)
	if err == nil && e.filled == filled && !r.optional {
		return errFillsNothing(field.Type) // only an object can fill nothing
	}
	return err
}

// writeFallback appends what a rule gives without the payload.
func (e *encoding) writeFallback(field *msg.Field, r *rule) error {
	switch {
	case r.constant.Exists():
		return e.writeConstant(field, r.constant, &r.fromPolicy)
	case r.fromPolicy.yaw && field.Shape == msg.Single: // the type's default would be a heading of zero
		for range field.Type.Fields {
			e.writeBits(8, bitsOf(msg.Float64, math.NaN()))
		}
		return nil
	}
	return e.writeDefault(field, math.NaN())
}

func (e *encoding) writeTemplate(field *msg.Field, r *rule) error {
	var captures [16][]byte
	e.expanded = r.template.Expand(e.expanded[:0], topic.Captures(captures[:0], e.pattern, e.Topic)...)
	return e.writeConstant(field, payload.Value{Kind: payload.Text, Data: e.expanded}, &r.fromPayload)
}

// writeConstant appends a value that did not come from the payload, and so fills nothing.
func (e *encoding) writeConstant(field *msg.Field, v payload.Value, how *conversion) error {
	filled := e.filled
	err := e.writeField(field, v, how)
	e.filled = filled
	return err
}

// writeField appends a value that is not missing.
func (e *encoding) writeField(field *msg.Field, v payload.Value, how *conversion) error {
	if field.Shape == msg.Single {
		return e.writeElement(field, v, how)
	}
	return e.writeArray(field, v, how, nil)
}

// writeArray appends an array, whose elements go through each if there is one.
func (e *encoding) writeArray(field *msg.Field, v payload.Value, how *conversion, each *block) error {
	e.filled++
	if field.Shape != msg.Fixed {
		e.writeBits(4, 0)
	}
	start := len(e.out)
	var count int
	var err error
	if each != nil {
		count, err = e.writeEach(each, v)
	} else {
		count, err = e.writeElements(field, v, how)
	}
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

func (e *encoding) writeElements(field *msg.Field, v payload.Value, how *conversion) (count int, err error) {
	switch {
	case v.Kind == payload.Bytes:
		e.out = append(e.out, v.Data...)
		return len(v.Data), nil
	case v.Kind == payload.String && field.Octets() && how.scale == 0 && how.lookup == nil:
		start := len(e.out)
		e.out, err = base64.StdEncoding.AppendDecode(e.out, v.Data)
		if err != nil {
			return 0, fmt.Errorf("%s is neither base64 nor an array of numbers", v)
		}
		return len(e.out) - start, nil
	case v.Kind != payload.Array:
		return 0, fmt.Errorf("%s is not an array", v)
	}
	for elements := e.reader.Items(v); elements.Next(); count++ {
		if err := e.writeElement(field, e.reader.Value(elements.Raw), how); err != nil {
			return 0, within(strconv.Itoa(count), err)
		}
		if err := e.checkSize(); err != nil {
			return 0, err
		}
	}
	return count, nil
}

// writeEach appends the elements of an array that meet the block's `when`. An error has the position in the payload.
func (e *encoding) writeEach(each *block, array payload.Value) (count int, err error) {
	if array.Kind != payload.Array {
		return 0, fmt.Errorf("%s is not an array", array)
	}
	elements := e.reader.Items(array)
	for position := 0; elements.Next(); position++ {
		e.elements++
		if e.elements > MaxElements {
			return 0, errManyElements
		}
		values, err := e.reader.JSON(&each.paths, elements.Raw)
		if err == nil && each.when.Check(values) == nil {
			err = e.writeBlock(each, values)
			count++
		}
		if err != nil {
			return 0, within(strconv.Itoa(position), err)
		}
		values.Release()
	}
	return count, nil
}

// writeElement appends a single field, or one element of an array.
func (e *encoding) writeElement(field *msg.Field, v payload.Value, how *conversion) error {
	if how.lookup != nil {
		translated, err := how.lookup.translate(v)
		if err != nil {
			return err
		}
		e.filled++
		v, how = translated, how.results
	}
	if v.Kind == payload.Object && field.Kind == msg.Message && !how.yaw && how.scale == 0 {
		return e.writeObject(field.Type, v)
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
