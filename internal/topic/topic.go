// Package topic validates, compares and matches MQTT topics and filters.
package topic

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on a filter. Brokers refuse deeper ones, and the database indexes the text.
const (
	MaxFilterBytes  = 1024
	MaxFilterLevels = 128
)

// ErrRequired is returned for an empty filter or topic, which is an omission and not a syntax error.
var ErrRequired = errors.New("is required")

// CheckFilter says what is wrong with a filter. The error continues a sentence
// whose subject is the filter: "pattern " + err.Error().
func CheckFilter(filter string) error {
	if err := checkText(filter, MaxFilterBytes); err != nil {
		return err
	}
	if strings.HasPrefix(filter, "$share/") || strings.HasPrefix(filter, "$queue/") {
		return errors.New("must not start with $share/ or $queue/: Sluice shares the subscription itself, so give only the filter")
	}
	levels := strings.Split(filter, "/")
	if len(levels) > MaxFilterLevels {
		return fmt.Errorf("has more than %d levels", MaxFilterLevels)
	}
	for i, level := range levels {
		switch {
		case strings.Contains(level, "#") && (level != "#" || i != len(levels)-1):
			return errors.New("may have # only as its whole last level, as in robots/#")
		case strings.Contains(level, "+") && level != "+":
			return errors.New("may have + only as a whole level, as in robots/+/state")
		}
	}
	return nil
}

// CheckName says what is wrong with a topic to publish on, in the manner of CheckFilter.
func CheckName(name string) error {
	if strings.ContainsAny(name, "+#") {
		return errors.New("must not hold + or #: wildcards are for subscribing")
	}
	return checkText(name, 65535)
}

func checkText(s string, limit int) error {
	switch {
	case s == "":
		return ErrRequired
	case len(s) > limit:
		return fmt.Errorf("is longer than %d bytes", limit)
	case !utf8.ValidString(s) || strings.ContainsRune(s, utf8.RuneError):
		return errors.New("is not valid UTF-8: save the text as UTF-8")
	case strings.ContainsFunc(s, forbidden):
		return errors.New("must not hold control characters")
	}
	return nil
}

// forbidden lists the characters for which a broker hangs up.
func forbidden(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r)
}

// SplitPrefix separates a $share/<group>/, $queue/ or $delayed/<n>/ prefix from the rest.
func SplitPrefix(s []byte) (prefix, rest []byte) {
	levels := 0
	switch {
	case len(s) == 0 || s[0] != '$':
	case bytes.HasPrefix(s, []byte("$share/")), bytes.HasPrefix(s, []byte("$delayed/")):
		levels = 2
	case bytes.HasPrefix(s, []byte("$queue/")):
		levels = 1
	}
	rest = s
	for range levels {
		var found bool
		_, rest, found = bytes.Cut(rest, []byte("/"))
		if !found {
			return nil, s
		}
	}
	return s[:len(s)-len(rest)], rest
}

// Wildcards counts the + and # levels of a valid filter.
func Wildcards(filter string) int {
	return strings.Count(filter, "+") + strings.Count(filter, "#")
}

// Captures appends to dst the part of name that each wildcard of filter stands for.
// The filter must match name. A # that matched no level captures nil.
func Captures(dst [][]byte, filter string, name []byte) [][]byte {
	for level := range strings.SplitSeq(filter, "/") {
		if level == "#" {
			return append(dst, name)
		}
		var part []byte
		part, name, _ = bytes.Cut(name, []byte("/"))
		if level == "+" {
			dst = append(dst, part)
		}
	}
	return dst
}

// Fill undoes Captures: it appends a filter with a value in the place of each wildcard.
func Fill(dst []byte, filter string, values [][]byte) []byte {
	start := len(dst)
	for level := range strings.SplitSeq(filter, "/") {
		if level != "+" && level != "#" {
			dst = append(append(dst, level...), '/')
			continue
		}
		if values[0] != nil || level == "+" {
			dst = append(append(dst, values[0]...), '/')
		}
		values = values[1:]
	}
	return dst[:max(len(dst)-1, start)]
}

// Compare orders filters from the most to the least specific: level by level
// from the left, a literal comes before +, and + before #.
func Compare(a, b string) int {
	left, right, moreLeft, moreRight := a, b, true, true
	for moreLeft && moreRight {
		var one, other string
		one, left, moreLeft = strings.Cut(left, "/")
		other, right, moreRight = strings.Cut(right, "/")
		if order := breadth(one) - breadth(other); order != 0 {
			return order
		}
	}
	switch {
	case moreLeft:
		return 1
	case moreRight:
		return -1
	}
	return strings.Compare(a, b)
}

func breadth(level string) int {
	switch level {
	case "+":
		return 1
	case "#":
		return 2
	}
	return 0
}

// Covers reports whether outer matches every topic that inner matches. With a
// plain topic as inner, that is whether outer matches it.
func Covers(outer, inner string) bool {
	if strings.HasPrefix(inner, "$") && (strings.HasPrefix(outer, "+") || strings.HasPrefix(outer, "#")) {
		return false
	}
	deeper := true // inner has a level left
	for level := range strings.SplitSeq(outer, "/") {
		narrow, rest, more := strings.Cut(inner, "/")
		switch {
		case level == "#":
			return true
		case !deeper, narrow == "#", level != "+" && level != narrow:
			return false
		}
		inner, deeper = rest, more
	}
	return !deeper
}

// Intersect returns the filter for just the topics that two overlapping filters share.
func Intersect(a, b string) string {
	left, right := strings.Split(a, "/"), strings.Split(b, "/")
	shared := make([]string, 0, max(len(left), len(right)))
	for i := range min(len(left), len(right)) {
		switch {
		case left[i] == "#":
			return strings.Join(append(shared, right[i:]...), "/")
		case right[i] == "#":
			return strings.Join(append(shared, left[i:]...), "/")
		case left[i] == "+":
			shared = append(shared, right[i])
		default:
			shared = append(shared, left[i])
		}
	}
	return strings.Join(shared, "/")
}

// ValidName is CheckName for the message path.
func ValidName(name []byte) bool {
	for _, b := range name {
		if b < ' ' || b >= 0x7F || b == '+' || b == '#' {
			return CheckName(string(name)) == nil
		}
	}
	return len(name) > 0 && len(name) <= 65535
}

// ValidText reports whether a broker takes some bytes as a property's text.
func ValidText(s []byte) bool {
	return len(s) <= 65535 && utf8.Valid(s) && !bytes.ContainsFunc(s, forbidden)
}
