// Package trace shows a console what becomes of each message on a filter, on every node.
//
// A reader holds a lease that names the trace. Each node that sees the lease follows the
// filter in its book, and pushes what it finds to the trace's queue.
package trace

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

const (
	// MaxRunning is how many traces an org may have at a time.
	MaxRunning = 8
	// A trace ends leaseLife after it was last read.
	leaseLife = 10 * time.Second
	// Nodes push what they have every pushEvery, and with nothing to tell every transport.PostEvery.
	pushEvery = 200 * time.Millisecond

	// A trace's lease is named by this, and then its id, bridge and filter, with NULs between.
	leasePrefix = "trace:"
)

// ErrTooMany refuses a trace beyond MaxRunning.
var ErrTooMany = fmt.Errorf("%d traces are running, which is the limit: end one, and wait %v", MaxRunning, leaseLife)

// Request names a trace. An empty Bridge stands for all.
type Request struct{ ID, Bridge, Filter string }

func (r Request) lease() string { return leasePrefix + r.ID + "\x00" + r.Bridge + "\x00" + r.Filter }
func (r Request) queue() string { return leasePrefix + r.ID }

func requestsOf(leases []string) (requests []Request) {
	for _, lease := range leases {
		rest, found := strings.CutPrefix(lease, leasePrefix)
		if parts := strings.Split(rest, "\x00"); found && len(parts) == 3 && topic.CheckFilter(parts[2]) == nil {
			requests = append(requests, Request{parts[0], parts[1], parts[2]})
		}
	}
	return requests
}

// Part is what one node has found since its last part. Its first shows that the node is tracing.
type Part struct {
	Node    int
	Events  []tally.Traced
	LeftOut uint64
}

// Read starts a trace or keeps it running, and returns its next part, or nil if none came within a second.
func Read(ctx context.Context, backend transport.Backend, request Request) (*Part, error) {
	leases, err := backend.Leases(ctx)
	if err != nil {
		return nil, err
	}
	if running := requestsOf(leases); len(running) >= MaxRunning && !slices.Contains(running, request) {
		return nil, ErrTooMany
	}
	if err := backend.Lease(ctx, request.lease(), leaseLife); err != nil {
		return nil, err
	}
	item, err := backend.Pop(ctx, request.queue())
	if item == nil {
		return nil, err
	}
	part, err := transport.Decode[Part](item)
	return &part, err
}
