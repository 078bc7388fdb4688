package payload

import "strings"

// maxCompared is the length past which a key is like no other.
const maxCompared = 128

// Misspells reports whether a key is a name in another letter case, with other separators, or with one slip.
// Siblings such as temp1 and temp2, or accel_x and accel_y, are not.
func Misspells(key, name string) bool {
	var keySpace, nameSpace [maxCompared]byte
	a, b := fold(keySpace[:0], key), fold(nameSpace[:0], name)
	if a == b || min(len(a), len(b)) < 4 {
		return a == b && a != ""
	}
	sameStart := a[0] == b[0]
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) < len(b) {
		a, b = b, a
	}
	switch {
	case isDigit(a[0]):
		return false
	case len(a) > len(b):
		return a[1:] == b
	}
	return len(a) > 1 && (sameStart && a[1:] == b[1:] || a[0] == b[1] && a[1] == b[0] && a[2:] == b[2:])
}

// Resembles reports whether a key may be meant for a name: it misspells it, shortens it as lat and lng do,
// or has it as its first or last word, as voltage_mv and posX do.
func Resembles(key, name string) bool {
	return Misspells(key, name) || shortens(key, name) || qualifies(key, name)
}

func shortens(key, name string) bool {
	var keySpace, nameSpace [maxCompared]byte
	short, long := fold(keySpace[:0], key), fold(nameSpace[:0], name)
	if len(short) < 3 || long == "" || short[0] != long[0] {
		return false
	}
	if len(short) > 4 { // a longer word lies scattered in another by chance
		return strings.HasPrefix(long, short)
	}
	for i := 0; i < len(long) && short != ""; i++ {
		if long[i] == short[0] {
			short = short[1:]
		}
	}
	return short == ""
}

func qualifies(key, name string) bool {
	extra := len(key) - len(name)
	return extra > 0 && name != "" &&
		(strings.EqualFold(key[:len(name)], name) && partsWords(key, len(name)) || strings.EqualFold(key[extra:], name) && partsWords(key, extra))
}

// partsWords reports whether one word of a key ends before a position, and another starts there.
func partsWords(key string, at int) bool {
	return isSeparator(key[at-1]) || isSeparator(key[at]) || !isUpper(key[at-1]) && isUpper(key[at])
}

// fold writes a key into space, in lower case and without separators.
func fold(space []byte, key string) string {
	if len(key) > cap(space) {
		return ""
	}
	for i := range len(key) {
		switch b := key[i]; {
		case isUpper(b):
			space = append(space, b+'a'-'A')
		case !isSeparator(b):
			space = append(space, b)
		}
	}
	return view(space)
}

func isUpper(b byte) bool { return b >= 'A' && b <= 'Z' }

func isSeparator(b byte) bool { return b == '_' || b == '-' || b == '.' || b == '/' || isSpace(b) }
