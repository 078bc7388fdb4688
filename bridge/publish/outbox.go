// Package publish is the MQTT sink. It publishes what delivery puts, pipelined within the broker's window.
package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// maxWindow is how many messages may await an answer, if the broker allows as many.
	maxWindow = wire.PacketIDs
	// MQTT 3.1.1 does not announce a window. A stock Mosquitto takes this many QoS 2 messages at once, and drops more.
	usualExactWindow = 20
	// A message that the broker hangs up on this often, with nothing else under way, is given up.
	maxHangUps = 3
)

// Broker is what an outbox needs of a bridge.
type Broker interface {
	Egress(ctx context.Context, number int, fresh bool) (*bridge.Egress, error)
	Reconnected() <-chan struct{}
}

// Options describes an Outbox.
type Options struct {
	Broker     Broker
	Settings   config.Bridge
	High       bool // it serves the rows of high priority
	BatchDelay time.Duration
	Stamper    message.Stamper
	Book       *tally.Book
	// CatchUp is called on each new connection, while best effort has no link. Nor has the confirmed lane once replace is called.
	CatchUp func(ctx context.Context, replace func())
	// Pauses differs after this process has stood still. The connection is then renewed, so that it catches up.
	Pauses func() uint64
	// Finished is told the id of each message that the outbox is done with. It must not block.
	Finished func(id uint64)
	Wake     func() // a sink has news for its queue
	Changed  func() // Problem has a new answer
}

// An Outbox is one connection to a broker, with the sinks of a queue's two lanes. It is safe for concurrent use.
type Outbox struct {
	Options
	needed chan struct{}
	// Need makes it connect, which it does only once there is a use for it.
	Need func()
	work nudge.Chan

	links  [2]atomic.Pointer[link] // by delivery.LaneID
	away   atomic.Bool
	pauses atomic.Uint64 // as they were when it last caught up

	writing  sync.Mutex // taken before mutex
	packets  []byte     // under writing: those that are filled in, and not yet written
	filledAt time.Time  // under writing

	mutex   sync.Mutex
	conn    *bridge.Egress // nil while away
	problem error
	jobs    fifo.Queue[job]
	// flight holds the messages from the oldest that awaits an answer on. The first has the number first, which gives its packet id.
	flight fifo.Queue[packet]
	first  uint64
	unsent uint64 // the number of the first that this connection has not had
	open   int    // how many of those before it await an answer
	exact  int    // and how many of those are at QoS 2
	// filled is how many bytes of PUBLISH packets have been made, and read how many of them the broker is known to have read.
	filled, read uint64
	requested    time.Time // when the last request came
	releases     []uint16
	hangUps      int // in a row, with the same message first in flight
}

// New returns an outbox that connects once it runs and is needed.
func New(options Options) *Outbox {
	o := &Outbox{Options: options, needed: make(chan struct{}), work: nudge.New(), problem: errors.New("connecting")}
	o.Need = sync.OnceFunc(func() { close(o.needed) })
	o.away.Store(true)
	return o
}

// position tells a bridge's two outboxes apart.
func (o *Outbox) position() int {
	if o.High {
		return 1
	}
	return 0
}

// Problem says why the broker is away, or is nil.
func (o *Outbox) Problem() error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.problem
}

// Run keeps a connection until ctx ends.
func (o *Outbox) Run(ctx context.Context) {
	select {
	case <-o.needed:
	case <-ctx.Done():
		return
	}
	retry := backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, MaxInterval: o.Settings.ReconnectInterval.Std(), Multiplier: 2, RandomizationFactor: 0.2}
	// What an earlier process had under way is sent again from the spool, so its session is of no use.
	for fresh := true; ctx.Err() == nil; {
		began, reconnected := time.Now(), o.Broker.Reconnected()
		conn, err := o.Broker.Egress(ctx, o.position()+1, fresh)
		if err == nil {
			fresh, reconnected = false, nil
			err = o.use(ctx, conn)
		}
		o.mutex.Lock()
		o.problem = err
		o.mutex.Unlock()
		o.Changed()
		if conn != nil && time.Since(began) > time.Second {
			retry.Reset()
		}
		select {
		case <-time.After(retry.NextBackOff()):
		case <-reconnected:
		case <-ctx.Done():
		}
	}
}

// use writes to a connection until it is lost, or ctx ends.
func (o *Outbox) use(ctx context.Context, conn *bridge.Egress) error {
	conn.Wire().OnAnswers(o.position(), o.answered)
	o.pauses.Store(o.Pauses())
	o.CatchUp(ctx, func() { o.dropLink(delivery.Confirmed) })
	if ctx.Err() != nil { // it may not have caught up
		conn.Close()
		return ctx.Err()
	}
	o.resume(conn)
	defer o.Wake()
	defer o.suspend(conn)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, conn.Abort) })() // a write can block
	for conn.Err() == nil && ctx.Err() == nil {
		o.drain()
		select {
		case <-o.work:
		case <-conn.Done():
		case <-ctx.Done():
		}
	}
	return cmp.Or(conn.Err(), ctx.Err())
}

// resume makes a connection the outbox's, on which all that awaits an answer is sent again.
func (o *Outbox) resume(conn *bridge.Egress) {
	o.mutex.Lock()
	o.read = o.filled
	o.conn, o.problem, o.unsent, o.open, o.exact, o.releases = conn, nil, o.first, 0, 0, nil
	for i := range o.flight.Items() {
		if p := &o.flight.Items()[i]; !conn.SessionPresent && p.stage != finished {
			p.stage = fresh
		}
	}
	for id := range o.links {
		o.links[id].CompareAndSwap(nil, &link{outbox: o})
	}
	o.away.Store(false)
	o.mutex.Unlock()
	o.Changed()
	o.Wake()
}

var errUnanswered = errors.New("the connection to the broker was lost before it answered, so the message may or may not have arrived")

// suspend gives up what is not to be sent again: best effort, and requests.
func (o *Outbox) suspend(conn *bridge.Egress) {
	o.dropLink(delivery.BestEffort)
	o.writing.Lock()
	defer o.writing.Unlock()
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.conn, o.packets = nil, nil
	o.away.Store(true)
	o.blame(conn)
	for i := range o.flight.Items() {
		o.flight.Items()[i].request.end(errUnanswered)
	}
	for _, j := range o.jobs.Items() { // those that have been sent have ended
		j.request.end(errAway(conn.Err()))
	}
}

// blame gives up a message that the broker keeps hanging up on, since some refuse that way. It would hold up all the others.
func (o *Outbox) blame(conn *bridge.Egress) {
	if !conn.EndedByBroker() || o.open == 0 {
		return
	}
	o.hangUps++
	if o.hangUps > maxHangUps { // the first was with others under way
		o.finish(&o.flight.Items()[0], message.Refused, fmt.Errorf("the broker hangs up on it (%w): check its size, and the broker's ACL", conn.Err()))
		o.advance()
	}
}

// dropLink puts in doubt all that a lane's link has not confirmed.
func (o *Outbox) dropLink(lane delivery.LaneID) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if l := o.links[lane].Swap(nil); l != nil {
		l.dropped = true
	}
}
