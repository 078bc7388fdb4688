package forward

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

// pauseLength is the shortest pause of the process that may have cost a subscriber its Zenoh lease.
const pauseLength = 5 * time.Second

// subscribers knows when the mesh's subscribers may have been cut off. A router confirms a
// message that nobody receives, so confirmed delivery then gives them time to return.
type subscribers struct {
	delay      time.Duration
	saveRouter func(id string)
	pauses     pauseCounter

	mutex     sync.Mutex
	router    string
	paused    uint64 // the pauses that have been waited for
	reachedAt time.Time
}

func newSubscribers(lastRouter string, delay time.Duration, saveRouter func(string)) *subscribers {
	return &subscribers{delay: delay, saveRouter: saveRouter, router: lastRouter}
}

// back returns when the subscribers of a router that was just reached can be expected. They have had to reconnect
// if it restarted, and may have if this process was paused, or the router was out of reach for the try that began at failedAt.
func (s *subscribers) back(router string, failedAt time.Time) time.Time {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	previous, pauses := s.router, s.pauses.count()
	// One outage is one wait, however late another sink's next try comes.
	if failedAt.After(s.reachedAt) || previous != "" && previous != router || pauses != s.paused {
		s.reachedAt = time.Now()
	}
	s.router, s.paused = router, pauses
	back := s.reachedAt.Add(s.delay)
	if previous != router {
		// Saved only after the wait, so that a crash in it does not skip what is left of it.
		time.AfterFunc(time.Until(back), func() { s.saveRouter(router) })
	}
	return back
}

// pauseCounter notices that the process, or its machine, has stood still.
type pauseCounter struct {
	lastRead atomic.Int64 // on the wall clock, which runs on while a machine is suspended
	pauses   atomic.Uint64
}

// count returns how many pauses there have been.
func (p *pauseCounter) count() uint64 {
	now, last := time.Now().UnixNano(), p.lastRead.Load()
	if gap := time.Duration(now - last); gap.Abs() > heartbeat/2 {
		if last != 0 && gap > pauseLength {
			p.pauses.Add(1) // before lastRead moves, so that no other reader misses it
		}
		p.lastRead.Store(now)
	}
	return p.pauses.Load()
}

// run reads the counter until ctx ends, so that a gap between two reads can only be a pause.
func (p *pauseCounter) run(ctx context.Context) {
	for p.count(); nudge.Sleep(ctx, heartbeat); {
		p.count()
	}
}
