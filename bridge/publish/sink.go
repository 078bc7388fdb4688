package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Sinks returns those of a queue's lanes, by delivery.LaneID.
func (o *Outbox) Sinks() [2]delivery.Sink {
	return [...]delivery.Sink{delivery.BestEffort: sink{o, delivery.BestEffort}, delivery.Confirmed: sink{o, delivery.Confirmed}}
}

type sink struct {
	*Outbox
	lane delivery.LaneID
}

func (s sink) Link() delivery.Link {
	if l := s.links[s.lane].Load(); l != nil {
		return l
	}
	return nil
}

func (s sink) Flush() {
	if l := s.links[s.lane].Load(); l != nil && l.added.Swap(false) {
		s.push()
	}
}

// A link implements delivery.Link. The confirmed lane's outlasts a connection, as the broker's session does,
// so that only what has not been answered is sent again, and under the same packet ids.
type link struct {
	outbox    *Outbox
	added     atomic.Bool // there are jobs that no flush has seen
	confirmed atomic.Uint64

	// The outbox's mutex guards these.
	marked  uint64
	markers fifo.Queue[marker] // those whose messages have been sent
	dropped bool
}

// A marker is confirmed once the messages before a number are finished.
type marker struct {
	number, before uint64
	prompt         bool
}

// A job is a shipment, a request or, with neither, a marker.
type job struct {
	link     *link
	shipment *delivery.Shipment
	next     int // the item of the shipment to send next
	request  *request
	marker   marker
}

func (l *link) add(j job) {
	l.outbox.jobs.Push(j)
	l.added.Store(true)
}

func (l *link) Put(shipment *delivery.Shipment) {
	l.outbox.mutex.Lock()
	defer l.outbox.mutex.Unlock()
	l.add(job{link: l, shipment: shipment})
}

func (l *link) Mark(prompt bool) uint64 {
	o := l.outbox
	o.mutex.Lock()
	defer o.mutex.Unlock()
	l.marked++
	l.add(job{link: l, marker: marker{number: l.marked, prompt: prompt}})
	return l.marked
}

func (l *link) Confirmed() uint64 { return l.confirmed.Load() }

func (l *link) Stalled() bool { return l.outbox.away.Load() }

// confirm takes the markers before which all is finished, and reports whether one was prompt.
func (l *link) confirm(finished uint64) (prompt bool) {
	for l.markers.Len() > 0 && l.markers.Items()[0].before <= finished {
		m := l.markers.Pop()
		l.confirmed.Store(m.number)
		prompt = prompt || m.prompt
	}
	return prompt
}

// A request is a message that is published at once, and never again.
type request struct {
	delivery.Shipment
	done  chan error
	ended bool
}

// end does nothing to a nil request, or to one that has ended.
func (r *request) end(result error) {
	if r != nil && !r.ended {
		r.ended = true
		r.done <- result
	}
}

func errAway(cause error) error {
	return &delivery.Refusal{Fate: message.Refused, Cause: fmt.Errorf("the broker is away: %w", cmp.Or(cause, errors.New("the node is stopping")))}
}

// Publish sends one message of a row past the queue, and returns once the broker has acknowledged it.
// It calls queued once no later message can overtake it.
func (o *Outbox) Publish(ctx context.Context, row *delivery.Row, m *message.Message, arrived time.Time, queued func()) error {
	r := &request{done: make(chan error, 1)}
	r.Data, r.Items = m.AppendRecord(nil, arrived.UnixNano()), []delivery.Item{{Row: row}}
	o.mutex.Lock()
	if o.conn == nil {
		r.end(errAway(o.problem))
	} else {
		o.jobs.Push(job{shipment: &r.Shipment, request: r})
	}
	o.requested = arrived
	o.mutex.Unlock()
	o.push()
	queued()
	select {
	case err := <-r.done:
		return err
	case <-ctx.Done():
		o.mutex.Lock()
		defer o.mutex.Unlock()
		r.ended, r.Data = true, nil // its job stays queued for as long as the broker reads nothing
		return ctx.Err()
	}
}
