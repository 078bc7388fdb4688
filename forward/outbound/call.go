package outbound

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
)

// A query with a payload is a confirmed publish or, on a row with a reply, a call. Either is published at once or not
// at all, and its asker always hears back. This file calls both a call.

const (
	// confirmTime is how long a confirmed publish waits for the broker.
	confirmTime = 5 * time.Second
	// So many calls may wait, with so many bytes. Further ones are refused at once.
	maxCalls, maxCallBytes = 16_384, 32 << 20
)

var (
	errTooManyCalls  = fmt.Errorf("%d calls, or %d MiB of them, are waiting already: try again later", maxCalls, maxCallBytes>>20)
	errPublisherGone = errors.New("the node that publishes has failed, so the message may or may not have been published")
	errRowGone       = errors.New("its row has been removed, or is in error")
	errStopping      = errors.New("the node is stopping")
	errTooSoon       = errors.New("the topic has had a message within the row's max_hz")
)

// A sharedQuery is closed once every bridge that it went to has answered.
type sharedQuery struct {
	mesh.Query
	request *request // nil unless it is from the client of a ROS service
	holds   atomic.Int32
}

func (q *sharedQuery) hold() { q.holds.Add(1) }

func (q *sharedQuery) release() {
	if q.holds.Add(-1) == 0 {
		q.Close()
	}
}

// A call is a query as one bridge has it.
type call struct {
	query   *sharedQuery
	row     *delivery.Row
	message message.Message
	why     error // if the message has its fate already
	arrived time.Time
	// These are for a node that stands by.
	came    int64 // see mesh.Arrival
	timer   *time.Timer
	begun   bool // the publisher has begun on it
	overdue bool
}

func newCall(of *command, row *delivery.Row, m message.Message, why error, now time.Time) *call {
	of.query.hold()
	m.Topic, m.Payload, m.Properties, m.QoS = bytes.Clone(m.Topic), bytes.Clone(m.Payload), bytes.Clone(m.Properties), max(m.QoS, 1)
	return &call{query: of.query, row: row, message: m, why: why, arrived: now, came: of.Came}
}

func (c *call) timeout() time.Duration {
	if c.row.Call != nil {
		return c.row.Call.Timeout
	}
	return confirmTime
}

// replying bounds the replies under way. Each takes a thread for as long as the router makes it wait.
var replying = make(chan struct{}, 2)

// end replies, with the device's answer if there is one.
func (c *call) end(answer message.Record, err error) {
	replying <- struct{}{}
	defer func() { <-replying }()
	defer c.query.release()
	switch {
	case c.query.request != nil:
		c.query.request.respond(c.query, err)
	case err != nil:
		c.query.Fail(err.Error())
	case answer == nil:
		receipt, _ := json.Marshal(report.Topic{Bridge: c.row.Origin.Bridge, Topic: string(c.message.Topic)})
		_ = mesh.Respond(c.query, receipt, []byte("application/json"), nil)
	default:
		var m message.Message
		answer.Read(&m)
		encoding, attachment := render.Describe(&m)
		_ = mesh.Respond(c.query, m.Payload, encoding, attachment)
	}
}

// start answers a call, on a goroutine of its own if it has to wait.
func (s *Source) start(o *Outlet, c *call) {
	m := &c.message
	c.row.Counters.Receive(1, uint64(m.Size), c.arrived.UnixNano())
	if m.Fate == message.Forwarded {
		decision := o.routes.Load().Scope(o.origin).Decide(m)
		m.Fate, c.why = decision.Fate, cmp.Or(decision.Why, decision.Route.Problem)
	}
	s.Observe(&message.Batch{Origin: o.origin, Messages: []message.Message{*m}, Arrived: c.arrived, Unqueued: true})
	if m.Fate != message.Forwarded {
		s.finish(o, c, nil, false, &delivery.Refusal{Fate: m.Fate, Cause: cmp.Or(c.why, errors.New("the policies do not allow it"))})
		return
	}
	ctx, turn, leave, err := s.calls.admit(c)
	if err != nil {
		s.finish(o, c, nil, false, err)
		return
	}
	s.calls.running.Go(func() {
		defer leave()
		ctx, cancel := context.WithDeadline(ctx, c.arrived.Add(c.timeout()))
		defer cancel()
		published := false
		answer, err := o.publishInTurn(ctx, c, turn, func() { published = true })
		switch {
		case errors.Is(err, context.Canceled) && published:
			err = fmt.Errorf("%w: the message was published, and its answer is no longer awaited", context.Cause(ctx))
		case errors.Is(err, context.Canceled):
			err = fmt.Errorf("%w, so the message may or may not have been published", context.Cause(ctx))
		case errors.Is(err, context.DeadlineExceeded) && published:
			err = timeout{fmt.Errorf("the device gave no answer within %v", c.timeout())}
		case errors.Is(err, context.DeadlineExceeded):
			err = timeout{fmt.Errorf("the broker had not confirmed the message after %v, so it may or may not have been published", c.timeout())}
		}
		s.finish(o, c, answer, published, err)
	})
}

type timeout struct{ error }

// publishInTurn publishes a call behind all that its topic has had.
func (o *Outlet) publishInTurn(ctx context.Context, c *call, turn turn, published func()) (message.Record, error) {
	if turn.after != nil {
		select {
		case <-turn.after:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	switch admitted, err := o.Intake.QueueOf(c.row.Route).Admit(ctx, c.row, &c.message); {
	case err != nil:
		return nil, err
	case !admitted:
		return nil, &delivery.Refusal{Fate: message.Rate, Cause: errTooSoon}
	}
	return o.Broker.Call(ctx, c.row, &c.message, c.arrived, turn.pass, published)
}

// finish books a call, and replies.
func (s *Source) finish(o *Outlet, c *call, answer message.Record, published bool, err error) {
	if err == nil && c.query.request != nil {
		err = c.query.request.read(c.message.Topic, answer)
	}
	if refusal, refused := errors.AsType[*delivery.Refusal](err); published {
		c.row.Forward(s.Book, &c.message, c.arrived.UnixNano())
	} else if refused {
		c.row.Drop(s.Book, &c.message, c.arrived.UnixNano(), refusal.Fate, refusal.Cause)
	} else {
		c.row.Drop(s.Book, &c.message, c.arrived.UnixNano(), message.Refused, err)
	}
	if c.row.Call != nil {
		result := tally.Failed
		if err == nil {
			result = tally.Answered
		} else if errors.As(err, new(timeout)) {
			result = tally.TimedOut
		}
		s.Book.CountCall(c.row.Counters, result, time.Since(c.arrived))
	}
	c.end(answer, err)
	o.Finish(c.message.ID)
}
