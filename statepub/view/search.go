package view

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// A search looks for text in topics and their values, in any letter case.
type search struct {
	wanted, scratch []byte
	ascii           bool
}

func newSearch(text string) *search {
	wanted := []byte(strings.ToLower(text))
	return &search{wanted: wanted, ascii: utf8.RuneCount(wanted) == len(wanted)}
}

var asciiLower = func() (table [256]byte) {
	for b := range table {
		table[b] = byte(b)
		if 'A' <= b && b <= 'Z' {
			table[b] += 'a' - 'A'
		}
	}
	return table
}()

// finds lowers ASCII in place, since bytes.ToLower would allocate for each of a great many topics.
func (s *search) finds(t *indexed) bool {
	text := append(append(append(s.scratch[:0], t.Topic...), 0), t.Last.Value...)
	s.scratch = text
	if !s.ascii {
		return bytes.Contains(bytes.ToLower(text), s.wanted)
	}
	for i, b := range text {
		text[i] = asciiLower[b]
	}
	return bytes.Contains(text, s.wanted)
}
