package cdr

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	wholePayload = "."
	maxSteps     = 64
)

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
	if len(steps) > maxSteps {
		return nil, fmt.Errorf("path %.100q has more than %d steps", path, maxSteps)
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
	read     bool // a path ends here
	children []*pathNode
}

// add returns the slot in which a scanner leaves the value at a path.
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
	node.read = true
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
