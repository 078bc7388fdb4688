package forward

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

type laneID uint8

const (
	bestEffort laneID = iota
	confirmed
	highBestEffort
	highConfirmed
	presenceLane // carries no message: its link holds the tokens and answers queries
	laneCount
)

func (id laneID) class() mesh.Class {
	return mesh.Class{Reliable: id == confirmed || id == highConfirmed, High: id == highBestEffort || id == highConfirmed}
}

const (
	// window is the weight of what may be put and not yet confirmed.
	window = 2 << 20
	// pipeline parcels may be in flight whatever they weigh, so that large messages do not go stop-and-wait.
	pipeline = 3
	// busyTick paces a lane that is waiting for something to time out.
	busyTick = 20 * time.Millisecond
	// QoS 0 is shed once nothing has been confirmed for shedAfter, and it is in the way or older than shedAge.
	shedAfter = 500 * time.Millisecond
	shedAge   = time.Second
	// lastCall is how long a lane that is stopping waits for confirmations.
	lastCall = time.Second
)

// A lane takes one class of messages to the mesh, in order. Oldest first, they are in:
//
//	flight   put, or to be put again after a doubt, and not yet confirmed
//	backlog  the spool, beyond what is in flight (confirmed lanes only)
//	waiting  taken from the inbox
//	inbox    just received
//
// One goroutine owns all but the inbox. Another does the puts, which can block.
type lane struct {
	forwarder *Forwarder
	id        laneID
	inbox     inbox
	woken     nudge.Chan
	needed    atomic.Bool // it connects only once there is a use for it
	line      line

	routes   *Routes
	flight   fifo.Queue[*parcel]
	sent     int // how many of flight the current link has been given
	flying   int // the weight of flight
	backlog  *backlog
	waiting  fifo.Queue[*parcel]
	limiter  limiter
	renderer renderer
}

func newLane(f *Forwarder, id laneID) *lane {
	l := &lane{forwarder: f, id: id, woken: nudge.New(), renderer: renderer{graph: f.graph}}
	l.inbox.room.L, l.inbox.wake = &l.inbox.mutex, l.woken.Send
	l.line.init(l)
	l.limiter.slots = map[string]*slot{}
	return l
}

func (l *lane) run(ctx context.Context) {
	defer l.line.close()
	timer := time.NewTimer(0)
	defer timer.Stop()
	var deadline time.Time
	for stop := ctx.Done(); ; {
		select {
		case <-l.woken:
		case <-timer.C:
		case <-stop:
			l.inbox.close()
			stop, deadline = nil, time.Now().Add(lastCall)
		}
		now := time.Now()
		busy := l.step(ctx, now)
		if stop == nil && (l.flight.Len()+l.waiting.Len() == 0 && l.inbox.load() == 0 || l.line.link == nil || now.After(deadline)) {
			l.backlog.flush(l, now)
			return
		}
		wait := heartbeat
		if busy {
			wait = busyTick
		}
		if due, holding := l.limiter.nextDue(); holding && due.After(now) {
			wait = min(wait, due.Sub(now))
		}
		if due, deferred := l.line.markDue(); deferred {
			wait = min(wait, due.Sub(now))
		}
		timer.Reset(wait)
	}
}

// step does all that is due, and reports whether something is left that time alone can change.
func (l *lane) step(ctx context.Context, now time.Time) (busy bool) {
	if l.waiting.Len() == 0 {
		l.inbox.moveTo(&l.waiting)
	}
	// Loaded after the move, so that no message is judged by routes older than those that it came in under.
	if routes := l.forwarder.routes.Load(); routes != l.routes {
		l.routes = routes
		l.backlog.reconsider(routes)
		l.limiter.reconsider(routes)
	}
	l.confirm(now)
	if l.line.abandonIfInDoubt(l.flight.Items()[:l.sent], now) {
		l.recall()
	}
	if l.needed.Load() {
		l.line.connect(ctx, now)
	}
	l.send(now, ctx.Err() != nil)
	if l.backlog != nil {
		l.backlog.relieve(l, now)
	} else {
		l.shed(now)
	}
	l.limiter.sweep(now)
	if l.waiting.Len() == 0 && l.inbox.load() > 0 {
		l.woken.Send()
	}
	return l.waiting.Len() > 0 || l.backlog.busy(l) || l.line.busy(now)
}

