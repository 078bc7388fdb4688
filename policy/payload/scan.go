package payload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

// MaxDepth limits the nesting of JSON.
const MaxDepth = 10_000

var (
	errShort    = errors.New("the payload is not valid JSON: it ends too soon")
	errTrailing = errors.New("the payload is not valid JSON: something follows the first value")
	errDeep     = fmt.Errorf("the JSON is nested deeper than the limit of %d", MaxDepth)
)

// RepeatedKey refuses two values for one key, of which either would be a guess.
func RepeatedKey(key string) error { return fmt.Errorf("key %.100q appears twice", key) }

// A scanner checks JSON and notes the values at some paths, in one pass. Unlike a library's, it takes what printf
// and Python write and what has only one meaning: bare NaN and infinities, a last comma, and strings that were not escaped.
//
// Each method takes the position at which something starts, and returns the one after it, or failed.
type scanner struct {
	reader *Reader
	data   []byte
	found  [][]byte // by slot
	err    error
	// broken is where the syntax fails, unless err says more. It is put in words only on demand, since that allocates.
	broken int
}

const failed = -1

func (s *scanner) fail(at int) int {
	s.broken = at
	return failed
}

func (s *scanner) problem() error {
	switch {
	case s.err != nil:
		return s.err
	case s.broken >= len(s.data):
		return errShort
	}
	return fmt.Errorf("the payload is not valid JSON: unexpected %.12q at byte %d", s.data[s.broken:], s.broken)
}

// peek returns the byte at a position, or NUL past the end.
func (s *scanner) peek(at int) byte {
	if at < len(s.data) {
		return s.data[at]
	}
	return 0
}

func (s *scanner) space(at int) int {
	for at < len(s.data) && s.data[at] <= ' ' && isSpace(s.data[at]) {
		at++
	}
	return at
}

func isSpace(b byte) bool { return b == ' ' || b == '\n' || b == '\r' || b == '\t' }

// document reads all of the data as one value.
func (s *scanner) document(root *node) bool {
	end := s.note(s.space(0), root, 0)
	if end != failed && s.space(end) < len(s.data) {
		s.err = errTrailing
	}
	return end != failed && s.err == nil
}

// note reads a value, and keeps it if a path leads there. The node is nil where none does.
func (s *scanner) note(at int, n *node, depth int) int {
	if n == nil {
		return s.value(at, nil, depth)
	}
	earlier, inner := s.found[n.slot], n
	if earlier != nil || n.children == nil {
		inner = nil
	}
	end := s.value(at, inner, depth)
	switch {
	case end == failed:
	case earlier == nil:
		s.found[n.slot] = s.data[at:end]
	case !bytes.Equal(earlier, s.data[at:end]):
		s.err = RepeatedKey(n.key)
		return failed
	}
	return end
}

func (s *scanner) value(at int, n *node, depth int) int {
	switch first := s.peek(at); {
	case first == '"':
		end, _ := s.string(at)
		return end
	case first != '{' && first != '[':
		return s.bare(at)
	case depth == MaxDepth:
		s.err = errDeep
		return failed
	default:
		return s.container(at, n, depth+1)
	}
}

func (s *scanner) container(at int, n *node, depth int) int {
	isObject, closing := s.data[at] == '{', s.data[at]+2 // in ASCII, that holds for both brackets
	for position := 0; ; position++ {
		at = s.space(at + 1) // past the bracket or a comma
		if s.peek(at) == closing {
			return at + 1
		}
		var child *node
		if isObject {
			var key string
			key, at = s.key(at)
			if at == failed {
				return failed
			}
			if n != nil {
				child = n.member(key)
			}
		} else if n != nil {
			child = n.element(position)
		}
		at = s.note(at, child, depth)
		if at == failed {
			return failed
		}
		at = s.space(at)
		if s.peek(at) == closing {
			return at + 1
		}
		if s.peek(at) != ',' {
			return s.fail(at)
		}
	}
}

// key reads up to a member's value.
func (s *scanner) key(at int) (key string, next int) {
	if s.peek(at) != '"' {
		return "", s.fail(at)
	}
	end, escaped := s.string(at)
	if end == failed {
		return "", failed
	}
	colon := s.space(end)
	if s.peek(colon) != ':' {
		return "", s.fail(colon)
	}
	content := s.data[at+1 : end-1]
	if escaped {
		content = s.reader.unquote(s.data[at:end])
	}
	return view(content), s.space(colon + 1)
}

func (s *scanner) string(at int) (end int, escaped bool) {
	data := s.data
	for at++; at < len(data); at += 2 {
		at = quoteOrBackslash(data, at)
		if at < len(data) && data[at] == '"' {
			return at + 1, escaped
		}
		escaped = true
	}
	return s.fail(len(data)), false
}

// quoteOrBackslash returns the position of the next one, or the length of the data.
// It takes eight bytes at a time, since a branch for each is mispredicted at the end of every string.
func quoteOrBackslash(data []byte, at int) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; at+8 <= len(data); at += 8 {
		word := binary.LittleEndian.Uint64(data[at:])
		quotes, backslashes := word^ones*'"', word^ones*'\\'
		if zeros := ((quotes-ones)&^quotes | (backslashes-ones)&^backslashes) & tops; zeros != 0 {
			return at + bits.TrailingZeros64(zeros)/8
		}
	}
	for at < len(data) && data[at] != '"' && data[at] != '\\' {
		at++
	}
	return at
}

// endsBare is true of the bytes that may follow a number or a word.
var endsBare = [256]bool{',': true, '}': true, ']': true, ' ': true, '\n': true, '\r': true, '\t': true}

// bare reads a number or a word.
func (s *scanner) bare(at int) int {
	data, end := s.data, at
	for end < len(data) && !endsBare[data[end]] {
		end++
	}
	if word := view(data[at:end]); word == "true" || word == "false" || word == "null" || isNumber(word) || notFinite(word) {
		return end
	}
	return s.fail(at)
}

// isNumber follows JSON's grammar, so 010, which C would read as eight, is none.
func isNumber(word string) bool {
	whole, rest := WholePart(word)
	if whole == "" || word[0] == '+' || whole[0] == '0' && len(whole) > 1 {
		return false
	}
	return rest == "" || Decimal(word) && (rest[0] != '.' || len(rest) > 1 && isDigit(rest[1]))
}
