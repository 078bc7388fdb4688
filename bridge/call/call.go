// Package call publishes a request at a broker, and finds the device's answer.
package call

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/bridge/publish"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
)

// ResponseTopic is where a node asks for MQTT 5 responses.
func ResponseTopic(cfg *config.Config) string {
	return fmt.Sprintf("sluice/answers/%s/%d", cfg.OrgID, cfg.NodeID)
}

// Caller makes the calls on one broker. It is safe for concurrent use.
type Caller struct {
	outboxes      [2]*publish.Outbox // by priority
	responseTopic string
	prefix        string // of this process's correlation data
	serial        atomic.Uint64

	mutex sync.Mutex
	// waits holds the calls by the topic of their answer, and then by the path that matches it.
	waits map[string]map[string]*waits
}

// waits is the calls whose answers are found in one way on one topic, by id.
type waits struct {
	call *policy.Call
	byID map[string]*wait
}

// A wait is the calls whose answers cannot be told apart, so that they take turns.
type wait struct {
	turn    chan struct{} // holds a value while one has its turn
	callers int
	// These are set while a request is out.
	correlation string
	answer      chan message.Record
}

// New returns a caller that publishes through the outboxes of the two priorities.
func New(normal, high *publish.Outbox, responseTopic string) *Caller {
	return &Caller{outboxes: [2]*publish.Outbox{normal, high}, responseTopic: responseTopic, prefix: rand.Text()[:8], waits: map[string]map[string]*waits{}}
}

func (c *Caller) outbox(high bool) *publish.Outbox { return c.outboxes[message.Priority(high)] }

// Need has the caller connect for a priority.
func (c *Caller) Need(high bool) { c.outbox(high).Need() }

// Problem says why the broker is away for a priority, or is nil.
func (c *Caller) Problem(high bool) error { return c.outbox(high).Problem() }

// Call publishes a message at once, and returns the answer if its row has a reply.
// It calls queued once no later message can overtake it, and published when the broker has it.
func (c *Caller) Call(ctx context.Context, row *delivery.Row, m *message.Message, arrived time.Time, queued, published func()) (message.Record, error) {
	request, answer := *m, make(chan message.Record, 1)
	if row.Call != nil {
		leave, err := c.await(ctx, row, &request, answer)
		if err != nil {
			return nil, err
		}
		defer leave()
		// The broker must not hand the request to a device that comes back when nobody waits any more.
		request.Expiry = uint32((row.Call.Timeout + time.Second - 1) / time.Second)
	}
	if err := c.outbox(row.High).Publish(ctx, row, &request, arrived, queued); err != nil {
		return nil, err
	}
	published()
	if row.Call == nil {
		return nil, nil
	}
	select {
	case record := <-answer:
		return record, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// await returns once it is a request's turn, and gives it the properties that its answer may be known by.
func (c *Caller) await(ctx context.Context, row *delivery.Row, request *message.Message, answer chan message.Record) (leave func(), err error) {
	correlation := c.prefix + strconv.FormatUint(c.serial.Add(1), 36)
	name, id := c.responseTopic, correlation
	properties := request.Properties.Without(message.ResponseTopic, message.CorrelationData).With(message.CorrelationData, []byte(correlation))
	if row.Call.Topic == nil {
		properties = properties.With(message.ResponseTopic, []byte(name))
	} else {
		var found bool
		name = row.Call.AnswerTopic(row.Pattern, request.Topic)
		id, found = row.Call.ID(request.Payload)
		if !found {
			return nil, &delivery.Refusal{Fate: message.InvalidPayload, Cause: fmt.Errorf("the request is no JSON with a value at %s, by which its answer is matched", row.Call.Match())}
		}
	}
	request.Properties = properties

	w, part := c.join(name, row.Call, id)
	select {
	case w.turn <- struct{}{}:
	case <-ctx.Done():
		part()
		return nil, ctx.Err()
	}
	expect := func(correlation string, answer chan message.Record) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		w.correlation, w.answer = correlation, answer
	}
	expect(correlation, answer)
	return func() {
		expect("", nil)
		<-w.turn
		part()
	}, nil
}

func (c *Caller) join(name string, call *policy.Call, id string) (w *wait, part func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.waits[name] == nil {
		c.waits[name] = map[string]*waits{}
	}
	if c.waits[name][call.Match()] == nil {
		c.waits[name][call.Match()] = &waits{call, map[string]*wait{}}
	}
	all := c.waits[name][call.Match()]
	if all.byID[id] == nil {
		all.byID[id] = &wait{turn: make(chan struct{}, 1)}
	}
	w = all.byID[id]
	w.callers++
	return w, func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		w.callers--
		if w.callers == 0 {
			delete(all.byID, id)
		}
		if len(all.byID) == 0 {
			delete(c.waits[name], call.Match())
		}
		if len(c.waits[name]) == 0 {
			delete(c.waits, name)
		}
	}
}

// Receive takes a batch from the subscriptions to answers. No call gets its turn meanwhile, so a further copy of an answer finds nobody.
func (c *Caller) Receive(batch *message.Batch) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if m.Retain || m.Fate != message.Forwarded { // these subscriptions leave the flag only on stored values
			continue
		}
		if w := c.waiting(m); w != nil {
			answer := *m
			answer.Properties = m.Properties.Without(message.CorrelationData)
			w.answer <- answer.AppendRecord(nil, batch.Arrived.UnixNano())
			w.answer = nil
		}
	}
}

// waiting returns the wait that a message answers, or nil. One that is matched comes before one that takes any.
func (c *Caller) waiting(m *message.Message) (found *wait) {
	correlation := string(m.Properties.Value(message.CorrelationData))
	for match, all := range c.waits[string(m.Topic)] {
		id, has := all.call.ID(m.Payload)
		if all.call.Topic == nil {
			id = correlation
		}
		w := all.byID[id]
		// An answer that brings another call's correlation data back is a late one.
		if has && w != nil && w.answer != nil && (correlation == "" || correlation == w.correlation) && (found == nil || match != "") {
			found = w
		}
	}
	return found
}
