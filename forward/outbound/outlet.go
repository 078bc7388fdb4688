package outbound

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward/ros2/counter"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Broker is what an outlet needs for queries.
type Broker interface {
	// Call publishes a message at once, and returns the answer if its row has a reply.
	// It calls queued once no later message can overtake it, and published when the broker has it.
	Call(ctx context.Context, row *delivery.Row, m *message.Message, arrived time.Time, queued, published func()) (message.Record, error)
	// Need has it connect for a priority.
	Need(high bool)
	// Problem says why it is away for a priority, or is nil.
	Problem(high bool) error
}

// An Outlet is the way to one broker. Its fields are to be set before the source runs. It is safe for concurrent use.
type Outlet struct {
	Intake  delivery.Intake
	Broker  Broker
	Counter *counter.Counter

	origin      message.Origin
	memory      *budget.Budget
	routes      atomic.Pointer[delivery.Routes]
	rows        atomic.Uint64
	accompanied atomic.Bool
	gates       [2]gate // by priority
	reports     nudge.Chan

	mutex    sync.Mutex // taken after a gate's
	since    time.Time  // when it began to publish; zero while it stands by
	finished []uint64   // here, and yet to be reported
	// credits counts the ids that the publisher has reported, in this period and the one before.
	credits   [2]map[uint64]int
	periodAt  time.Time
	kept      [2]fifo.Queue[message.Record] // by priority
	bytes     int
	queries   map[uint64][]*call
	keptCalls callLoad // of queries
	// A call that came before doubtUntil, in Unix nanoseconds, may have been published with no report.
	doubtUntil int64
}

// A gate lets one priority's messages and calls through, in order.
type gate struct {
	sync.Mutex
	open bool
	// Until settledAt, a command may come that the last publisher had sooner, and has reported.
	settledAt  time.Time
	doubtUntil int64 // the outlet's, when the gate was opened
}

// NewOutlet returns one that stands by.
func NewOutlet(bridge string, memory *budget.Budget) *Outlet {
	return &Outlet{
		origin: message.Origin{Bridge: bridge, Pool: route.RowsPool, Direction: message.Out}, memory: memory, reports: nudge.New(),
		credits: [2]map[uint64]int{{}, {}}, queries: map[uint64][]*call{},
	}
}

func (o *Outlet) apply(routes *delivery.Routes) {
	var rows uint64
	for _, r := range routes.Outbound() {
		if r.Origin == o.origin {
			o.Broker.Need(r.High)
			rows += xxh3.HashString(r.Pattern) | 1<<32
		}
	}
	o.rows.Store(rows)
	o.routes.Store(routes)
	o.Intake.SetRoutes(routes)
}

// Rows sums up the patterns that the outlet takes. It is zero if there are none.
func (o *Outlet) Rows() uint64 { return o.rows.Load() }

// Problem says why the broker is away for a priority, or is nil.
func (o *Outlet) Problem(high bool) error { return o.Broker.Problem(high) }

// SetAccompanied says whether there are nodes to report to.
func (o *Outlet) SetAccompanied(accompanied bool) { o.accompanied.Store(accompanied) }

// Since is when the outlet began to publish. It is zero while it stands by.
func (o *Outlet) Since() time.Time {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.since
}

// Publishing reports whether it is this node that publishes.
func (o *Outlet) Publishing() bool { return !o.Since().IsZero() }

func (o *Outlet) receive(high bool, batch *message.Batch, observe func(*message.Batch)) {
	g := &o.gates[message.Priority(high)]
	g.Lock()
	defer g.Unlock()
	if g.open {
		if batch.Arrived.Before(g.settledAt) {
			o.leaveOutReported(batch)
		}
		o.Intake.Receive(o.routes.Load(), batch)
		observe(batch)
		return
	}
	o.keep(high, batch)
}

// reject books a message that has its fate already. Only the publisher counts, so that the nodes' counters add up.
func (o *Outlet) reject(row *delivery.Row, m *message.Message, now time.Time, why error, observe func(*message.Batch)) {
	if o.Publishing() {
		row.Counters.Receive(1, uint64(m.Size), now.UnixNano())
		row.Drop(o.Intake.Book, m, now.UnixNano(), m.Fate, why)
		observe(&message.Batch{Origin: o.origin, Messages: []message.Message{*m}, Arrived: now})
	}
}

// lose books samples of which nothing is known, not even the row.
func (o *Outlet) lose(routes *delivery.Routes, count int, why error) {
	var m message.Message
	row, now := routes.Row(routes.Unmatched(o.origin)), time.Now().UnixNano()
	row.Counters.Receive(uint64(count), 0, now)
	for range count {
		row.Drop(o.Intake.Book, &m, now, message.Shed, why)
	}
}
