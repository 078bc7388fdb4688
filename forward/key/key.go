// Package key maps MQTT topics to Zenoh keys and back.
//
// What Zenoh forbids or reads as a wildcard becomes %XX, and an empty level
// becomes %. So the mapping is reversible, and no topic can put on a wildcard.
package key

import (
	"bytes"
	"net/url"
	"strings"
	"unicode/utf8"
)

// MaxBytes is the longest key that Zenoh can send.
const MaxBytes = 65535

// Kinds of byte, as bits.
const (
	reserved = 1 << iota
	slash
	notASCII
)

var kinds = func() (table [256]byte) {
	for _, b := range []byte("%*$?#@\x00") {
		table[b] = reserved
	}
	for b := utf8.RuneSelf; b < len(table); b++ {
		table[b] = notASCII
	}
	table['/'] = slash
	return table
}()

// Append appends the key for a topic, below scope if that is not empty.
func Append(dst []byte, scope string, topic []byte) []byte {
	if scope != "" {
		dst = append(append(dst, scope...), '/')
	}
	if ordinary(topic) {
		return append(dst, topic...)
	}
	for level := range bytes.SplitSeq(topic, []byte("/")) {
		dst = append(appendLevel(dst, level), '/')
	}
	return dst[:len(dst)-1]
}

// ordinary is a quick test for topics that need no escape. It may say no to some of them.
func ordinary(topic []byte) bool {
	var seen, doubled byte
	previous := byte(slash)
	for _, b := range topic {
		kind := kinds[b]
		seen, doubled, previous = seen|kind, doubled|kind&previous, kind
	}
	return seen&^slash == 0 && (doubled|previous)&slash == 0
}

func appendLevel(dst, level []byte) []byte {
	if len(level) == 0 {
		return append(dst, '%')
	}
	const hex = "0123456789ABCDEF"
	valid := utf8.Valid(level)
	for i, b := range level {
		if kinds[b] == reserved && (b != '@' || i == 0) || kinds[b] == notASCII && !valid {
			dst = append(dst, '%', hex[b>>4], hex[b&15])
		} else {
			dst = append(dst, b)
		}
	}
	return dst
}

// Topic undoes Append. It reports false for a key that Append cannot have made.
func Topic(scope, key string) (string, bool) {
	rest := key
	if scope != "" {
		rest = strings.TrimPrefix(key, scope+"/")
	}
	levels := strings.Split(rest, "/")
	for i, level := range levels {
		levels[i], _ = url.PathUnescape(level) // fails on a lone %, which is the empty level
	}
	topic := strings.Join(levels, "/")
	return topic, string(Append(nil, scope, []byte(topic))) == key
}

// Name is Topic for the message path. The name lasts as long as the key.
func Name(scope string, key []byte) (name []byte, ok bool) {
	name = key
	if scope != "" {
		if len(key) <= len(scope) || string(key[:len(scope)]) != scope || key[len(scope)] != '/' {
			return nil, false
		}
		name = key[len(scope)+1:]
	}
	if ordinary(name) {
		return name, true
	}
	unescaped, ok := Topic(scope, string(key))
	if !ok {
		return name, false
	}
	return []byte(unescaped), true
}

// Expression returns the key expression for a valid MQTT filter.
func Expression(scope, filter string) string {
	var levels []string
	if scope != "" {
		levels = append(levels, scope)
	}
	for level := range strings.SplitSeq(filter, "/") {
		switch level {
		case "+":
			levels = append(levels, "*")
		case "#":
			levels = append(levels, "**")
		default:
			levels = append(levels, string(appendLevel(nil, []byte(level))))
		}
	}
	return strings.Join(levels, "/")
}
