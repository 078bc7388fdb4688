package outbound

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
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
	// takenBit makes, of a query's id, the one by which the publisher reports that it has begun on it.
	takenBit = 1 << 63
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
	timer   *time.Timer
	taken   bool // the publisher has begun on it
	overdue bool
}

func newCall(query *sharedQuery, row *delivery.Row, m message.Message, why error, now time.Time) *call {
	query.hold()
	m.Topic, m.Payload, m.Properties, m.QoS = bytes.Clone(m.Topic), bytes.Clone(m.Payload), bytes.Clone(m.Properties), max(m.QoS, 1)
	return &call{query: query, row: row, message: m, why: why, arrived: now}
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

// ask starts a call or, on a node that stands by, keeps it until the publisher has answered.
func (s *Source) ask(o *Outlet, c *call) {
	id := c.message.ID &^ takenBit
	c.message.ID = id
	o.mutex.Lock()
	switch {
	case !o.since.IsZero():
		o.mutex.Unlock()
		s.start(o, c)
		return
	case o.spend(id), len(o.queries) >= maxCalls:
		o.spend(id | takenBit)
		c.query.release()
	default:
		c.taken = o.spend(id | takenBit)
		o.queries[id] = append(o.queries[id], c)
		c.timer = time.AfterFunc(c.timeout()+time.Second, func() { o.expire(c) })
	}
	o.mutex.Unlock()
}

// expire fails a kept call that the publisher has not reported in time. A node that
// still stands by gives the next publisher a second to do that, so that only one replies.
func (o *Outlet) expire(c *call) {
	o.mutex.Lock()
	defers := o.since.IsZero() && !c.overdue && slices.Contains(o.queries[c.message.ID], c)
	if defers {
		c.overdue = true
		c.timer.Reset(time.Second)
	}
	kept := !defers && o.removeQuery(c)
	o.mutex.Unlock()
	if kept {
		o.abandon(c)
	}
}

// abandon fails a call whose publisher has gone, and tells the nodes that keep it too.
func (o *Outlet) abandon(c *call) {
	c.end(nil, errPublisherGone)
	if o.Publishing() {
		o.Finish(c.message.ID)
	}
}

// removeQuery reports whether a call was kept. It needs the mutex.
func (o *Outlet) removeQuery(c *call) bool {
	id := c.message.ID
	at := slices.Index(o.queries[id], c)
	if at < 0 {
		return false
	}
	c.timer.Stop()
	o.queries[id] = slices.Delete(o.queries[id], at, at+1)
	if len(o.queries[id]) == 0 {
		delete(o.queries, id)
	}
	return true
}

// dropQuery lets go of a call that the publisher has answered, and reports whether one was kept. It needs the mutex.
func (o *Outlet) dropQuery(id uint64) bool {
	if len(o.queries[id]) == 0 {
		return false
	}
	c := o.queries[id][0]
	o.removeQuery(c)
	c.query.release()
	return true
}

// markTaken notes that the publisher has begun on a call, and reports whether one was kept. It needs the mutex.
func (o *Outlet) markTaken(id uint64) bool {
	at := slices.IndexFunc(o.queries[id], func(c *call) bool { return !c.taken })
	if at >= 0 {
		o.queries[id][at].taken = true
	}
	return at >= 0
}

// dropUntaken lets go of the calls from before a time that the publisher has not reported at all. It had
// answered them before it knew of this node. It needs the mutex.
func (o *Outlet) dropUntaken(before int64) {
	for id, calls := range o.queries {
		if !calls[0].taken && calls[0].arrived.UnixNano() < before {
			o.dropQuery(id)
		}
	}
}

// untaken removes the calls that the last publisher had not begun on, and returns them, oldest first. It needs the mutex.
func (o *Outlet) untaken() (calls []*call) {
	all := slices.Concat(slices.Collect(maps.Values(o.queries))...)
	slices.SortStableFunc(all, func(a, b *call) int { return a.arrived.Compare(b.arrived) })
	for _, c := range all {
		if !c.taken {
			o.removeQuery(c)
			calls = append(calls, c)
		}
	}
	return calls
}

// stop lets go of the kept calls, which the publisher still has.
func (o *Outlet) stop() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for _, c := range slices.Concat(slices.Collect(maps.Values(o.queries))...) {
		o.removeQuery(c)
		c.query.release()
	}
}

