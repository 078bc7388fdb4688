package cluster

import (
	"context"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

// A task names some work in the background, of which only one runs at a time.
type task struct {
	kind, bridge string
	subject      int
}

// start needs the mutex. Work that fails stays under way for a moment, so that the next step does not repeat it at once.
func (c *Cluster) start(ctx context.Context, name task, work func(context.Context) error) {
	if c.tasks[name] != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	c.tasks[name] = cancel
	c.workers.Go(func() {
		defer cancel()
		if work(ctx) != nil {
			nudge.Sleep(ctx, retryTime)
		}
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(c.tasks, name)
		c.wake.Send()
	})
}

// await returns once a condition holds, which is tried under the mutex after each step.
func (c *Cluster) await(ctx context.Context, holds func() bool) error {
	for {
		c.mutex.Lock()
		stepped := c.stepped
		c.mutex.Unlock()
		c.wake.Send()
		select {
		case <-stepped:
		case <-ctx.Done():
			return ctx.Err()
		}
		c.mutex.Lock()
		done := holds()
		c.mutex.Unlock()
		if done {
			return nil
		}
		nudge.Sleep(ctx, 2*time.Millisecond)
	}
}

// awaitStep returns after the next step.
func (c *Cluster) awaitStep(ctx context.Context) error {
	return c.await(ctx, func() bool { return true })
}