// confirm lets go of the parcels that the router has confirmed.
func (l *lane) confirm(now time.Time) {
	for echoed := l.line.echoed(now); l.sent > 0 && l.flight.Items()[0].mark <= echoed; l.sent-- {
		p := l.land()
		l.forwarder.accounts.forwarded(p.items)
		l.line.doubts = 0
		l.backlog.release(p)
		p.recycle()
	}
}

func (l *lane) land() *parcel {
	p := l.flight.Pop()
	l.flying -= p.weight()
	l.limiter.landed(p)
	return p
}

// recall takes back what an abandoned link was given: to be put again or, at QoS 0, to be written off.
func (l *lane) recall() {
	for _, p := range l.flight.Items()[:l.sent] {
		p.lent, p.samples = true, new(mesh.Samples)
	}
	for l.sent = 0; l.backlog == nil && l.flight.Len() > 0; {
		l.discard(l.land(), errUnconfirmed)
	}
}

// send gives the link as much as the window allows.
func (l *lane) send(now time.Time, stopping bool) {
	if !l.line.open(now) || l.routes == nil {
		l.line.mark(now)
		return
	}
	for {
		if l.sent == l.flight.Len() {
			p := l.next(now, stopping)
			if p == nil {
				break
			}
			l.flight.Push(p)
			l.flying += p.weight()
		}
		p := l.flight.Items()[l.sent]
		l.render(p, now)
		l.line.put(p, now)
		l.sent++
	}
	l.line.mark(now)
}

func (l *lane) next(now time.Time, stopping bool) *parcel {
	if l.flying >= window && l.flight.Len() >= pipeline {
		return nil
	}
	if p := l.limiter.release(now); p != nil {
		return p
	}
	if l.backlog.ahead() {
		if stopping {
			return nil
		}
		if p := l.backlog.next(l, now); p != nil || l.backlog.ahead() {
			return p
		}
	}
	if l.waiting.Len() == 0 {
		return nil
	}
	return l.waiting.Pop()
}

// render turns a parcel's records into samples, under the routes now in force, and takes out those that do not go.
func (l *lane) render(p *parcel, now time.Time) {
	p.samples.Reset(p.data)
	accounts, clock := l.forwarder.accounts, now.UnixNano()
	if l.renderer.accounts = accounts; p.capped {
		l.renderer.accounts = nil
	}
	var m message.Message
	going := p.items[:0]
	for _, it := range p.items {
		arrived, size := readRecord(p.data[it.start:], &m)
		route, fate, why := it.route, message.Forwarded, error(nil)
		if route.routes != l.routes {
			route, fate, why = l.routes.rejudge(route.origin, &m)
		}
		switch {
		case fate == message.PolicyError && p.key != 0:
			l.backlog.park(p, it, route)
			continue
		case fate != message.Forwarded:
		case route.expired(&m, time.Duration(clock-arrived)):
			fate = message.Expired
		case route.MaxHz > 0 && !p.capped && p.slots == nil && l.limiter.hold(accounts, it.route, route.MaxHz, p.record(it), now):
			continue
		default:
			fate, why = l.renderer.render(p.samples, route, &m, arrived, it.start+uint32(size))
		}
		if fate == message.Forwarded {
			going = append(going, it)
		} else {
			accounts.drop(it.route.account, m.Topic, fate, why)
		}
	}
	p.items, p.capped = going, true
}

var (
	errUnconfirmed = errors.New("the link to the router was lost before it confirmed this QoS 0 message")
	errStalled     = errors.New("the mesh was away or stalled, and QoS 0 does not wait")
)

// shed drops the oldest QoS 0 messages while the mesh is stalled, so that the readers go on.
func (l *lane) shed(now time.Time) {
	if l.waiting.Len() == 0 || !l.line.stalled(now, shedAfter) {
		return
	}
	full := l.inbox.load() >= inboxLimit
	for l.waiting.Len() > 0 && (full || now.Sub(l.waiting.Items()[0].since) > shedAge) {
		l.discard(l.waiting.Pop(), errStalled)
	}
}

func (l *lane) discard(p *parcel, why error) {
	var m message.Message
	for _, it := range p.items {
		readRecord(p.data[it.start:], &m)
		l.forwarder.accounts.drop(it.route.account, m.Topic, message.Shed, why)
	}
	p.recycle()
}
