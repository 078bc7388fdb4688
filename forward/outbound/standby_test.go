package outbound_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/forward/ros2/counter"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
)

// awayBroker is a broker, and its sink, that takes nothing.
type awayBroker struct{}

var errAway = errors.New("away")

func (awayBroker) Call(context.Context, *delivery.Row, *message.Message, time.Time, func(), func()) (message.Record, error) {
	return nil, errAway
}
func (awayBroker) Need(bool)           {}
func (awayBroker) Problem(bool) error  { return errAway }
func (awayBroker) Link() delivery.Link { return nil }
func (awayBroker) Flush()              {}

// oneRead is an inbox that gives its arrivals together, and ends.
type oneRead struct {
	mesh.Inbox
	arrivals []mesh.Arrival
}

func (r *oneRead) Take(time.Duration) (arrivals []mesh.Arrival, overflow int) {
	arrivals, r.arrivals = r.arrivals, nil
	return arrivals, 0
}

// countedQuery counts itself once it is closed.
type countedQuery struct {
	mesh.Query
	closed *atomic.Int32
}

func (countedQuery) Fail(string) {}
func (q countedQuery) Close()    { q.closed.Add(1) }

// A standby is a node that has a mate, and does not publish.
type standby struct {
	*outbound.Source
	outlet *outbound.Outlet
	judged []string // the payloads, in the order in which they went to the broker's side
	closed atomic.Int32
}

func newStandby(t *testing.T) *standby {
	t.Helper()
	cfg, configErr := config.Load("", nil)
	compiler, compilerErr := reconcile.NewCompiler(cfg)
	rows, rowsErr := file.Parse("rows", strings.NewReader(`[{"pattern": "cmd", "direction": "out", "reply": {"timeout_ms": 60000}}]`))
	disk, diskErr := spool.Open(t.TempDir(), 1<<24)
	if err := errors.Join(configErr, compilerErr, rowsErr, diskErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { disk.Close() })
	book, memory := tally.NewBook(), budget.New(64<<20)
	options := delivery.Options{Sinks: [2]delivery.Sink{awayBroker{}, awayBroker{}}, Direction: message.Out, Book: book, Budget: memory}
	s := &standby{outlet: outbound.NewOutlet("main", memory)}
	s.outlet.Intake = delivery.Intake{
		Normal: delivery.NewRunner(options, disk.Normal, nudge.New(), func() {}), High: delivery.NewRunner(options, disk.High, nudge.New(), func() {}),
		Book: book, Notes: new(delivery.Notes),
	}
	s.outlet.Broker, s.outlet.Counter = awayBroker{}, counter.New(counter.Options{Marks: owners.NewTable()})
	s.outlet.SetAccompanied(true)
	s.Source = outbound.New(outbound.Options{
		Outlets: []*outbound.Outlet{s.outlet}, ROS: outbound.ROS{Seen: inlets.NewSeen(owners.NewTable())}, Book: book, Pauses: func() uint64 { return 0 },
		Observe: func(batch *message.Batch) {
			for _, m := range batch.Messages {
				s.judged = append(s.judged, string(m.Payload))
			}
		},
	})
	plan := reconcile.Plan(reconcile.Inputs{Compiled: compiler.Compile(policy.Snapshot{Rows: rows})})
	s.Apply(delivery.Bind(plan.Routes, book))
	return s
}

func put(payload string) mesh.Arrival {
	return mesh.Arrival{Key: []byte("cmd"), Payload: []byte(payload), Size: uint32(len(payload))}
}

func (s *standby) query(payload string) mesh.Arrival {
	arrival := put(payload)
	arrival.Query, arrival.Came = countedQuery{closed: &s.closed}, time.Now().UnixNano()
	return arrival
}

func TestAKeptCallGoesBehindTheKeptPutsAtAHandover(t *testing.T) {
	s := newStandby(t)
	s.Read(&oneRead{arrivals: []mesh.Arrival{put("first"), put("second"), s.query("third")}})
	s.Publish(s.outlet)
	if want := []string{"first", "second", "third"}; !slices.Equal(s.judged, want) {
		t.Errorf("the order is %q, and not %q", s.judged, want)
	}
}

func TestAStandbyKeepsNoMoreCallsThanAPublisherTakes(t *testing.T) {
	const extra = 5
	for name, c := range map[string]struct {
		fit     int
		payload func(n int) string
	}{
		"equal calls": {16_384, func(int) string { return "go" }},
		"large calls": {31, func(n int) string { return strconv.Itoa(n) + strings.Repeat("x", 1<<20) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStandby(t)
			// The second round finds the room that the first has given back.
			for range 2 {
				s.closed.Store(0)
				for n := range c.fit + extra {
					s.Read(&oneRead{arrivals: []mesh.Arrival{s.query(c.payload(n))}})
				}
				if closed := s.closed.Load(); closed != extra {
					t.Fatalf("%d calls were let go, and not %d", closed, extra)
				}
				s.outlet.DoubtCalls(time.Now())
				s.Publish(s.outlet)
				s.outlet.StandBy()
			}
		})
	}
}

func TestWhatTheLastPublisherHasReportedIsLeftOutWhenItComesLate(t *testing.T) {
	last, next := newStandby(t), newStandby(t)
	last.Publish(last.outlet)
	last.Read(&oneRead{arrivals: []mesh.Arrival{last.query("open")}})
	last.outlet.StandBy()
	next.outlet.Forget(last.outlet.Finished(), -1)
	next.Publish(next.outlet)
	next.Read(&oneRead{arrivals: []mesh.Arrival{next.query("open"), put("close")}})
	if want := []string{"close"}; !slices.Equal(next.judged, want) {
		t.Errorf("the next publisher took %q", next.judged)
	}
}

func TestACallFromBeforeADoubtFailsHoweverLateItIsRead(t *testing.T) {
	s := newStandby(t)
	s.Read(&oneRead{arrivals: []mesh.Arrival{s.query("kept")}})
	late := s.query("still in the inbox")
	s.outlet.DoubtCalls(time.Now().Add(time.Nanosecond))
	time.Sleep(time.Millisecond)
	s.Read(&oneRead{arrivals: []mesh.Arrival{s.query("new")}})
	s.Publish(s.outlet)
	s.Read(&oneRead{arrivals: []mesh.Arrival{late}})
	if want := []string{"new"}; !slices.Equal(s.judged, want) {
		t.Errorf("the next publisher took %q", s.judged)
	}
}
