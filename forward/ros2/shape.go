package ros2

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// maxReadings bounds the ways to read one name. Two are already one too many, unless the others are denied.
const maxReadings = 64

// A Shape is the ROS names of the topics under one filter, to be read backwards.
type Shape struct {
	filter  string
	levels  []shapeLevel
	rest    int // the level of the filter's #, or -1
	literal bool
}

// A shapeLevel is cleaned text, with what one of the filter's wildcards matched in it.
type shapeLevel struct {
	prefix, suffix string
	wildcard       int // from 0, or -1 if there is only the prefix
}

// mark stands around a wildcard's number while a shape is made. No topic holds a NUL.
const mark = "\x00"

func marks(filter string) (values [][]byte) {
	for n := range topic.Wildcards(filter) {
		values = append(values, []byte(mark+strconv.Itoa(n)+mark))
	}
	return values
}

// newShape takes a name that has been made of the filter's marks.
func newShape(filter, name string, literal bool) (Shape, error) {
	s, wildcards := Shape{filter: filter, rest: -1, literal: literal}, topic.Wildcards(filter)
	for level := range strings.SplitSeq(name, "/") {
		parts := strings.Split(level, mark)
		if len(parts) == 1 {
			s.levels = append(s.levels, shapeLevel{prefix: string(appendClean(nil, level)), wildcard: -1})
			continue
		}
		if len(parts) != 3 {
			return s, errors.New("a level holds two wildcards, so a name does not tell where one ends: give each a level of its own")
		}
		l := shapeLevel{suffix: Stem(parts[2])}
		l.wildcard, _ = strconv.Atoi(parts[1])
		if parts[0] != "" {
			l.prefix = string(appendClean(nil, parts[0]))
		}
		if l.wildcard == wildcards-1 && strings.HasSuffix(filter, "#") {
			if s.rest >= 0 || l.prefix+l.suffix != "" {
				return s, fmt.Errorf("$%d may be several levels, so it must stand once, between slashes", wildcards)
			}
			s.rest = len(s.levels)
		}
		s.levels = append(s.levels, l)
	}
	for n := range wildcards {
		if !slices.ContainsFunc(s.levels, func(l shapeLevel) bool { return l.wildcard == n }) {
			return s, fmt.Errorf("it lacks $%d, so a name does not tell which topic is meant: use each of the pattern's wildcards", n+1)
		}
	}
	return s, nil
}

// Filter returns an MQTT filter that matches at least the shape's names, without their first slash.
func (s Shape) Filter() string {
	var levels []string
	for i, l := range s.levels {
		switch {
		case i == s.rest:
			return strings.Join(append(levels, "#"), "/")
		case l.wildcard >= 0:
			levels = append(levels, "+")
		default:
			levels = append(levels, l.prefix)
		}
	}
	return strings.Join(levels, "/")
}

// expression returns a key expression for the names and some chunks after them. Zenoh wants ** after any * beside it.
func (s Shape) expression(after string) string {
	var chunks []string
	for i, l := range s.levels {
		switch {
		case i == s.rest:
			chunks = append(chunks, "**")
		case l.wildcard >= 0:
			chunks = append(chunks, "*")
		default:
			chunks = append(chunks, l.prefix)
		}
	}
	chunks = append(chunks, strings.Split(after, "/")...)
	for i := s.rest; i >= 0 && i+1 < len(chunks) && chunks[i+1] == "*"; i++ {
		chunks[i], chunks[i+1] = "*", "**"
	}
	return strings.Join(chunks, "/")
}

// A piece is what a name has for one level of a topic.
type piece struct {
	text     string
	wildcard int
	first    bool // it starts a level of the name, where a digit would have gained an n
}

func (s Shape) pieces(name string) (all []piece, matches bool) {
	levels := strings.Split(strings.TrimPrefix(name, "/"), "/")
	spare := len(levels) - len(s.levels)
	if spare != 0 && (s.rest < 0 || spare < -1) {
		return nil, false
	}
	for i, l := range s.levels {
		if i == s.rest {
			for _, level := range levels[:spare+1] {
				all = append(all, piece{level, l.wildcard, true})
			}
			levels = levels[spare+1:]
			continue
		}
		text, starts := strings.CutPrefix(levels[0], l.prefix)
		text, ends := strings.CutSuffix(text, l.suffix)
		if !starts || !ends || (text == "") != (l.wildcard < 0) {
			return nil, false
		}
		if l.wildcard >= 0 && !slices.ContainsFunc(all, func(p piece) bool { return p.wildcard == l.wildcard }) {
			all = append(all, piece{text, l.wildcard, l.prefix == ""})
		}
		levels = levels[1:]
	}
	return all, true
}

// Matches reports whether an absolute name has the shape.
func (s Shape) Matches(name string) bool {
	_, matches := s.pieces(name)
	return matches
}

// Readings returns the topics under the filter that a name may have been made of. Seen gives the known levels with a Stem.
// A level that only those could explain, and none does, is returned as unknown and read as it is.
func (s Shape) Readings(name string, seen func(stem string) []string) (topics []string, unknown string) {
	pieces, matches := s.pieces(name)
	if !matches {
		return nil, ""
	}
	readings := [][][]byte{make([][]byte, topic.Wildcards(s.filter))}
	for _, p := range pieces {
		levels := []string{p.text}
		if !s.literal && p.cleaned() {
			levels = p.sources(seen)
		}
		if len(levels) == 0 {
			levels, unknown = []string{p.text}, cmp.Or(unknown, p.text)
		}
		var longer [][][]byte
		for _, values := range readings[:min(len(readings), maxReadings)] {
			for _, level := range levels[:min(len(levels), maxReadings)] {
				values := slices.Clone(values)
				if before := values[p.wildcard]; before != nil {
					level = string(before) + "/" + level
				}
				values[p.wildcard] = []byte(level)
				longer = append(longer, values)
			}
		}
		readings = longer
	}
	for _, values := range readings {
		topics = append(topics, string(topic.Fill(nil, s.filter, values)))
	}
	return topics, unknown
}

var codedCharacter = regexp.MustCompile(`u(00[89a-f][0-9a-f]|0[1-9a-f][0-9a-f]{2}|[1-9a-f][0-9a-f]{3})`)

// cleaned reports whether cleaning could have made the piece of something else.
func (p piece) cleaned() bool {
	return strings.Contains(p.text, "_") || p.numbered() || codedCharacter.MatchString(p.text)
}

func (p piece) numbered() bool {
	return p.first && len(p.text) > 1 && p.text[0] == 'n' && isDigit(rune(p.text[1]))
}

func (p piece) sources(seen func(stem string) []string) []string {
	switch {
	case p.numbered():
		return slices.Concat(seen(p.text), seen(p.text[1:]))
	case p.first && p.text == "_":
		return slices.Concat(seen(p.text), seen(""))
	}
	return seen(p.text)
}

// Stem returns a level as it is cleaned after other text.
func Stem(level string) string { return string(appendClean(nil, "x"+level)[1:]) }

// Doubtful reports whether a level's cleaned form is read back only if the level has been seen.
func Doubtful(level string) bool {
	return piece{text: string(appendClean(nil, level)), first: true}.cleaned()
}
