package cdr

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
)

const wholePayload = "."

var indexBrackets = strings.NewReplacer(`\\`, `\\`, `\[`, `\[`, `\]`, `\]`, "[", ".", "]", "")

// splitPath splits a.b[0].c or a.b.0.c into its steps. A backslash makes the next character plain.
func splitPath(path string) ([]string, error) {
	if path == wholePayload {
		return nil, nil
	}
	dotted := indexBrackets.Replace(path)
	if strings.HasPrefix(path, "[") {
		dotted = dotted[1:]
	}
	var steps []string
	var step []byte
	for i := 0; i <= len(dotted); i++ {
		if i < len(dotted) && dotted[i] != '.' {
			if dotted[i] == '\\' && i+1 < len(dotted) {
				i++
			}
			step = append(step, dotted[i])
			continue
		}
		if len(step) == 0 {
			return nil, fmt.Errorf(`path %.100q has an empty step; write a.b for a nested key, or "." for the whole payload`, path)
		}
		steps, step = append(steps, string(step)), step[:0]
	}
	if len(steps) > MaxDepth {
		return nil, fmt.Errorf("path %.100q has more than %d steps", path, MaxDepth)
	}
	return steps, nil
}

// arrayIndex returns the position that a step names, or -1.
func arrayIndex(step string) int {
	index, err := strconv.Atoi(step)
	if err != nil || index < 0 || strconv.Itoa(index) != step {
		return -1
	}
	return index
}

// pathTree holds every path that an output reads, so that one pass over a payload finds them all.
type pathTree struct {
	root  pathNode
	slots int
}

type pathNode struct {
	key      string
	index    int // key as an array position, or -1
	slot     int
	wanted   bool // a path ends here
	children []*pathNode
}

// add returns the slot in which scan leaves the value at a path.
func (t *pathTree) add(steps []string) int {
	node := &t.root
	for _, step := range steps {
		child := node.member([]byte(step))
		if child == nil {
			child = &pathNode{key: step, index: arrayIndex(step), slot: t.slots}
			node.children = append(node.children, child)
			t.slots++
		}
		node = child
	}
	node.wanted = true
	return node.slot
}

func (n *pathNode) member(key []byte) *pathNode {
	for _, child := range n.children {
		if child.key == string(key) {
			return child
		}
	}
	return nil
}

func (n *pathNode) element(index int) *pathNode {
	for _, child := range n.children {
		if child.index == index {
			return child
		}
	}
	return nil
}

var (
	errTooDeep  = fmt.Errorf("the payload is nested deeper than the limit of %d", MaxDepth)
	errRepeated = errors.New("appears twice")
	visited     = []byte("null") // marks a slot that paths only pass through
)

// scan validates the whole payload and leaves the raw JSON at each path in found.
func (t *pathTree) scan(payload []byte, found [][]byte) error {
	if tooDeep(payload) {
		return errTooDeep
	}
	var d jx.Decoder
	d.ResetBytes(payload)
	err := t.root.scan(&d, found)
	switch {
	case errors.Is(err, errRepeated):
		return err
	case err != nil:
		return fmt.Errorf("the payload is not valid JSON: %w", innermost(err))
	case d.Next() != jx.Invalid || !errors.Is(d.Skip(), io.EOF):
		return errors.New("the payload is not valid JSON: something follows the first value")
	}
	return nil
}

func (n *pathNode) scan(d *jx.Decoder, found [][]byte) error {
	if n == nil {
		return d.Skip()
	}
	if found[n.slot] != nil {
		return fmt.Errorf("key %q %w", n.key, errRepeated)
	}
	if !n.wanted {
		found[n.slot] = visited
		return n.scanChildren(d, found)
	}
	raw, err := rawValue(d)
	found[n.slot] = raw
	if err != nil || len(n.children) == 0 {
		return err
	}
	var inner jx.Decoder
	inner.ResetBytes(raw)
	return n.scanChildren(&inner, found)
}

func (n *pathNode) scanChildren(d *jx.Decoder, found [][]byte) error {
	switch d.Next() {
	case jx.Object:
		members, err := d.ObjIter()
		for err == nil && members.Next() {
			err = n.member(members.Key()).scan(d, found)
		}
		if err != nil {
			return err
		}
		return members.Err()
	case jx.Array:
		elements, err := d.ArrIter()
		for i := 0; err == nil && elements.Next(); i++ {
			err = n.element(i).scan(d, found)
		}
		if err != nil {
			return err
		}
		return elements.Err()
	}
	return d.Skip()
}

// rawValue returns the next value without the space before it.
func rawValue(d *jx.Decoder) ([]byte, error) {
	d.Next()
	return d.Raw()
}

// tooDeep stands in for a setting that jx lacks. Counting brackets settles most payloads.
func tooDeep(payload []byte) bool {
	if bytes.Count(payload, []byte("{"))+bytes.Count(payload, []byte("[")) <= MaxDepth {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(payload) && depth <= MaxDepth; i++ {
		switch c := payload[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > MaxDepth
}

// innermost drops the names of the steps that jx was in, which mean nothing to a user.
func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it ends too soon")
	}
	return err
}
