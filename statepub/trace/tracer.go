package trace

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// Tracer is a node's side of the traces.
type Tracer struct {
	Backend transport.Backend
	Node    int
	Book    *tally.Book
	// Leases returns those that the node last read, and Changed is nudged when it has read them.
	Leases  func() []string
	Changed nudge.Chan
}

type running struct {
	*tally.Trace
	pushed time.Time
	lost   uint64 // events that the queue did not take
}

// Run follows the traces that have a lease, until the context ends.
func (t Tracer) Run(ctx context.Context) {
	traces := map[Request]*running{}
	defer t.follow(traces, nil)
	for pause := transport.MaxLease; t.Changed.Wait(ctx, pause); {
		wanted := requestsOf(t.Leases())
		t.follow(traces, wanted[:min(len(wanted), MaxRunning)])
		pause = transport.MaxLease
		for request, trace := range traces {
			t.push(ctx, request, trace)
			pause = pushEvery
		}
	}
}

func (t Tracer) follow(traces map[Request]*running, wanted []Request) {
	for request, trace := range traces {
		if !slices.Contains(wanted, request) {
			trace.Stop()
			delete(traces, request)
		}
	}
	for _, request := range wanted {
		if traces[request] == nil {
			traces[request] = &running{Trace: t.Book.StartTrace(request.Bridge, request.Filter)}
		}
	}
}

func (t Tracer) push(ctx context.Context, request Request, trace *running) {
	events, leftOut := trace.Read()
	if len(events) == 0 && time.Since(trace.pushed) < transport.PostEvery {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, transport.PostTimeout)
	defer cancel()
	part := Part{t.Node, events, leftOut + trace.lost}
	item, err := transport.Encode(part)
	if err == nil {
		err = t.Backend.Push(ctx, request.queue(), item)
	}
	trace.pushed, trace.lost = time.Now(), 0
	if err != nil {
		trace.lost = part.LeftOut + uint64(len(events))
	}
}
