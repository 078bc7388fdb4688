package forward

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// An idle link gets a marker every heartbeat, so that its health is known.
	heartbeat = time.Second
	// A link that has confirmed nothing for stallAfter is reported, and its router is asked for a sign of life.
	stallAfter = 2 * time.Second

	// One put may take as long as the largest message needs at slowestLink, and at least leastPatience.
	slowestLink   = 100_000 // bytes a second
	leastPatience = 30 * time.Second
)

var (
	errSlow   = errors.New("the Zenoh router is slow to confirm: look for a slow link, or a subscriber that is frozen")
	errSilent = errors.New("the Zenoh router has stopped answering: check it and the network")
	errPaused = errors.New("this process was paused, so subscribers may have left")
)

func patienceFor(largest int) time.Duration {
	return max(leastPatience, time.Duration(largest/slowestLink)*time.Second)
}

// uplink is what the sinks of a forwarder share.
type uplink struct {
	dialer      mesh.Dialer
	patience    time.Duration
	health      *health
	guard       *guard
	subscribers *subscribers
	writing     writerOptions
}

// A sink keeps one link to the mesh for one class of traffic. It implements delivery.Sink.
//
// It gives up a link only if that is broken. On a slow link, or behind a router that is held up, a
// new link would send everything twice, and would block one more of the router's few threads.
type sink struct {
	*uplink
	class   mesh.Class
	changed func() // Link has a new answer, or a prompt marker is confirmed

	needed  chan struct{}
	retest  nudge.Chan            // the guard requires something new
	need    func()                // makes it connect, which it does only once there is a use for it
	catchUp func(context.Context) // if set, is called before a link is put in service
	current atomic.Pointer[writer]
}

func (u *uplink) newSink(class mesh.Class, changed func()) *sink {
	s := &sink{uplink: u, class: class, changed: changed, needed: make(chan struct{}), retest: nudge.New()}
	s.need = sync.OnceFunc(func() { close(s.needed) })
	return s
}

// Link implements delivery.Sink.
func (s *sink) Link() delivery.Link {
	if w := s.current.Load(); w != nil && w.doubt() == nil {
		return w
	}
	return nil
}

// Flush implements delivery.Sink.
func (s *sink) Flush() {
	if w := s.current.Load(); w != nil {
		w.flush()
	}
}

// attempt is what a sink carries from one link to the next.
type attempt struct {
	patience time.Duration
	failedAt time.Time // when the last try began that found the router out of reach
	standby  mesh.Link // opened while the last link was silent
}

// run keeps a link until ctx ends.
func (s *sink) run(ctx context.Context) {
	select {
	case <-s.needed:
	case <-ctx.Done():
		return
	}
	retry := nudge.Backoff(50*time.Millisecond, time.Second)
	next := attempt{patience: s.patience}
	for pause := time.Duration(0); nudge.Sleep(ctx, pause); {
		began := time.Now()
		link, err := s.dial(ctx, &next)
		if err == nil {
			err = s.use(ctx, link, &next)
		}
		if errors.Is(err, mesh.ErrSlowPut) {
			next.patience *= 2
		}
		if ctx.Err() == nil {
			s.health.set(s, err)
		}
		pause = retry.NextBackOff()
		if link != nil && (next.standby != nil || link.Echoed() > 0 || time.Since(began) > heartbeat) {
			retry.Reset()
			pause = 0
		}
	}
	if next.standby != nil {
		next.standby.Close()
	}
}

func (s *sink) dial(ctx context.Context, next *attempt) (link mesh.Link, err error) {
	link, next.standby = next.standby, nil
	if link != nil {
		return link, nil
	}
	began := time.Now()
	link, err = s.dialer.Dial(ctx, s.class, next.patience, s.changed)
	if err != nil {
		next.failedAt = began
	}
	return link, err
}

// use puts a link in service, and returns why it had to be given up.
func (s *sink) use(ctx context.Context, link mesh.Link, next *attempt) error {
	w := newWriter(link, s.writing, &s.subscribers.pauses)
	go w.run() // not waited for: nothing can release a put that blocks
	defer s.changed()
	defer link.Close()
	defer s.current.Store(nil)
	defer s.guard.forget(s)
	if err := s.guard.test(ctx, s, link); err != nil {
		return err
	}
	s.health.set(s, nil)

	var wait time.Duration
	if s.class.Reliable {
		wait = time.Until(s.subscribers.back(link.Router(), next.failedAt))
	}
	next.failedAt = time.Time{}
	open, ticker := time.After(wait), time.NewTicker(heartbeat)
	defer ticker.Stop()
	for watch := (stallWatch{since: time.Now()}); w.doubt() == nil; {
		select {
		case <-open:
			if s.catchUp != nil {
				s.catchUp(ctx)
			}
			s.current.Store(w)
			s.changed()
		case <-ticker.C:
			_ = s.guard.test(ctx, s, link) // the next tick tries again
			if err := s.check(ctx, w, &watch, next); err != nil {
				return err
			}
		case <-s.retest:
			_ = s.guard.test(ctx, s, link)
		case <-link.Lost():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return w.doubt()
}

// stallWatch follows a link's confirmations from one heartbeat to the next.
type stallWatch struct {
	marked, echoed uint64
	since          time.Time // the last progress
}

// check reports a link that is stalled. It returns an error only if the link is silent while a new one works.
func (s *sink) check(ctx context.Context, w *writer, watch *stallWatch, next *attempt) error {
	if echoed := w.link.Echoed(); echoed > watch.echoed || echoed >= watch.marked {
		watch.echoed, watch.since, next.failedAt = echoed, time.Now(), time.Time{}
	}
	// In a stall this also stands in for a marker that the router has dropped.
	watch.marked = w.markIfNoneSince(watch.marked)
	if time.Since(watch.since) < stallAfter {
		s.health.set(s, nil)
		return nil
	}
	w.awaited.Store(watch.echoed + 1)
	if w.link.Answers(stallAfter) {
		s.health.set(s, errSlow)
		return nil
	}
	s.health.set(s, errSilent)
	standby, err := s.dial(ctx, next)
	switch {
	case err != nil:
	case w.link.Answers(heartbeat):
		standby.Close()
	default:
		next.standby = standby
		return errSilent
	}
	return nil
}
