package payload

import (
	"fmt"
	"strconv"
	"strings"
)

// Whole is the path of the whole payload.
const Whole = "."

const maxSteps = 64

var indexBrackets = strings.NewReplacer(`\\`, `\\`, `\[`, `\[`, `\]`, `\]`, "[", ".", "]", "")

// Split splits a.b[0].c or a.b.0.c into its steps. A backslash makes the next character plain.
func Split(path string) ([]string, error) {
	if path == Whole {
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

// Position returns the position that a step names, or -1.
func Position(step string) int {
	index, err := strconv.Atoi(step)
	if err != nil || index < 0 || strconv.Itoa(index) != step {
		return -1
	}
	return index
}

// Paths holds every path that is read from one kind of payload, so that one pass finds them all.
// The zero value has none. Once they are added, it is safe for concurrent use.
type Paths struct {
	root  node
	count int // of the nodes below the root
}

// Path is one of a Paths.
type Path struct {
	Text string // as written
	node *node
}

// A node is one step of some paths.
type node struct {
	key      string
	position int // key as an array position, or -1
	slot     int // where a scanner leaves its value
	parent   *node
	children []*node
	lengths  uint64 // has a bit for the length of each child's key, which rules most keys out at once
}

// Add compiles a path.
func (p *Paths) Add(path string) (Path, error) {
	steps, err := Split(path)
	if err != nil {
		return Path{}, err
	}
	at := &p.root
	for _, step := range steps {
		child := at.member(step)
		if child == nil {
			p.count++
			child = &node{key: step, position: Position(step), slot: p.count, parent: at}
			at.children, at.lengths = append(at.children, child), at.lengths|lengthBit(step)
		}
		at = child
	}
	return Path{path, at}, nil
}

func lengthBit(key string) uint64 { return 1 << (len(key) % 64) }

func (n *node) member(key string) *node {
	if n.lengths&lengthBit(key) == 0 {
		return nil
	}
	for _, child := range n.children {
		if child.key == key {
			return child
		}
	}
	return nil
}

func (n *node) element(position int) *node {
	for _, child := range n.children {
		if child.position == position {
			return child
		}
	}
	return nil
}
