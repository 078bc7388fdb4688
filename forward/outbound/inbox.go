package outbound

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/policy"
)

// A declaration is a subscription or a queryable.
type declaration struct {
	expression        string
	queries, complete bool
}

// An openInbox is an inbox on one link, with its declarations and the goroutine that reads it.
type openInbox struct {
	link mesh.Link
	mesh.Inbox
	since    time.Time
	withdraw map[declaration]func()
	drained  chan struct{} // closed when its last arrival has been dealt with
	policies *policy.Table // those that it was last matched to

	surveyor  *surveyor                        // nil until some row has ROS entries
	directory atomic.Pointer[inlets.Directory] // the entries that the router has
}

func (l *listener) open(link mesh.Link) *openInbox {
	in := &openInbox{link: link, Inbox: link.Listen(l.MaxPayload), withdraw: map[declaration]func(){}, drained: make(chan struct{})}
	go func() {
		defer close(in.drained)
		newReader(l).run(in.Inbox)
	}()
	return in
}

// match declares what is new before it withdraws the rest, since a key may be moving from one to the other.
func (in *openInbox) match(ctx context.Context, wanted []declaration) error {
	surplus := maps.Clone(in.withdraw)
	for _, d := range wanted {
		delete(surplus, d)
		if in.withdraw[d] != nil {
			continue
		}
		declare := in.Subscribe
		if d.queries {
			declare = func(expression string) (func(), error) { return in.Serve(expression, d.complete) }
		}
		withdraw, err := declare(d.expression)
		if err != nil {
			return err
		}
		in.withdraw[d] = withdraw
	}
	if err := mesh.Sync(ctx, in.link, time.Minute); err != nil {
		return err
	}
	for d, withdraw := range surplus {
		withdraw()
		delete(in.withdraw, d)
	}
	return in.link.Doubt()
}

// stop withdraws all, and waits for the reader. It does nothing to a nil inbox.
func (in *openInbox) stop() {
	if in == nil {
		return
	}
	if in.surveyor != nil {
		in.surveyor.stop()
	}
	for _, withdraw := range in.withdraw {
		withdraw()
	}
	in.Close()
	<-in.drained
}
