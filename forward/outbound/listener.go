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
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// A listener keeps the subscriptions and queryables of one priority. Each has a link of its own, so that high never waits behind normal.
type listener struct {
	*Source
	high     bool
	wake     nudge.Chan
	declared atomic.Pointer[declared]
	ages     ages // its takers', one after another

	resurvey nudge.Chan
	survey   atomic.Pointer[inlets.Survey]
	newest   newest // its takers', like ages
}

// declared is what a listener's router has.
type declared struct {
	link    mesh.Link
	rows    map[Revision]bool
	since   time.Time
	lacking bool // it has rows, and no link
}

// A declaration is a subscription or a queryable.
type declaration struct {
	expression        string
	queries, complete bool
}

// A post is an inbox with what is declared for it.
type post struct {
	link     mesh.Link
	inbox    mesh.Inbox
	since    time.Time
	withdraw map[declaration]func()
	taken    chan struct{} // closed when its last arrival has been dealt with
	policies *policy.Table // those that it was last matched to

	surveyor  *surveyor                        // nil until some row has ROS entries
	directory atomic.Pointer[inlets.Directory] // the entries that the router has
}

func (l *listener) run(ctx context.Context) {
	var current *post
	defer func() { current.close() }()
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
			current.close()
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

func (l *listener) declare(ctx context.Context, to *post, p *plan, rows []*route.Route) (err error) {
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

func (l *listener) open(link mesh.Link) *post {
	p := &post{link: link, inbox: link.Listen(l.MaxPayload), withdraw: map[declaration]func(){}, taken: make(chan struct{})}
	go func() {
		defer close(p.taken)
		newTaker(l).run(p.inbox)
	}()
	return p
}

// match declares what is new before it withdraws the rest, since a key may be moving from one to the other.
func (p *post) match(ctx context.Context, wanted []declaration) error {
	surplus := maps.Clone(p.withdraw)
	for _, d := range wanted {
		delete(surplus, d)
		if p.withdraw[d] != nil {
			continue
		}
		declare := p.inbox.Subscribe
		if d.queries {
			declare = func(expression string) (func(), error) { return p.inbox.Serve(expression, d.complete) }
		}
		withdraw, err := declare(d.expression)
		if err != nil {
			return err
		}
		p.withdraw[d] = withdraw
	}
	if err := mesh.Sync(ctx, p.link, time.Minute); err != nil {
		return err
	}
	for d, withdraw := range surplus {
		withdraw()
		delete(p.withdraw, d)
	}
	return p.link.Doubt()
}

// close does nothing to a nil post.
func (p *post) close() {
	if p == nil {
		return
	}
	if p.surveyor != nil {
		p.surveyor.stop()
	}
	for _, withdraw := range p.withdraw {
		withdraw()
	}
	p.inbox.Close()
	<-p.taken
}
