package payload

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxSpare is the most memory for strings that a Reader keeps from one payload to the next.
const maxSpare = 64 << 10

// Reader is the memory for reading payloads, so that it allocates only while it grows. One goroutine uses it.
// What it returns points into the payload or into itself, and is valid until Reset.
type Reader struct {
	slots [][]byte // a stack; what lies beyond its length is kept clear
	spare []byte   // strings that had escapes
}

// Reset lets go of the payloads that were read.
func (r *Reader) Reset() {
	r.Release(r.slots)
	r.spare = r.spare[:0]
	if cap(r.spare) > maxSpare {
		r.spare = nil
	}
}

// Slots returns some empty places for raw JSON.
func (r *Reader) Slots(count int) [][]byte {
	start := len(r.slots)
	r.slots = slices.Grow(r.slots, count)[:start+count]
	return r.slots[start:]
}

// Release gives back the last slots that were taken.
func (r *Reader) Release(slots [][]byte) {
	start := len(r.slots) - len(slots)
	clear(r.slots[start:])
	r.slots = r.slots[:start]
}

// Trim removes what senders put around text: a byte order mark, and the NULs that end a C string or fill its buffer.
func Trim(data []byte) []byte {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	end := len(data)
	for at := end - 1; at >= 0 && (data[at] == 0 || isSpace(data[at])); at-- {
		if data[at] == 0 {
			end = at
		}
	}
	return data[:end]
}

// Values is what one payload has at some Paths.
type Values struct {
	reader *Reader
	found  [][]byte
	whole  Value
}

// Only returns the values of a payload that has no parts.
func Only(whole Value) Values { return Values{whole: whole} }

// JSON checks a payload, and finds its values.
func (r *Reader) JSON(paths *Paths, data []byte) (Values, error) {
	s := scanner{reader: r, data: Trim(data), found: r.Slots(paths.count + 1)}
	if !s.document(&paths.root) {
		return Values{}, s.problem()
	}
	return Values{reader: r, found: s.found}, nil
}

// Any reads a payload whose format is not known. One that is not JSON is text, unless it starts as an object or an array does.
func (r *Reader) Any(paths *Paths, data []byte) (Values, error) {
	s := scanner{reader: r, data: Trim(data), found: r.Slots(paths.count + 1)}
	if s.document(&paths.root) {
		return Values{reader: r, found: s.found}, nil
	}
	if first := s.peek(s.space(0)); paths.count > 0 && (first == '{' || first == '[') {
		return Values{}, s.problem()
	}
	return Only(Value{Text, s.data}), nil
}

// Release gives back the memory of the last values that were read.
func (v Values) Release() { v.reader.Release(v.found) }

// At returns the value at a path.
func (v Values) At(path Path) Value {
	switch {
	case v.reader != nil:
		return v.reader.Value(v.found[path.node.slot])
	case path.node.parent == nil:
		return v.whole
	}
	return Value{}
}

// Astray says why a missing value may be in the payload after all: under a key that is spelt
// otherwise, or in a value of another shape. It returns nil if the sender has simply left it out.
func (v Values) Astray(path Path) error {
	lacking := path.node
	if v.reader == nil || lacking.parent == nil {
		return nil
	}
	for v.found[lacking.parent.slot] == nil {
		lacking = lacking.parent
	}
	switch parent := v.reader.Value(v.found[lacking.parent.slot]); {
	case parent.Kind == Object:
		for members := v.reader.Items(parent); members.Next(); {
			if Misspells(members.Key, lacking.key) && lacking.parent.member(members.Key) == nil {
				return fmt.Errorf("the payload has no value at %q, but it has the key %.100q: correct one of the two", path.Text, members.Key)
			}
		}
	case parent.Exists() && (parent.Kind != Array || lacking.position < 0):
		return fmt.Errorf("the payload has no value at %q: %s has no key %q", path.Text, parent, lacking.key)
	}
	return nil
}

// Value makes a value of JSON that is known to be valid, and has no space around it.
func (r *Reader) Value(raw []byte) Value {
	if len(raw) == 0 {
		return Value{}
	}
	switch raw[0] {
	case 't', 'f':
		return Value{Bool, raw}
	case '[':
		return Value{Array, raw}
	case '{':
		return Value{Object, raw}
	case '"':
		return Value{String, r.unquote(raw)}
	}
	if view(raw) == "null" {
		return Value{Null, raw}
	}
	return Value{Number, raw}
}

// unquote returns a string's content. A backslash that starts no escape stands for itself.
func (r *Reader) unquote(quoted []byte) []byte {
	content := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(content, '\\') < 0 {
		return content
	}
	start := len(r.spare)
	for rest := view(content); rest != ""; {
		if unit, isUnit := codeUnit(rest); isUnit {
			rest = rest[len(`\u0000`):]
			if second, _ := codeUnit(rest); utf16.DecodeRune(unit, second) != utf8.RuneError {
				unit, rest = utf16.DecodeRune(unit, second), rest[len(`\u0000`):]
			}
			r.spare = utf8.AppendRune(r.spare, unit)
			continue
		}
		next, width := rest[0], 1
		if next == '\\' && len(rest) > 1 {
			if i := strings.IndexByte(`"\/bfnrt`, rest[1]); i >= 0 {
				next, width = "\"\\/\b\f\n\r\t"[i], 2
			}
		}
		r.spare, rest = append(r.spare, next), rest[width:]
	}
	return r.spare[start:]
}

// codeUnit reads the \uXXXX that s starts with.
func codeUnit(s string) (rune, bool) {
	if len(s) < len(`\u0000`) || s[:2] != `\u` || strings.Trim(s[2:6], "0123456789abcdefABCDEF") != "" {
		return 0, false
	}
	unit, err := strconv.ParseUint(s[2:6], 16, 16)
	return rune(unit), err == nil
}

// Items walks the members of an object, or the elements of an array.
type Items struct {
	Key string // of the current member
	Raw []byte // its JSON

	scanner scanner
	at      int // of the bracket or comma before the next item
}

// Items starts on an Object or an Array.
func (r *Reader) Items(container Value) Items {
	return Items{scanner: scanner{reader: r, data: container.Data}}
}

// Next moves to the next item, and reports whether there is one.
func (i *Items) Next() bool {
	s := &i.scanner
	at := s.space(i.at + 1)
	if at >= len(s.data)-1 {
		return false
	}
	if s.data[0] == '{' {
		i.Key, at = s.key(at)
	}
	end := s.value(at, nil, 0)
	i.Raw, i.at = s.data[at:end], s.space(end)
	return true
}
