package topic

import (
	"bytes"
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
	"strings"
)

// Index is an immutable trie of filters, each known by its position in the list it was built from.
//
// All nodes live in one open-addressed table, placed by a hash of their whole
// path. A node's place so depends on the topic alone and not on a load of its
// parent, which lets the processor overlap the cache misses of a large trie.
type Index struct {
	seed   maphash.Seed
	nodes  []node // the last one is the root
	labels []byte
	family []relatives // parallel to nodes, and kept apart because matching never reads it
}

type node struct {
	path        uint64 // zero marks a free place
	parent      int32
	exact, rest int32 // the filter that ends here, and the one that goes on with #
	label       uint32
	labelLen    uint16
	hasLiteral  bool
	hasPlus     bool
}

type relatives struct{ child, sibling int32 }

// None is the position reported when no filter matches.
const None = -1

// spareNodes keeps a small table at a third full, where searches are shortest. A large one is up to two thirds full.
const spareNodes = 1 << 15

const plusHash = 0x9e3779b97f4a7c15

var plus = []byte("+")

// NewIndex builds a trie of valid filters. Of equal filters, the first counts.
func NewIndex(filters []string) *Index {
	x := &Index{seed: maphash.MakeSeed()}
	paths := make(map[uint64]struct{}, len(filters))
	for _, filter := range filters {
		var path uint64
		for level := range strings.SplitSeq(filter, "/") {
			path = extend(path, x.hash(level))
			paths[path] = struct{}{}
		}
	}
	size := min(3*len(paths), 3*len(paths)/2+spareNodes) + 2
	x.nodes = make([]node, size+1)
	x.family = make([]relatives, size+1)
	x.nodes[size] = node{exact: None, rest: None}
	x.family[size].child = None
	for position, filter := range filters {
		x.insert(filter, int32(position))
	}
	return x
}

func (x *Index) root() int32 { return int32(len(x.nodes) - 1) }

func (x *Index) hash(level string) uint64 {
	if level == "+" {
		return plusHash
	}
	return maphash.String(x.seed, level)
}

func extend(path, level uint64) uint64 {
	return (bits.RotateLeft64(path, 23)^level)*plusHash | 1
}

func (x *Index) insert(filter string, position int32) {
	at := x.root()
	end := &x.nodes[at].exact
	for level := range strings.SplitSeq(filter, "/") {
		parent := &x.nodes[at]
		if level == "#" {
			end = &parent.rest
			break
		}
		path := extend(parent.path, x.hash(level))
		child, found := x.find(at, path, []byte(level))
		if !found {
			x.nodes[child] = node{path: path, parent: at, exact: None, rest: None, label: uint32(len(x.labels)), labelLen: uint16(len(level))}
			x.labels = append(x.labels, level...)
			x.family[child] = relatives{child: None, sibling: x.family[at].child}
			x.family[at].child = child
			parent.hasPlus = parent.hasPlus || level == "+"
			parent.hasLiteral = parent.hasLiteral || level != "+"
		}
		at, end = child, &x.nodes[child].exact
	}
	if *end == None {
		*end = position
	}
}

// find returns the place of parent's child with this label, or the free place where it would be.
func (x *Index) find(parent int32, path uint64, label []byte) (int32, bool) {
	size := x.root()
	for at := int32(path >> 32 * uint64(size) >> 32); ; at++ {
		if at == size {
			at = 0
		}
		n := &x.nodes[at]
		if n.path == 0 {
			return at, false
		}
		if n.path == path && n.parent == parent && bytes.Equal(x.label(n), label) {
			return at, true
		}
	}
}

func (x *Index) label(n *node) []byte { return x.labels[n.label : n.label+uint32(n.labelLen)] }

// Best returns the position of the most specific filter that matches name, or None.
func (x *Index) Best(name []byte) int { return x.First(name, nil) }

// First offers the filters that match name to accept, most specific first, and
// returns the position of the one that it takes, or None.
func (x *Index) First(name []byte, accept func(position int) bool) int {
	return int(x.walk(x.root(), 0, name, len(name) == 0 || name[0] != '$', accept))
}

// walk matches name, which has at least one level left, below a node.
func (x *Index) walk(at int32, path uint64, name []byte, wild bool, accept func(int) bool) int32 {
	n := &x.nodes[at]
	level, rest, more := name, name, false
	if slash := bytes.IndexByte(name, '/'); slash >= 0 {
		level, rest, more = name[:slash], name[slash+1:], true
	}
	if n.hasLiteral {
		next := extend(path, maphash.Bytes(x.seed, level))
		if child, found := x.find(at, next, level); found {
			if hit := x.enter(child, next, rest, more, accept); hit != None {
				return hit
			}
		}
	}
	if !wild {
		return None
	}
	if n.hasPlus {
		next := extend(path, plusHash)
		child, _ := x.find(at, next, plus)
		if hit := x.enter(child, next, rest, more, accept); hit != None {
			return hit
		}
	}
	return offer(n.rest, accept)
}

func (x *Index) enter(at int32, path uint64, name []byte, more bool, accept func(int) bool) int32 {
	if more {
		return x.walk(at, path, name, true, accept)
	}
	if hit := offer(x.nodes[at].exact, accept); hit != None {
		return hit
	}
	return offer(x.nodes[at].rest, accept)
}

func offer(position int32, accept func(int) bool) int32 {
	if position != None && (accept == nil || accept(int(position))) {
		return position
	}
	return None
}

// Overlapping returns the positions of the filters that share a topic with filter.
func (x *Index) Overlapping(filter string) []int {
	return x.OverlappingWithin(filter, new(math.MaxInt))
}

// OverlappingWithin is Overlapping, and takes one from steps for each level that it visits. With none left it gives up.
func (x *Index) OverlappingWithin(filter string, steps *int) []int {
	return x.overlap(nil, x.root(), strings.Split(filter, "/"), steps)
}

func (x *Index) overlap(found []int, at int32, levels []string, steps *int) []int {
	*steps--
	if *steps < 0 {
		return found
	}
	n := &x.nodes[at]
	top := at == x.root()
	wild := !top || !strings.HasPrefix(levels[0], "$")
	if n.rest != None && wild {
		found = append(found, int(n.rest))
	}
	if n.exact != None && (len(levels) == 0 || levels[0] == "#") {
		found = append(found, int(n.exact))
	}
	if len(levels) == 0 {
		return found
	}
	if level := levels[0]; breadth(level) == 0 {
		if child, ok := x.find(at, extend(n.path, x.hash(level)), []byte(level)); ok {
			found = x.overlap(found, child, levels[1:], steps)
		}
		if child, ok := x.find(at, extend(n.path, plusHash), plus); ok && wild {
			found = x.overlap(found, child, levels[1:], steps)
		}
		return found
	}
	if levels[0] == "+" {
		levels = levels[1:]
	}
	for child := x.family[at].child; child != None; child = x.family[child].sibling {
		if !top || !bytes.HasPrefix(x.label(&x.nodes[child]), []byte("$")) {
			found = x.overlap(found, child, levels, steps)
		}
	}
	return found
}

// Broadest returns, sorted, those of some valid filters that no other covers.
func Broadest(filters []string) []string {
	filters = slices.Compact(slices.Sorted(slices.Values(filters)))
	index := NewIndex(filters)
	// A filter as a name is matched by every filter that covers it, and by a few more.
	return slices.DeleteFunc(slices.Clone(filters), func(filter string) bool {
		return index.First([]byte(filter), func(other int) bool { return filters[other] != filter && Covers(filters[other], filter) }) != None
	})
}