// calls is those that are under way.
type calls struct {
	running sync.WaitGroup

	mutex        sync.Mutex
	count, bytes int
	last         map[callTopic]chan struct{} // closed once the topic's last call is published
	byRow        map[string]*rowCalls
	stopped      bool
}

type callTopic struct{ bridge, topic string }

// rowCalls ends when its row does.
type rowCalls struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (all *calls) keepRows(routes *delivery.Routes) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	kept := map[string]*rowCalls{}
	for _, r := range routes.Outbound() {
		if r.Fate == message.Forwarded && all.byRow[r.ID] != nil {
			kept[r.ID] = all.byRow[r.ID]
		}
	}
	for id, row := range all.byRow {
		if kept[id] == nil {
			row.cancel(errRowGone)
		}
	}
	all.byRow = kept
}

// stop gives the calls a moment to be answered.
func (all *calls) stop() {
	cancel := func() {
		all.mutex.Lock()
		defer all.mutex.Unlock()
		all.stopped = true
		for _, row := range all.byRow {
			row.cancel(errStopping)
		}
	}
	defer time.AfterFunc(time.Second, cancel).Stop()
	all.running.Wait()
}

// A turn keeps a topic's calls in order up to the broker.
type turn struct {
	after <-chan struct{} // nil if it is the first
	pass  func()
}

// admit returns a call's context and turn, and a function for its end.
func (all *calls) admit(c *call) (context.Context, turn, func(), error) {
	name, size := callTopic{c.row.Origin.Bridge, string(c.message.Topic)}, c.message.RecordSize()
	all.mutex.Lock()
	defer all.mutex.Unlock()
	switch {
	case all.stopped:
		return nil, turn{}, nil, errStopping
	case all.count >= maxCalls || all.count > 0 && all.bytes+size > maxCallBytes:
		return nil, turn{}, nil, errTooManyCalls
	}
	all.count, all.bytes = all.count+1, all.bytes+size
	if all.byRow[c.row.ID] == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		all.byRow[c.row.ID] = &rowCalls{ctx, cancel}
	}
	passed := make(chan struct{})
	mine := turn{all.last[name], sync.OnceFunc(func() { close(passed) })}
	all.last[name] = passed
	return all.byRow[c.row.ID].Context, mine, func() {
		mine.pass()
		all.mutex.Lock()
		defer all.mutex.Unlock()
		all.count, all.bytes = all.count-1, all.bytes-size
		if all.last[name] == passed {
			delete(all.last, name)
		}
	}, nil
}

// start answers a call, on a goroutine of its own if it has to wait.
func (s *Source) start(o *Outlet, c *call) {
	m := &c.message
	o.Finish(m.ID | takenBit)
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
		answer, err := o.place(ctx, c, turn, func() {
			published = true
			turn.pass()
		})
		switch {
		case errors.Is(err, context.Canceled):
			err = context.Cause(ctx)
		case errors.Is(err, context.DeadlineExceeded) && published:
			err = timeout{fmt.Errorf("the device gave no answer within %v", c.timeout())}
		case errors.Is(err, context.DeadlineExceeded):
			err = timeout{fmt.Errorf("the broker had not confirmed the message after %v, so it may or may not have been published", c.timeout())}
		}
		s.finish(o, c, answer, published, err)
	})
}

type timeout struct{ error }

// place publishes a call behind all that its topic has had.
func (o *Outlet) place(ctx context.Context, c *call, turn turn, published func()) (message.Record, error) {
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
	return o.Broker.Call(ctx, c.row, &c.message, c.arrived, published)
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
