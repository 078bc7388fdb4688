package outbound

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/route"
)

// A listener keeps the subscriptions and queryables of one priority. Each has a link of its own, so that high never waits behind normal.
type listener struct {
	*Source
	high     bool
	wake     nudge.Chan
	declared atomic.Pointer[declared]
	ages     ages // used by one reader after another

	resurvey nudge.Chan
	survey   atomic.Pointer[inlets.Survey]
	newest   newest // likewise
}

// declared is what a listener's router has.
type declared struct {
	link    mesh.Link
	rows    map[Revision]bool
	since   time.Time
	lacking bool // it has rows, and no link
}

func (l *listener) run(ctx context.Context) {
	var current *openInbox
	defer func() { current.stop() }()
	for l.wake.Wait(ctx, time.Hour) {
		p := l.plan.Load()
		if p == nil {
			continue
		}
		rows := slices.DeleteFunc(slices.Clone(p.routes.Outbound()), func(r *route.Route) bool { return r.High != l.high })
		var link mesh.Link
		if len(rows) > 0 || current != nil {
			link = l.Link(l.high)
		}
		if current != nil && current.link != link {
			l.show(&declared{lacking: len(rows) > 0})
			current.stop()
			current = nil
		}
		if current == nil && link != nil {
			current = l.open(link)
		}
		switch {
		case current == nil:
			l.show(&declared{lacking: len(rows) > 0})
		case current.policies == p.routes.Policies:
		case l.declare(ctx, current, p, rows) == nil:
			current.policies, current.since = p.routes.Policies, cmp.Or(current.since, time.Now())
			now := &declared{link: link, rows: make(map[Revision]bool, len(rows)), since: current.since}
			for _, r := range rows {
				now.rows[Revision{r.ID, r.Rev}] = true
			}
			l.show(now)
		case nudge.Sleep(ctx, 100*time.Millisecond):
			l.wake.Send()
		}
	}
}

func (l *listener) show(now *declared) {
	if before := l.declared.Swap(now); before.lacking != now.lacking || !maps.Equal(before.rows, now.rows) {
		l.Changed()
	}
}

func (l *listener) declare(ctx context.Context, to *openInbox, p *plan, rows []*route.Route) (err error) {
	if to.surveyor == nil && slices.ContainsFunc(rows, func(r *route.Route) bool { return len(r.Outputs) > 0 }) {
		to.surveyor, err = l.startSurveyor(ctx, to)
	}
	if err == nil {
		err = to.match(ctx, l.wanted(rows, p.directory))
	}
	if err == nil {
		to.directory.Store(p.directory)
		l.resurvey.Send()
	}
	return err
}

func (l *listener) wanted(rows []*route.Route, entries *inlets.Directory) (all []declaration) {
	for _, e := range entries.Entries() {
		for _, expression := range e.Expressions() {
			if service := e.Service != nil; e.Row().High == l.high {
				all = append(all, declaration{expression, service, service}) // a ROS client asks only complete queryables
			}
		}
	}
	var filters []string
	for _, r := range rows {
		if r.Raw {
			filters = append(filters, r.Names...)
		}
	}
	for _, filter := range topic.Broadest(filters) {
		expression := key.Expression(l.KeyScope, filter)
		all = append(all, declaration{expression: expression}, declaration{expression: expression, queries: true})
	}
	return all
}
