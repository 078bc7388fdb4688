package cdr

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// scanner validates JSON and finds values in it. It is not a library's, because jx left no margin
// over three times the speed of encoding/json and allocates for a key with an escape. The fuzz
// tests hold its verdicts to those of encoding/json.
//
// Its methods take the position of what they read, and return the position after it, or failed.
type scanner struct {
	data  []byte
	found [][]byte // by slot
	spare *[]byte  // for keys with escapes
	err   error
}

const failed = -1

var errTooDeep = fmt.Errorf("the JSON is nested deeper than the limit of %d", MaxDepth)

// errRepeated refuses two values for one key, of which either would be a guess.
func errRepeated(key string) error { return fmt.Errorf("key %.100q appears twice", key) }

// scan validates all the data, and leaves the raw JSON at each path below root in found.
func (s *scanner) scan(root *pathNode) error {
	if end := s.value(s.space(0), 0, root); end != failed && s.space(end) < len(s.data) {
		return errors.New("the payload is not valid JSON: something follows the first value")
	}
	return s.err
}

func (s *scanner) unexpected(i int) int {
	if i >= len(s.data) {
		s.err = errors.New("the payload is not valid JSON: it ends too soon")
	} else {
		s.err = fmt.Errorf("the payload is not valid JSON: unexpected %.12q at byte %d", s.data[i:], i+1)
	}
	return failed
}

// peek returns 0, which is valid nowhere, past the end.
func (s *scanner) peek(i int) byte {
	if uint(i) < uint(len(s.data)) {
		return s.data[i]
	}
	return 0
}

func (s *scanner) space(i int) int {
	for c := s.peek(i); c <= ' ' && (c == ' ' || c == '\n' || c == '\t' || c == '\r'); c = s.peek(i) {
		i++
	}
	return i
}

// value reads any value. node is nil where no path leads.
func (s *scanner) value(i, depth int, node *pathNode) (end int) {
	switch s.peek(i) {
	case '"':
		end, _ = s.string(i)
	case '{':
		end = s.container(i, depth+1, node, '}')
	case '[':
		end = s.container(i, depth+1, node, ']')
	case 't':
		end = s.word(i, "true")
	case 'f':
		end = s.word(i, "false")
	case 'n':
		end = s.word(i, "null")
	default:
		end = s.number(i)
	}
	if node == nil || end == failed {
		return end
	}
	if s.found[node.slot] != nil {
		s.err = errRepeated(node.key)
		return failed
	}
	s.found[node.slot] = s.data[i:end]
	return end
}

func (s *scanner) container(i, depth int, node *pathNode, closer byte) int {
	if depth > MaxDepth {
		s.err = errTooDeep
		return failed
	}
	if i = s.space(i + 1); s.peek(i) == closer {
		return i + 1
	}
	for index := 0; ; index++ {
		var child *pathNode
		if closer == '}' {
			quoted, escaped, next := s.key(i)
			if i = next; i == failed {
				return failed
			}
			if node != nil {
				child = node.member(s.unquote(quoted, escaped))
			}
		} else if node != nil {
			child = node.element(index)
		}
		if i = s.value(i, depth, child); i == failed {
			return failed
		}
		switch i = s.space(i); s.peek(i) {
		case ',':
			i = s.space(i + 1)
		case closer:
			return i + 1
		default:
			return s.unexpected(i)
		}
	}
}

// key reads a member up to its value, and returns the key with its quotes.
func (s *scanner) key(i int) (quoted []byte, escaped bool, next int) {
	if s.peek(i) != '"' {
		return nil, false, s.unexpected(i)
	}
	end, escaped := s.string(i)
	if end == failed {
		return nil, false, failed
	}
	colon := s.space(end)
	if s.peek(colon) != ':' {
		return nil, false, s.unexpected(colon)
	}
	return s.data[i:end], escaped, s.space(colon + 1)
}

func (s *scanner) unquote(quoted []byte, escaped bool) []byte {
	if escaped {
		return classify(quoted, s.spare).data
	}
	return quoted[1 : len(quoted)-1]
}

func (s *scanner) string(i int) (end int, escaped bool) {
	data := s.data
	for i++; i < len(data); i++ {
		switch c := data[i]; {
		case c > '"' && c != '\\':
		case c == '"':
			return i + 1, escaped
		case c < ' ':
			return s.unexpected(i), false
		case c == '\\':
			length := escapeLength(data[i+1:])
			if length == 0 {
				return s.unexpected(i), false
			}
			i, escaped = i+length, true
		}
	}
	return s.unexpected(i), false
}

// escapeLength measures what follows a backslash, and returns 0 if it is no escape.
func escapeLength(rest []byte) int {
	switch {
	case len(rest) > 0 && strings.IndexByte(`"\/bfnrt`, rest[0]) >= 0:
		return 1
	case len(rest) > 4 && rest[0] == 'u' && len(bytes.TrimLeft(rest[1:5], "0123456789abcdefABCDEF")) == 0:
		return 5
	}
	return 0
}

func (s *scanner) word(i int, word string) int {
	if !strings.HasPrefix(view(s.data[i:]), word) {
		return s.unexpected(i)
	}
	return i + len(word)
}

func (s *scanner) number(i int) int {
	if s.peek(i) == '-' {
		i++
	}
	if s.peek(i) == '0' {
		i++
	} else {
		i = s.digits(i)
	}
	if s.peek(i) == '.' {
		i = s.digits(i + 1)
	}
	if c := s.peek(i); c == 'e' || c == 'E' {
		if sign := s.peek(i + 1); sign == '+' || sign == '-' {
			i++
		}
		i = s.digits(i + 1)
	}
	return i
}

func (s *scanner) digits(start int) int {
	i := start
	for s.peek(i)-'0' <= 9 {
		i++
	}
	if i == start {
		return s.unexpected(i)
	}
	return i
}

// items steps through an array or an object that is known to be valid.
type items struct {
	scanner
	at int // of the opening bracket, or of what follows the last item
}

func newItems(container []byte, spare *[]byte) items {
	return items{scanner: scanner{data: container, spare: spare}}
}

// next returns nil for raw after the last item, or with err set for one that is too deep.
func (it *items) next() (key, raw []byte) {
	start := it.space(it.at + 1)
	if start >= len(it.data)-1 {
		return nil, nil
	}
	if it.data[0] == '{' {
		quoted, escaped, next := it.key(start)
		key, start = it.unquote(quoted, escaped), next
	}
	end := it.value(start, 1, nil)
	if end == failed {
		return nil, nil
	}
	it.at = it.space(end)
	return key, it.data[start:end]
}
