package ros2

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// MaxNameBytes is the limit that ROS sets on a full topic name.
const MaxNameBytes = 247

// ErrInvalidName means that no cleaning can make a ROS name of a topic.
var ErrInvalidName = errors.New("not a valid ROS topic name")

// cleanName makes an absolute ROS name of levels joined by slashes.
func cleanName(wanted string) (string, error) {
	if wanted == "" {
		return "", fmt.Errorf("%w: it is empty", ErrInvalidName)
	}
	var name []byte
	for level := range strings.SplitSeq(wanted, "/") {
		if name = appendClean(append(name, '/'), level); len(name) > MaxNameBytes {
			return "", fmt.Errorf("%w: %.40q... is longer than %d bytes; set a shorter `topic`", ErrInvalidName, name, MaxNameBytes)
		}
	}
	return string(name), nil
}

// appendClean appends one level. A leading digit gains an n, since an underscore there would hide
// the topic from `ros2 topic list`.
func appendClean(dst []byte, level string) []byte {
	if level == "" {
		return append(dst, '_')
	}
	if isDigit(rune(level[0])) {
		dst = append(dst, 'n')
	}
	for _, r := range level {
		if !isDigit(r) && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') {
			r = '_'
		}
		dst = append(dst, byte(r))
	}
	return dst
}

func isDigit(r rune) bool { return r >= '0' && r <= '9' }

// template is an output's `topic`.
type template []piece

// piece is literal text, followed by what a wildcard matched unless wildcard is 0.
type piece struct {
	literal  string
	wildcard int
}

func parseTemplate(source, pattern string) (template, error) {
	if slices.Contains(strings.Split(source, "/"), "") {
		return nil, errors.New("it has an empty level")
	}
	if strings.ContainsAny(source, "+#") {
		return nil, errors.New("it cannot hold a wildcard; $1 stands for what the pattern's first one matched")
	}
	var parsed template
	var literal, shortest string
	for rest := source; ; {
		before, after, found := strings.Cut(rest, "$")
		literal += before
		if !found {
			break
		}
		var digits string
		if digits, rest = cutReference(after); digits == "" {
			literal += "$"
			continue
		}
		wildcard, err := strconv.Atoi(digits)
		if count := topic.Wildcards(pattern); err != nil || wildcard < 1 || wildcard > count {
			return nil, fmt.Errorf("$%.10s names no wildcard: they count from $1, and the pattern has %d", digits, count)
		}
		parsed = append(parsed, piece{literal, wildcard})
		literal, shortest = "", shortest+literal+"x"
	}
	_, err := cleanName(shortest + literal)
	return append(parsed, piece{literal: literal}), err
}

// cutReference takes the N of $N or ${N} from the text after a dollar sign.
func cutReference(s string) (digits, rest string) {
	inner, braced := strings.CutPrefix(s, "{")
	rest = strings.TrimLeftFunc(inner, isDigit)
	digits = inner[:len(inner)-len(rest)]
	if digits == "" || braced && !strings.HasPrefix(rest, "}") {
		return "", s
	}
	if braced {
		rest = rest[1:]
	}
	return digits, rest
}

func (t template) expand(dst []byte, pattern string, name []byte) []byte {
	var space [16][]byte
	captures := topic.Captures(space[:0], pattern, name)
	for _, p := range t {
		dst = append(dst, p.literal...)
		if p.wildcard == 0 {
			continue
		}
		captured := captures[p.wildcard-1]
		if captured == nil { // a # that matched no level leaves no level behind
			dst = bytes.TrimSuffix(dst, []byte("/"))
		}
		dst = append(dst, captured...)
	}
	return dst
}
