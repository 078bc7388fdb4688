package device

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	reconnectTime = 2 * time.Second
	// Each warning is given at most once in warnEvery, and so many different ones.
	warnEvery, maxWarnings = time.Minute, 20
)

// Fleet is the devices of one file. It is started once.
type Fleet struct {
	Count int

	links   []*link
	named   map[string]*link
	running sync.WaitGroup

	mutex  sync.Mutex
	warn   func(string)
	warned map[string]bool
	since  time.Time
}

// Names lists the devices that have one.
func (f *Fleet) Names() []string { return slices.Sorted(maps.Keys(f.named)) }

// Start returns once every device has subscribed. From then on one that loses its connection comes back.
// Warn is told what a device could not do. Stop must follow, also after an error.
func (f *Fleet) Start(ctx context.Context, bridges config.Bridges, warn func(string)) (err error) {
	f.warn = warn
	for _, l := range f.links {
		l.warn = f.warnOnce
		l.settings, err = bridges.Find(l.devices[0].bridge)
		if err == nil {
			err = l.connect(ctx)
		}
		if err != nil {
			return err
		}
	}
	// Only now, so that no device misses what another sends at its start.
	for _, l := range f.links {
		var alive context.Context
		alive, l.stop = context.WithCancel(ctx)
		f.running.Go(func() { l.keepUp(alive) })
	}
	return nil
}

func (l *link) keepUp(ctx context.Context) {
	for err := l.run(ctx); ctx.Err() == nil; {
		l.warn(err.Error())
		if !nudge.Sleep(ctx, reconnectTime) {
			return
		}
		err = l.connect(ctx)
		if err == nil {
			err = l.run(ctx)
		}
	}
}

// Disconnect cuts off a device of Names for good, so that the broker publishes its will.
func (f *Fleet) Disconnect(name string) { f.named[name].stop() }

// Stop cuts off every device.
func (f *Fleet) Stop() {
	for _, l := range f.links {
		if l.stop != nil {
			l.stop()
		} else if l.conn != nil {
			l.conn.Close()
		}
	}
	f.running.Wait()
}

func (f *Fleet) warnOnce(warning string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if time.Since(f.since) > warnEvery {
		f.warned, f.since = map[string]bool{}, time.Now()
	}
	if !f.warned[warning] && len(f.warned) < maxWarnings {
		f.warned[warning] = true
		f.warn(warning)
	}
}
