package console

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/policy"
)

const (
	// settleWithin is how long after a write InForce may still bring a snapshot from before it.
	settleWithin = 5 * time.Second
	// aheadLife ends the wait for a write that never comes into force, since another undid it first.
	aheadLife   = time.Minute
	loadTimeout = 5 * time.Second
	probeEvery  = 2 * time.Second
	probeLife   = 30 * time.Second
	probeWait   = time.Second
)

// A catalog is the store's content without the wait for the store. It is the
// snapshot in force, but for the moment that this takes to catch up with a write.
type catalog struct {
	options Options

	mutex     sync.Mutex
	written   time.Time
	ahead     *policy.Snapshot // read after the last write
	overtakes policy.Snapshot  // what was in force then

	probeMutex sync.Mutex
	probed     probe
	probing    chan struct{} // closed when the running probe ends
}

// A probe is what a look at the store itself showed.
type probe struct {
	at, next time.Time
	problem  error
	statuses map[string]policy.Stored // by id, as Supabase has them
}

func sameSlice[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// same tells snapshots apart by where they are, which holds because nothing changes one.
func same(a, b policy.Snapshot) bool {
	return sameSlice(a.Rows, b.Rows) && sameSlice(a.Rewrites, b.Rewrites) && a.Access.Rev == b.Access.Rev
}

func (c *catalog) snapshot(ctx context.Context) policy.Snapshot {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	inForce := c.options.InForce()
	if !same(inForce, c.overtakes) || time.Since(c.written) > aheadLife {
		c.ahead = nil
	}
	if c.ahead == nil && time.Since(c.written) < settleWithin {
		c.readAhead(ctx)
	}
	if c.ahead != nil {
		return *c.ahead
	}
	return inForce
}

// wrote makes the next snapshot hold a write that has just been made.
func (c *catalog) wrote(ctx context.Context) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.written = time.Now()
	c.readAhead(ctx)
}

func (c *catalog) readAhead(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
	defer cancel()
	c.ahead, c.overtakes = nil, c.options.InForce()
	if loaded, err := c.options.Store.Load(ctx); err == nil {
		c.ahead = &loaded
	}
}

// probe returns the last look at the store, and starts another if that is old. A node's
// report says all that a look at a file could, so there is none then.
func (c *catalog) probe() probe {
	if c.options.Local != nil && c.options.Supabase == nil {
		return probe{}
	}
	c.probeMutex.Lock()
	last, running := c.probed, c.probing
	if running == nil && time.Now().After(last.next) {
		running = make(chan struct{})
		c.probing = running
		go c.look(running)
	}
	c.probeMutex.Unlock()
	if time.Since(last.at) < probeLife || c.options.Local != nil && last.problem != nil {
		return last
	}
	select {
	case <-running:
	case <-time.After(probeWait):
		return probe{problem: last.problem}
	}
	c.probeMutex.Lock()
	defer c.probeMutex.Unlock()
	return c.probed
}

func (c *catalog) look(done chan struct{}) {
	defer close(done)
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	load, started := c.options.Store.Load, time.Now()
	if c.options.Supabase != nil {
		load = c.options.Supabase.LoadWithStatus
	}
	loaded, err := load(ctx)
	result := probe{at: time.Now(), problem: err}
	result.next = result.at.Add(max(probeEvery, min(4*time.Since(started), probeLife/2)))
	if err == nil && c.options.Supabase != nil {
		result.statuses = map[string]policy.Stored{loaded.Access.ID: loaded.Access.Stored}
		for _, row := range loaded.Rows {
			result.statuses[row.ID] = row.Stored
		}
		for _, rule := range loaded.Rewrites {
			result.statuses[rule.ID] = rule.Stored
		}
	}
	c.probeMutex.Lock()
	defer c.probeMutex.Unlock()
	c.probed, c.probing = result, nil
}
