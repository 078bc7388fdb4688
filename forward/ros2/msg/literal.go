package msg

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// parseDefault checks a literal against the field's type and returns it as JSON.
func parseDefault(field *Field, literal string) ([]byte, error) {
	if field.Kind == Message {
		return nil, errors.New("a nested message cannot be given a value")
	}
	if field.Shape == Single {
		return appendLiteral(nil, field, literal)
	}
	if !strings.HasPrefix(literal, "[") || !strings.HasSuffix(literal, "]") {
		return nil, errors.New("an array is written [a, b]")
	}
	var elements []string
	if inner := strings.TrimSpace(literal[1 : len(literal)-1]); inner != "" {
		elements = splitUnquoted(inner, ',')
	}
	if field.Shape == Fixed && len(elements) != field.Length || field.Shape == Bounded && len(elements) > field.Length {
		return nil, fmt.Errorf("%d elements do not fit %s", len(elements), field.Spelling())
	}
	list := []byte{'['}
	for i, element := range elements {
		if i > 0 {
			list = append(list, ',')
		}
		var err error
		list, err = appendLiteral(list, field, strings.TrimSpace(element))
		if err != nil {
			return nil, err
		}
	}
	return append(list, ']'), nil
}

func appendLiteral(dst []byte, field *Field, literal string) ([]byte, error) {
	bits := 8 * field.Kind.Size()
	switch kind := field.Kind; {
	case kind == Bool:
		if truth, err := strconv.ParseBool(strings.ToLower(literal)); err == nil {
			return strconv.AppendBool(dst, truth), nil
		}
	case kind.Signed():
		if number, err := strconv.ParseInt(literal, base(literal), bits); err == nil {
			return strconv.AppendInt(dst, number, 10), nil
		}
	case kind.Integer():
		if number, err := strconv.ParseUint(literal, base(literal), bits); err == nil {
			return strconv.AppendUint(dst, number, 10), nil
		}
	case kind.Float():
		if number, err := strconv.ParseFloat(literal, bits); err == nil {
			return AppendFloat(dst, number, bits), nil
		}
	default:
		if content := unquote(literal); field.Holds([]byte(content)) {
			quoted, err := json.Marshal(content)
			return append(dst, quoted...), err
		}
	}
	return nil, fmt.Errorf("%.60q does not fit %s", literal, field.Spelling())
}

// base keeps a leading zero decimal, as ROS does, and still lets 0x and 0b name their base.
func base(literal string) int {
	if strings.ContainsAny(literal, "xXbBoO") {
		return 0
	}
	return 10
}

// Holds reports whether content is UTF-8 without NUL, within the bound of a string field.
func (f *Field) Holds(content []byte) bool {
	length := len(content)
	if f.Kind == WString {
		length = utf8.RuneCount(content)
	}
	return (f.StringBound == 0 || length <= f.StringBound) && bytes.IndexByte(content, 0) < 0 && utf8.Valid(content)
}

// AppendFloat appends number as JSON. JSON has no NaN or infinities, so those become strings.
func AppendFloat(dst []byte, number float64, bits int) []byte {
	size := math.Abs(number)
	switch {
	case math.IsNaN(number):
		return append(dst, `"NaN"`...)
	case math.IsInf(number, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(number, -1):
		return append(dst, `"-Infinity"`...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.AppendFloat(dst, number, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, number, 'f', -1, bits)
}

func unquote(literal string) string {
	for _, quote := range []string{`"`, `'`} {
		if len(literal) >= 2 && strings.HasPrefix(literal, quote) && strings.HasSuffix(literal, quote) {
			return strings.ReplaceAll(literal[1:len(literal)-1], `\`+quote, quote)
		}
	}
	return literal
}

// splitUnquoted splits s at each separator outside quotes. A quote opens only where a value can
// begin, so the apostrophe of an unquoted word is just a letter.
func splitUnquoted(s string, separator byte) []string {
	var parts []string
	var quote byte
	start := 0
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case (c == '"' || c == '\'') && (i == 0 || strings.IndexByte(" \t=[,", s[i-1]) >= 0):
			quote = c
		case c == separator:
			parts, start = append(parts, s[start:i]), i+1
		}
	}
	return append(parts, s[start:])
}
