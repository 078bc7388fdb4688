// Package template builds text, such as a new topic name, from the parts of a message.
//
// A template is literal text with references: $1 or ${1}, ${name}, and #. The package finds them,
// and the caller says what each means, because that differs between the settings that take a template.
package template

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Reference is one placeholder in a template's source.
type Reference struct {
	Text string // as written, such as "${1}". A brace that is never closed runs to the end.
	Name string // Text without its dollar sign and braces. It is empty if the brace is not closed.
}

// Number returns the N of $N or ${N}. One that is too large for an int is returned as the largest.
func (r Reference) Number() (n int, numbered bool) {
	n, _ = strconv.Atoi(r.Name)
	return n, r.Name != "" && strings.Trim(r.Name, "0123456789") == ""
}

// Binding says what a reference stands for.
type Binding struct {
	// Value is an index into the values that Expand is given.
	Value int
	// OneLevel escapes / + # and % as %XX, so that the value can add neither a level nor a wildcard.
	OneLevel bool
	// Absent applies when the value is nil, as is a # that matched no level.
	Absent Absent
}

// Literal is the binding of a reference that is only text.
var Literal = Binding{Value: -1}

// Absent is what a nil value does to the slashes around it.
type Absent uint8

const (
	// KeepSlashes treats it as an empty value.
	KeepSlashes Absent = iota
	// DropAdjacentSlash drops the slash that the template has just before it, or just after it if it comes first.
	DropAdjacentSlash
	// DropTrailingSlash drops the slash that the text so far ends with.
	DropTrailingSlash
)

// Template is a compiled template. It is safe for concurrent use.
type Template struct {
	pieces []piece
	tail   string
}

// A piece is literal text, and then a value.
type piece struct {
	literal string
	Binding
}

var reference = regexp.MustCompile(`\$(\d+)|\$\{([^}]*)\}|\$\{[^}]*|(#)`)

// Compile calls bind for each reference, from the left, and returns its first error unchanged.
func Compile(source string, bind func(Reference) (Binding, error)) (*Template, error) {
	t := &Template{}
	literalFrom := 0
	for from := 0; ; {
		span := reference.FindStringSubmatchIndex(source[from:])
		if span == nil {
			t.tail = source[literalFrom:]
			return t, nil
		}
		start, end := from+span[0], from+span[1]
		name := reference.ExpandString(nil, "$1$2$3", source[from:], span)
		binding, err := bind(Reference{Text: source[start:end], Name: string(name)})
		switch {
		case err != nil:
			return nil, err
		case binding == Literal:
			from = start + 1 // its braces may enclose a real reference
		default:
			t.pieces = append(t.pieces, piece{source[literalFrom:start], binding})
			literalFrom, from = end, end
		}
	}
}

// Captured compiles a template in which $N is what the Nth of a pattern's wildcards matched. Any other reference is text.
func Captured(source string, wildcards int) (*Template, error) {
	return Compile(source, func(r Reference) (Binding, error) {
		n, numbered := r.Number()
		if !numbered {
			return Literal, nil
		}
		if n < 1 || n > wildcards {
			return Binding{}, fmt.Errorf("$%.10s names no wildcard: they count from $1, and the pattern has %d", r.Name, wildcards)
		}
		return Binding{Value: n - 1, Absent: DropTrailingSlash}, nil
	})
}

// Constant reports whether the template refers to no value.
func (t *Template) Constant() bool { return len(t.pieces) == 0 }

// Holds reports whether the template's literal text has a part.
func (t *Template) Holds(part string) bool {
	return strings.Contains(t.tail, part) || slices.ContainsFunc(t.pieces, func(p piece) bool { return strings.Contains(p.literal, part) })
}

// Uses reports whether the template refers to the value with that index.
func (t *Template) Uses(value int) bool {
	return slices.ContainsFunc(t.pieces, func(p piece) bool { return p.Value == value })
}

// Expand appends the template's text to dst, and allocates only if dst is too short. Every bound value must be given.
func (t *Template) Expand(dst []byte, values ...[]byte) []byte {
	skip := "" // the start of the next literal
	for i, p := range t.pieces {
		literal := strings.TrimPrefix(p.literal, skip)
		dst, skip = append(dst, literal...), ""
		switch value := values[p.Value]; {
		case p.OneLevel:
			dst = appendAsLevel(dst, value)
		case value != nil || p.Absent == KeepSlashes:
			dst = append(dst, value...)
		case p.Absent == DropTrailingSlash || strings.HasSuffix(literal, "/"):
			dst = bytes.TrimSuffix(dst, []byte("/"))
		case i == 0 && literal == "":
			skip = "/"
		}
	}
	return append(dst, strings.TrimPrefix(t.tail, skip)...)
}

func appendAsLevel(dst, value []byte) []byte {
	const hex = "0123456789ABCDEF"
	for _, b := range value {
		if b == '/' || b == '+' || b == '#' || b == '%' {
			dst = append(dst, '%', hex[b>>4], hex[b&15])
		} else {
			dst = append(dst, b)
		}
	}
	return dst
}
