// Package counter numbers the messages of each topic on a broker, in a way that never goes back.
//
// Only one number is stored, and told to the other nodes: a mark that lies ahead of every topic's count.
// A process that starts, or that stands by for another, counts on from there.
package counter

import (
	"errors"
	"fmt"
	"sync"

	"github.com/sluice-bridge/sluice/forward/ros2/owners"
)

const (
	// stride is how far the mark is set ahead. It moves when half of that is used, so that the others have heard in good time.
	stride = 10_000
	// maxTopics limits the counts in memory. Past it, every topic goes on from the highest.
	maxTopics = 100_000
)

// ErrUnsaved means that a number could be given again after a restart.
var ErrUnsaved = errors.New("the counter cannot be stored")

// Options describes a Counter.
type Options struct {
	Bridge string
	// Saved is the last mark that Save was given, which returns once that is on disk.
	Saved uint64
	Save  func(mark uint64) error
	// Marks holds the highest mark of any node that has published, as the term of a claim on the bridge's name.
	Marks *owners.Table
	// Publishing reports whether it is this node that publishes on the broker.
	Publishing func() bool
}

// Counter is safe for concurrent use.
type Counter struct {
	options Options

	mutex                      sync.Mutex
	last                       map[string]*uint64
	floor, highest, mark, told uint64
}

// New returns a counter that goes on from the saved mark.
func New(options Options) *Counter {
	return &Counter{options: options, last: map[string]*uint64{}, floor: options.Saved, mark: options.Saved}
}

// Next returns a topic's next number. The very first is 1.
func (c *Counter) Next(topic []byte) (uint64, error) {
	publishing := c.options.Publishing()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !publishing { // two that publish, on brokers with one name, would otherwise drive each other up
		c.listen()
	}
	last := c.last[string(topic)]
	if last == nil {
		if len(c.last) == maxTopics {
			c.last, c.floor = map[string]*uint64{}, max(c.floor, c.highest)
		}
		last = new(uint64)
		c.last[string(topic)] = last
	}
	next := max(*last, c.floor) + 1
	if next+stride/2 > c.mark {
		if err := c.options.Save(next + stride); err == nil {
			c.mark = next + stride
		} else if next > c.mark {
			return 0, fmt.Errorf("%w: %w", ErrUnsaved, err)
		}
	}
	*last, c.highest = next, max(c.highest, next)
	if publishing {
		c.tell()
	}
	return next, nil
}

// Lead must be called as the node begins to publish, since it does so first with numbers that it took while it stood by.
func (c *Counter) Lead() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.listen()
	c.tell()
}

func (c *Counter) listen() {
	if heard := c.options.Marks.Find(c.options.Bridge); heard != nil && uint64(heard.Term) > c.told {
		c.floor = max(c.floor, uint64(heard.Term))
	}
}

func (c *Counter) tell() {
	if c.told < c.mark {
		c.told = c.mark
		c.options.Marks.Raise(owners.Claim{Name: c.options.Bridge, Term: int(c.mark)})
	}
}
