// Package outbound is the mesh as a source: it takes the samples and queries of outbound rows, and gives them to each bridge's queues.
package outbound

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Options describes a Source.
type Options struct {
	// Link returns the one on which commands of a priority come in, or nil.
	Link    func(high bool) mesh.Link
	Outlets []*Outlet
	ROS
	KeyScope   string
	MaxPayload int
	BatchDelay time.Duration
	Book       *tally.Book
	Observe    func(*message.Batch) // sees each batch once it is judged
	// Pauses differs after this process has stood still for so long that another node may have taken over.
	Pauses  func() uint64
	Changed func() // Listening or Warnings has a new answer; must not block
}

// Source is safe for concurrent use.
type Source struct {
	Options
	listeners [2]*listener
	plan      atomic.Pointer[plan]
	previous  atomic.Pointer[delivery.Routes] // the routes before the last edit, for moveTime after it
	calls     calls
}

// A plan is the routes in force.
type plan struct {
	routes    *delivery.Routes
	directory *inlets.Directory
}

// New returns a source that listens once it runs and has routes.
func New(options Options) *Source {
	s := &Source{Options: options}
	s.calls.last, s.calls.byRow = map[callTopic]lastCall{}, map[string]*rowCalls{}
	for i := range s.listeners {
		s.listeners[i] = &listener{Source: s, high: i == 1, wake: nudge.New(), resurvey: nudge.New(), newest: newest{}}
		s.listeners[i].survey.Store(new(inlets.Survey))
		s.listeners[i].declared.Store(&declared{})
	}
	return s
}

// Apply puts routes in force, in one step.
func (s *Source) Apply(routes *delivery.Routes) {
	next := &plan{routes: routes, directory: inlets.New(routes.Table, s.Seen)}
	if last := s.plan.Load(); last != nil && last.routes.Policies != routes.Policies {
		s.previous.Store(last.routes)
		time.AfterFunc(moveTime, func() { s.previous.CompareAndSwap(last.routes, nil) })
	}
	for _, outlet := range s.Outlets {
		outlet.apply(routes)
	}
	s.plan.Store(next)
	s.calls.keepRows(routes)
	s.Wake()
}

// Wake says that a link has come or gone. It never blocks.
func (s *Source) Wake() {
	for _, l := range s.listeners {
		l.wake.Send()
	}
}

// Revision names one version of a row.
type Revision struct {
	ID  string
	Rev int64
}

// Listening reports whether the router has the subscriptions of a row.
func (s *Source) Listening() func(Revision) bool {
	normal, high := s.listeners[0].declared.Load(), s.listeners[1].declared.Load()
	return func(row Revision) bool { return normal.rows[row] || high.rows[row] }
}

// Since is from when all that the routes need has been subscribed to without a gap. It is zero while something is not.
func (s *Source) Since() (since time.Time) {
	for _, l := range s.listeners {
		switch d := l.declared.Load(); {
		case d.lacking:
			return time.Time{}
		case d.since.After(since):
			since = d.since
		}
	}
	return since
}

// sync returns once every command that was in the mesh before the call has come into an inbox.
func (s *Source) sync(ctx context.Context) (err error) {
	for _, l := range s.listeners {
		if link := l.declared.Load().link; link != nil {
			err = cmp.Or(err, mesh.Sync(ctx, link, time.Minute))
		}
	}
	return err
}

var errNotListening = errors.New("it is not taking every command")

// Settle returns once a publishing outlet has finished with every command that was in the mesh before the call.
func (s *Source) Settle(ctx context.Context, o *Outlet) error {
	listening, publishing := s.Since(), o.Since()
	if err := s.sync(ctx); err != nil {
		return err
	}
	if err := o.Intake.Flush(ctx); err != nil {
		return err
	}
	if listening.IsZero() || publishing.IsZero() || listening != s.Since() || publishing != o.Since() {
		return errNotListening
	}
	return nil
}

// Run takes commands until ctx ends, and returns once all that it has taken is queued or answered.
func (s *Source) Run(ctx context.Context) {
	var listeners sync.WaitGroup
	for _, l := range s.listeners {
		listeners.Go(func() { l.run(ctx) })
	}
	listeners.Wait()
	s.calls.stop()
	for _, outlet := range s.Outlets {
		outlet.stop()
	}
}
