package cdr

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// writeBits appends the low size bytes of bits, aligned to size.
func (e *encoding) writeBits(size int, bits uint64) {
	for (len(e.out)-e.origin)&(size-1) != 0 {
		e.out = append(e.out, 0)
	}
	switch size {
	case 1:
		e.out = append(e.out, byte(bits))
	case 2:
		e.out = binary.LittleEndian.AppendUint16(e.out, uint16(bits))
	case 4:
		e.out = binary.LittleEndian.AppendUint32(e.out, uint32(bits))
	default:
		e.out = binary.LittleEndian.AppendUint64(e.out, bits)
	}
}

func (e *encoding) writeString(content []byte) {
	e.writeBits(4, uint64(len(content)+1))
	e.out = append(append(e.out, content...), 0)
}

// writePrimitive appends one bool, number or string.
func (e *encoding) writePrimitive(field *msg.Field, v payload.Value, how *conversion) error {
	if field.Kind == msg.String {
		if v.Kind != payload.String && v.Kind != payload.Text && (!how.spell || !v.Scalar()) {
			return fmt.Errorf("%s is not a string", v)
		}
		if !field.Holds(v.Data) {
			return stringError(field, v.Data)
		}
		e.writeString(v.Data)
		return nil
	}
	var bits uint64
	var err error
	switch {
	case field.Kind == msg.Bool:
		bits, err = boolBits(v)
	case field.Kind.Float():
		bits, err = floatBits(field.Kind, v, how.scale)
	default:
		bits, err = integerBits(field.Kind, v, how.scale)
	}
	e.writeBits(field.Kind.Size(), bits)
	return err
}

func stringError(field *msg.Field, content []byte) error {
	if field.StringBound > 0 && len(content) > field.StringBound {
		return fmt.Errorf("%d bytes do not fit string<=%d", len(content), field.StringBound)
	}
	return fmt.Errorf("%.40q has a NUL byte or is not UTF-8", content)
}

func boolBits(v payload.Value) (uint64, error) {
	if v.Kind == payload.Bool || v.Kind == payload.Text {
		switch word := v.Word(); {
		case word == "1" || strings.EqualFold(word, "true"):
			return 1, nil
		case word == "0" || strings.EqualFold(word, "false"):
			return 0, nil
		}
	}
	return 0, fmt.Errorf("%s is not true or false; `map` can translate it", v)
}

// scale is a factor, or 0 for none.
type scale float64

// apply divides by 100 rather than multiply by 0.01, which binary cannot hold: 57 becomes 0.57,
// not 0.5700000000000001.
func (s scale) apply(number float64) float64 {
	if s == 0 {
		return number
	}
	if divisor, whole := nearestWhole(1 / float64(s)); whole && divisor != 0 {
		return number / divisor
	}
	return number * float64(s)
}

// nearestWhole rounds number, and reports whether that removed no more than the error of one
// floating-point operation or two.
func nearestWhole(number float64) (float64, bool) {
	rounded := math.Round(number)
	return rounded, math.Abs(number-rounded) <= math.Abs(rounded)*0x1p-51
}

func floatBits(kind msg.Kind, v payload.Value, factor scale) (uint64, error) {
	// Rounding to 64 bits and then to 32 can miss the nearest float32.
	bits := 64
	if factor == 0 {
		bits = 8 * kind.Size()
	}
	number, ok := v.Float(bits)
	if v.Kind == payload.Null || v.Kind == payload.Text && v.Word() == "null" { // how JSON writes NaN
		number, ok = math.NaN(), true
	}
	if !ok {
		return 0, numberError(kind.String(), v, factor)
	}
	scaled := factor.apply(number)
	if kind == msg.Float32 {
		scaled = float64(float32(scaled))
	}
	if math.IsInf(scaled, 0) && !math.IsInf(number, 0) {
		return 0, numberError(kind.String(), v, factor)
	}
	return bitsOf(kind, scaled), nil
}

// bitsOf gives every NaN the same bits, those of C's NAN, so that equal messages are equal bytes.
func bitsOf(kind msg.Kind, number float64) uint64 {
	if math.IsNaN(number) {
		number = math.Float64frombits(0x7ff8 << 48)
	}
	if kind == msg.Float32 {
		return uint64(math.Float32bits(float32(number)))
	}
	return math.Float64bits(number)
}

func integerBits(kind msg.Kind, v payload.Value, factor scale) (uint64, error) {
	size, negative, ok := wholeNumber(v, factor)
	largest := uint64(math.MaxUint64) >> (64 - 8*kind.Size())
	switch {
	case kind.Signed() && negative:
		largest = largest/2 + 1
	case kind.Signed():
		largest /= 2
	case negative:
		largest = 0
	}
	if !ok || size > largest {
		return 0, numberError(kind.String(), v, factor)
	}
	if negative {
		return -size, nil
	}
	return size, nil
}

// wholeNumber reads an integer exactly. It takes 20.0 and 2e1 for 20, and never rounds 20.5.
func wholeNumber(v payload.Value, factor scale) (size uint64, negative, ok bool) {
	digits := v.Digits()
	if whole, rest := payload.WholePart(digits); factor == 0 && rest == "" {
		size, err := strconv.ParseUint(whole, 10, 64)
		return size, strings.HasPrefix(digits, "-"), err == nil
	}
	number, ok := v.Float(64)
	number = factor.apply(number)
	rounded, whole := nearestWhole(number)
	if !ok || !whole || factor == 0 && rounded != number || math.Abs(rounded) >= payload.ExactFloats {
		return 0, false, false
	}
	return uint64(math.Abs(rounded)), rounded < 0, true
}

func numberError(target string, v payload.Value, factor scale) error {
	switch {
	case !v.Numeric():
		return fmt.Errorf("%s is not a number", v)
	case factor != 0:
		return fmt.Errorf("%s times %v does not fit %s", v, factor, target)
	}
	return fmt.Errorf("%s does not fit %s", v, target)
}

// writeYaw appends the quaternion for a turn about the z axis.
func (e *encoding) writeYaw(v payload.Value, factor scale) error {
	angle, ok := v.Float(64)
	angle = factor.apply(angle)
	if !ok || math.IsNaN(angle) || math.IsInf(angle, 0) {
		return numberError("an angle", v, factor)
	}
	z, w := math.Sincos(angle / 2)
	for _, part := range [...]float64{0, 0, z, w} {
		e.writeBits(8, math.Float64bits(part))
	}
	return nil
}
