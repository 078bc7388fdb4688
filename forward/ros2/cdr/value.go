package cdr

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unsafe"

	"github.com/go-faster/jx"
)

type valueKind uint8

const (
	kindMissing valueKind = iota // absent, or null
	kindBool
	kindNumber
	kindString
	kindArray
	kindObject
	kindText  // a text payload, which is read as whatever its field needs
	kindBytes // a bytes payload
)

// value is a piece of a payload or of a policy. A string is held unquoted, other JSON as written.
type value struct {
	kind valueKind
	data []byte
}

// classify makes a value of valid JSON. A string with escapes is decoded onto the end of spare.
func classify(raw []byte, spare *[]byte) value {
	if len(raw) == 0 {
		return value{}
	}
	switch raw[0] {
	case 'n':
		return value{}
	case 't', 'f':
		return value{kindBool, raw}
	case '[':
		return value{kindArray, raw}
	case '{':
		return value{kindObject, raw}
	case '"':
		if bytes.IndexByte(raw, '\\') < 0 {
			return value{kindString, raw[1 : len(raw)-1]}
		}
		var d jx.Decoder
		d.ResetBytes(raw)
		start := len(*spare)
		*spare, _ = d.StrAppend(*spare) // cannot fail on valid JSON
		return value{kindString, (*spare)[start:]}
	}
	return value{kindNumber, raw}
}

// constant makes a value of JSON from a policy.
func constant(raw []byte) value { return classify(bytes.TrimSpace(raw), new([]byte)) }

func (v value) scalar() bool {
	return v.kind == kindBool || v.kind == kindNumber || v.kind == kindString || v.kind == kindText
}

// word is the value as map keys and `when` see it. A shell leaves a newline after a text payload.
func (v value) word() []byte {
	if v.kind == kindText {
		return bytes.TrimSpace(v.data)
	}
	return v.data
}

// String describes the value for an error, short and safe to print.
func (v value) String() string {
	switch v.kind {
	case kindMissing:
		return "null"
	case kindArray:
		return "an array"
	case kindObject:
		return "an object"
	case kindBytes:
		return "raw bytes"
	case kindBool, kindNumber:
		return fmt.Sprintf("%.40s", v.data)
	}
	return fmt.Sprintf("%.40q", v.data)
}

// digits returns the text to read a number from, or "" if the value cannot be one.
func (v value) digits() string {
	switch v.kind {
	case kindNumber:
		return view(v.data)
	case kindString, kindText:
		return strings.TrimSpace(view(v.data))
	}
	return ""
}

// float reads a decimal number, NaN or an infinity that fits in a float of so many bits.
func (v value) float(bits int) (float64, bool) {
	digits := v.digits()
	if v.kind != kindNumber && !decimal(digits) && !notFinite(digits) {
		return 0, false
	}
	number, err := strconv.ParseFloat(digits, bits)
	return number, err == nil
}

// decimal reports whether s is a number in base ten. ParseFloat would also take Go's hexadecimal
// forms, and allocates when it fails.
func decimal(s string) bool {
	whole, rest := leadingDigits(unsigned(s))
	var fraction string
	if rest != "" && rest[0] == '.' {
		fraction, rest = leadingDigits(rest[1:])
	}
	if whole == "" && fraction == "" {
		return false
	}
	if rest != "" && (rest[0] == 'e' || rest[0] == 'E') {
		exponent, after := leadingDigits(unsigned(rest[1:]))
		return exponent != "" && after == ""
	}
	return rest == ""
}

func notFinite(s string) bool {
	return strings.EqualFold(s, "nan") || strings.EqualFold(unsigned(s), "inf") || strings.EqualFold(unsigned(s), "infinity")
}

func unsigned(s string) string {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[1:]
	}
	return s
}

func leadingDigits(s string) (digits, rest string) {
	i := 0
	for i < len(s) && s[i] >= '0' && s[i] <= '9' {
		i++
	}
	return s[:i], s[i:]
}

// equals compares a payload's value with a scalar of a policy: by its text, or else as numbers,
// if the policy gave a number. So 1.0 is 1, but "007" is not "7".
func (v value) equals(want value) bool {
	if !v.scalar() {
		return false
	}
	if bytes.Equal(v.word(), want.data) {
		return true
	}
	if want.kind != kindNumber {
		return false
	}
	got, ok := v.float(64)
	wanted, _ := want.float(64)
	return ok && got == wanted && math.Abs(got) < exactFloats
}

// exactFloats is where float64 stops telling neighbouring integers apart.
const exactFloats = 1 << 53

// view reads b as a string without the copy, for parsers that keep nothing of their input.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
