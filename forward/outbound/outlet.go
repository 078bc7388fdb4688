package outbound

import (
	"context"
	"math"
	"slices"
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

// Every node takes every command from the mesh, and on each broker one of them publishes. The others stand by: they keep
// each command until that node has reported it finished. So if it dies, the next has all that it had not published.

const (
	// A node that stands by keeps this share of the memory budget for each bridge. Past it the oldest go, which the publisher has in its spool.
	standbyShare = 8
	// reportLag is how much later than here a command may reach the publisher.
	reportLag = 2 * time.Second
	// maxFinished bounds the ids that wait to be reported, and those that were reported and have not come here.
	maxFinished = 1 << 20
)

// Broker is what an outlet needs for queries.
type Broker interface {
	// Call publishes a message at once, calls published when the broker has it, and returns the answer if its row has a reply.
	Call(ctx context.Context, row *delivery.Row, m *message.Message, arrived time.Time, published func()) (message.Record, error)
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
	credits  [2]map[uint64]int
	periodAt time.Time
	kept     [2]fifo.Queue[message.Record] // by priority
	bytes    int
	queries  map[uint64][]*call
}

// A gate lets one priority's messages into its queue, in order.
type gate struct {
	sync.Mutex
	open bool
}

// NewOutlet returns one that stands by.
func NewOutlet(bridge string, memory *budget.Budget) *Outlet {
	return &Outlet{
		origin: message.Origin{Bridge: bridge, Pool: route.RowsPool, Direction: message.Out}, memory: memory, reports: nudge.New(),
		credits: [2]map[uint64]int{{}, {}}, queries: map[uint64][]*call{},
	}
}

func index(high bool) int {
	if high {
		return 1
	}
	return 0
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
	g, routes := &o.gates[index(high)], o.routes.Load()
	g.Lock()
	defer g.Unlock()
	if g.open {
		o.Intake.Receive(routes, batch)
		observe(batch)
		return
	}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	kept := &o.kept[index(high)]
	for i := range batch.Messages {
		if m := &batch.Messages[i]; routes.Scope(o.origin).Decide(m).Fate != message.Filtered {
			kept.Push(m.AppendRecord(make([]byte, 0, m.RecordSize()), batch.ArrivalOf(i)))
			o.charge(m.RecordSize())
		}
	}
	for int64(o.bytes) > o.memory.Limit()/standbyShare && kept.Len() > 1 {
		o.charge(-len(kept.Pop()))
	}
}

func (o *Outlet) charge(bytes int) {
	o.bytes += bytes
	o.memory.Add(bytes)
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

// Finish notes that this node is done with a message. It never blocks for long.
func (o *Outlet) Finish(id uint64) {
	if !o.accompanied.Load() {
		return
	}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if len(o.finished) < maxFinished {
		o.finished = append(o.finished, id)
	}
	o.reports.Send()
}

// Reports receives when Finished has something.
func (o *Outlet) Reports() nudge.Chan { return o.reports }

// Finished returns the ids that have been finished here since the last call.
func (o *Outlet) Finished() (ids []uint64) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	ids, o.finished = o.finished, nil
	return ids
}

// Forget takes the publisher's report: some ids, and, unless it is negative, an age from which all is finished.
func (o *Outlet) Forget(ids []uint64, age time.Duration) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for _, id := range ids {
		if kept := o.dropQuery(id) || id&takenBit != 0 && o.markTaken(id&^takenBit); !kept && len(o.credits[0]) < maxFinished {
			o.credits[0][id]++
		}
	}
	settled := int64(math.MinInt64)
	if age >= 0 {
		settled = time.Now().Add(-age - reportLag).UnixNano()
	}
	if age >= 0 {
		o.dropUntaken(settled)
	}
	for i := range o.kept {
		for kept := &o.kept[i]; kept.Len() > 0 && (o.spend(kept.Items()[0].ID()) || kept.Items()[0].Arrived() < settled); {
			o.charge(-len(kept.Pop()))
		}
	}
	// What came before the last period began has gone by now, so a credit from then is for a command that never came here.
	if o.periodAt.UnixNano() < settled || o.periodAt.IsZero() {
		o.credits, o.periodAt = [2]map[uint64]int{{}, o.credits[0]}, time.Now()
	}
}

// spend takes one credit for an id, and reports whether there was one.
func (o *Outlet) spend(id uint64) bool {
	for _, credits := range o.credits {
		if count := credits[id]; count > 1 {
			credits[id]--
			return true
		} else if count == 1 {
			delete(credits, id)
			return true
		}
	}
	return false
}

// StandBy makes the outlet keep what comes from now on.
func (o *Outlet) StandBy() {
	o.mutex.Lock()
	o.since = time.Time{}
	o.mutex.Unlock()
	for i := range o.gates {
		o.gates[i].Lock()
		o.gates[i].open = false
		o.gates[i].Unlock()
	}
}

// Publish makes this node the publisher, first of all that the last one has not reported. Unless that one handed over,
// it may have published the queries that were kept, so those fail.
func (s *Source) Publish(o *Outlet, handedOver bool) {
	o.mutex.Lock()
	o.since = time.Now()
	calls := o.untaken()
	o.mutex.Unlock()
	o.Counter.Lead()
	for _, c := range calls {
		if handedOver {
			s.start(o, c)
		} else {
			o.abandon(c)
		}
	}
	for i := len(o.gates) - 1; i >= 0; i-- { // slices.Backward would copy each gate, outside its lock
		o.gates[i].Lock()
		for _, record := range o.unfinished(i) {
			batch := message.Batch{Origin: o.origin, Messages: []message.Message{{Repeated: true}}, Arrived: time.Unix(0, record.Arrived())}
			record.Read(&batch.Messages[0])
			o.Intake.Receive(o.routes.Load(), &batch)
			s.Observe(&batch)
		}
		o.gates[i].open = true
		o.gates[i].Unlock()
	}
}

// unfinished empties what a priority has kept, and returns what was not reported. A command that a
// later one on its topic has overtaken was dropped by the publisher, under max_hz or in a stall.
func (o *Outlet) unfinished(priority int) (records []message.Record) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	overtakenBefore := map[string]int{}
	for kept := &o.kept[priority]; kept.Len() > 0; {
		record := kept.Pop()
		o.charge(-len(record))
		if o.spend(record.ID()) {
			overtakenBefore[string(record.Topic())] = len(records)
		} else {
			records = append(records, record)
		}
	}
	position := -1
	return slices.DeleteFunc(records, func(record message.Record) bool {
		position++
		return position < overtakenBefore[string(record.Topic())]
	})
}
