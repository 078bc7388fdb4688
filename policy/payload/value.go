// Package payload finds values in a device's JSON or text, by path, and tests them against a `when`.
package payload

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unsafe"
)

// Kind is what a value holds.
type Kind uint8

// The kinds.
const (
	Missing Kind = iota
	Null
	Bool
	Number // also a bare NaN or infinity
	String
	Array
	Object
	Text  // a whole payload that is read as whatever is needed
	Bytes // a whole payload that is not read
)

// ExactFloats is where float64 stops telling neighbouring integers apart.
const ExactFloats = 1 << 53

// Value is a piece of a payload or of a policy. A string is held unquoted, other JSON as written.
type Value struct {
	Kind Kind
	Data []byte
}

// Constant makes a value of valid JSON from a policy.
func Constant(raw []byte) Value { return new(Reader).Value(bytes.TrimSpace(raw)) }

// Exists reports whether the value is neither missing nor null.
func (v Value) Exists() bool { return v.Kind > Null }

// Scalar reports whether the value is one bool, number or string.
func (v Value) Scalar() bool {
	return v.Kind == Bool || v.Kind == Number || v.Kind == String || v.Kind == Text
}

// Word is the value as a comparison sees it. A shell leaves a newline after a text payload.
func (v Value) Word() string {
	if v.Kind == Text {
		return strings.TrimSpace(view(v.Data))
	}
	return view(v.Data)
}

// String describes the value for an error, short and safe to print.
func (v Value) String() string {
	switch v.Kind {
	case Missing:
		return "nothing"
	case Array:
		return "an array"
	case Object:
		return "an object"
	case Bytes:
		return "raw bytes"
	case Null, Bool, Number:
		return fmt.Sprintf("%.40s", v.Data)
	}
	return fmt.Sprintf("%.40q", v.Data)
}

// Digits returns the text to read a number from, or "" if the value cannot be one.
func (v Value) Digits() string {
	switch v.Kind {
	case Number:
		return view(v.Data)
	case String, Text:
		return strings.TrimSpace(view(v.Data))
	}
	return ""
}

// Numeric reports whether the value is a decimal number of any size, NaN or an infinity.
func (v Value) Numeric() bool {
	return v.Kind == Number || Decimal(v.Digits()) || notFinite(v.Digits())
}

// Float reads a numeric value that fits in a float of so many bits.
func (v Value) Float(bits int) (float64, bool) {
	if !v.Numeric() {
		return 0, false
	}
	digits := v.Digits()
	if isNaN(digits) {
		return math.NaN(), true
	}
	number, err := strconv.ParseFloat(digits, bits)
	return number, err == nil
}

// Equals compares a payload's value with a scalar that was asked for: by its text, or else as
// numbers, if a number was asked for. So 1.0 is 1, but "007" is not "7".
func (v Value) Equals(want Value) bool {
	if !v.Scalar() {
		return false
	}
	if v.Word() == view(want.Data) {
		return true
	}
	if want.Kind != Number {
		return false
	}
	got, ok := v.Float(64)
	wanted, _ := want.Float(64)
	return ok && got == wanted && math.Abs(got) < ExactFloats
}

// Decimal reports whether s is a number in base ten. ParseFloat would also take Go's hexadecimal
// forms, and allocates when it fails.
func Decimal(s string) bool {
	whole, rest := WholePart(s)
	var fraction string
	if rest != "" && rest[0] == '.' {
		fraction, rest = leadingDigits(rest[1:])
	}
	if whole == "" && fraction == "" {
		return false
	}
	if rest != "" && (rest[0] == 'e' || rest[0] == 'E') {
		exponent, after := WholePart(rest[1:])
		return exponent != "" && after == ""
	}
	return rest == ""
}

// WholePart splits a number after the digits that it starts with, and leaves out its sign.
func WholePart(s string) (digits, rest string) { return leadingDigits(unsigned(s)) }

// isNaN knows the spellings of C's printf too, which gives NaN a sign.
func isNaN(s string) bool {
	return strings.EqualFold(unsigned(s), "nan") || unsigned(s) == "nan(ind)"
}

func notFinite(s string) bool {
	return isNaN(s) || strings.EqualFold(unsigned(s), "inf") || strings.EqualFold(unsigned(s), "infinity")
}

func unsigned(s string) string {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[1:]
	}
	return s
}

func leadingDigits(s string) (digits, rest string) {
	i := 0
	for i < len(s) && isDigit(s[i]) {
		i++
	}
	return s[:i], s[i:]
}

func isDigit(b byte) bool { return b-'0' <= 9 }

// view reads b as a string without the copy, for code that keeps nothing of it.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
