package ros2

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/template"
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
		name = appendClean(append(name, '/'), level)
		if len(name) > MaxNameBytes {
			return "", fmt.Errorf("%w: %.40q... is longer than %d bytes; set a shorter `topic`", ErrInvalidName, name, MaxNameBytes)
		}
	}
	return string(name), nil
}

// appendClean appends one level. A leading digit gains an n, since an underscore there would hide
// the topic from `ros2 topic list`. Letters of other scripts keep their codes, or whole names would be alike.
func appendClean(dst []byte, level string) []byte {
	if level == "" {
		return append(dst, '_')
	}
	if isDigit(rune(level[0])) {
		dst = append(dst, 'n')
	}
	for _, r := range level {
		switch {
		case r >= utf8.RuneSelf:
			dst = fmt.Appendf(dst, "u%04x", r)
		case isDigit(r) || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z':
			dst = append(dst, byte(r))
		default:
			dst = append(dst, '_')
		}
	}
	return dst
}

func isDigit(r rune) bool { return r >= '0' && r <= '9' }

// compileName compiles an output's `topic`, in which $N is what a wildcard of the row's pattern matched.
func compileName(source, pattern string) (*template.Template, error) {
	if slices.Contains(strings.Split(source, "/"), "") {
		return nil, errors.New("it has an empty level")
	}
	if strings.ContainsAny(source, "+#") {
		return nil, errors.New("it cannot hold a wildcard; $1 stands for what the pattern's first one matched")
	}
	wildcards := topic.Wildcards(pattern)
	name, err := template.Captured(source, wildcards)
	if err != nil {
		return nil, err
	}
	shortest := name.Expand(nil, slices.Repeat([][]byte{[]byte("x")}, wildcards)...)
	_, err = cleanName(string(shortest))
	return name, err
}
