package counter

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/forward/ros2/owners"
)

// A node is a counter with its disk. The nodes of a test share their marks at once.
type node struct {
	*Counter
	disk       uint64
	broken     error
	publishing bool
}

func (n *node) start(marks *owners.Table) *node {
	n.Counter = New(Options{Bridge: "main", Saved: n.disk, Marks: marks, Publishing: func() bool { return n.publishing }, Save: func(mark uint64) error {
		if n.broken == nil {
			n.disk = mark
		}
		return n.broken
	}})
	return n
}

func TestNumbersNeverGoBack(t *testing.T) {
	random, marks := rand.New(rand.NewPCG(1, 2)), owners.NewTable()
	nodes := []*node{new(node).start(marks), new(node).start(marks), new(node).start(marks)}
	nodes[0].publishing = true
	var published [3]uint64
	for range 300 {
		name, missing := random.IntN(3), random.IntN(6)
		for range random.IntN(stride) {
			for i, n := range nodes {
				if i == missing && !n.publishing {
					continue
				}
				number, err := n.Next([]byte{byte(name)})
				if err != nil || n.publishing && number <= published[name] {
					t.Fatalf("got %d (%v) after %d", number, err, published[name])
				}
				if n.publishing {
					published[name] = number
				}
			}
		}
		changed := nodes[random.IntN(3)]
		switch random.IntN(3) {
		case 0:
			changed.start(marks)
		case 1:
			changed.disk = 0
			changed.start(marks)
		}
		for _, n := range nodes {
			n.publishing = n == changed
		}
		changed.Lead()
	}
	if highest := slices.Max(published[:]); highest > 300*3*stride {
		t.Errorf("the numbers ran up to %d", highest)
	}
}

func TestNoNumberIsGivenThatARestartCouldRepeat(t *testing.T) {
	n := (&node{publishing: true}).start(owners.NewTable())
	for want := range uint64(stride + 1) {
		if got, err := n.Next(nil); got != want+1 {
			t.Fatalf("got %d (%v), want %d", got, err, want+1)
		}
		n.broken = errors.New("the disk is full")
	}
	if got, err := n.Next(nil); !errors.Is(err, ErrUnsaved) {
		t.Errorf("got %d (%v) past the mark on disk", got, err)
	}
	n.broken = nil
	if got, _ := n.start(owners.NewTable()).Next(nil); got <= stride+1 {
		t.Errorf("got %d after a restart", got)
	}
}
