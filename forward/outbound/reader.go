package outbound

import (
	"errors"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// moveTime is how long after an edit a row that has changed its priority is still taken under the old one too.
// The two listeners do not see the edit at the same sample, and a repeat is better than a loss.
const moveTime = 100 * time.Millisecond

// maxSpace is how much memory a reader keeps after a large message.
const maxSpace = 4 << 20

// A reader turns one inbox's arrivals into messages. One goroutine uses it.
type reader struct {
	*listener
	plan    *plan
	now     time.Time
	delay   time.Duration // how long the messages of the batches were on their way
	batches []message.Batch
	space   []byte // holds their topics and properties, and the payloads made of ROS messages
	names   []byte
	keys    rosKeys
}

func newReader(l *listener) *reader {
	t := &reader{listener: l}
	for _, outlet := range l.Outlets {
		t.batches = append(t.batches, message.Batch{Origin: outlet.origin})
	}
	return t
}

var errOverflow = errors.New("the spool is full, so a sample from the mesh could not be taken")

func (t *reader) run(inbox mesh.Inbox) {
	var gather time.Duration
	pauses := t.Pauses()
	for {
		arrivals, overflow := inbox.Take(gather)
		if len(arrivals) == 0 {
			return
		}
		// What the link still holds may be older than what another node has published since.
		for _, outlet := range t.Outlets {
			if t.Pauses() != pauses && outlet.accompanied.Load() {
				outlet.StandBy()
			}
		}
		since := time.Since(t.now)
		if cap(t.space) > maxSpace {
			t.space = nil
		}
		before := t.plan
		t.plan, t.now, t.space = t.Source.plan.Load(), time.Now(), t.space[:0]
		if t.plan != before {
			t.newest.keep(t.plan.directory.Entries())
		}
		if overflow > 0 {
			t.Outlets[0].lose(t.plan.routes, overflow, errOverflow)
		}
		asked := false // a caller waits, and so may the next
		for i := range arrivals {
			asked = asked || arrivals[i].Query != nil
			t.take(&arrivals[i])
		}
		// In a steady stream it gathers, as the reader of a broker does. A pause would slow a stream that fills the inbox within it.
		steady := since < t.BatchDelay/2 || gather > 0 && len(arrivals) > 1
		gather = 0
		if prompt := t.flush(); steady && !prompt && !asked && len(arrivals) < 512 {
			gather = t.BatchDelay - time.Since(t.now)
		}
	}
}

// flush hands the batches over, and reports whether one had a message that never waits.
func (t *reader) flush() (prompt bool) {
	for i, outlet := range t.Outlets {
		if batch := &t.batches[i]; len(batch.Messages) > 0 {
			batch.Arrived, batch.Prompt = t.now.Add(-t.delay), false
			outlet.receive(t.high, batch, t.Observe)
			t.now = t.now.Add(time.Duration(len(batch.Messages))) // so that the rest of this read arrives after them
			prompt, batch.Messages = prompt || batch.Prompt, batch.Messages[:0]
		}
	}
	return prompt
}

var (
	errWildcard = errors.New("its key has a wildcard, or gives no valid topic: send it on the key of one topic")
	errNoRow    = errors.New("no row sends this key to a broker")
)

func (t *reader) take(a *mesh.Arrival) {
	if delay := t.ages.delay(a, t.now); delay != t.delay {
		t.flush()
		t.delay = delay
	}
	if t.takeROS(a) {
		return
	}
	c := command{Arrival: a, Message: message.Message{Payload: a.Payload, Size: a.Size}}
	var described render.Description
	start := len(t.space)
	t.space, described, c.why = render.Read(t.space, a.Encoding, a.Attachment)
	c.Properties, c.flagged = t.space[start:], described.Retain
	switch {
	case a.Query != nil && a.Size == 0 && !described.Empty: // a plain get never publishes
		a.Query.Close()
		return
	case t.plan.routes.Policies.Stamper.Made(described.Stamp, a.Payload):
		return
	case c.why != nil:
		c.Fate = message.InvalidPayload
	}
	if a.Query != nil {
		c.query = &sharedQuery{Query: a.Query}
		defer c.query.release()
		c.query.hold()
	}

	name, valid := key.Name(t.KeyScope, a.Key)
	if !valid || !topic.ValidName(name) {
		c.Fate, c.why, c.Topic = message.InvalidTopic, errWildcard, name
		t.offer(c)
		return
	}
	offered := false
	t.names = t.plan.routes.Policies.Publish.Sources(t.names, name, func(source []byte) {
		t.space = append(t.space, source...)
		c.Topic = t.space[len(t.space)-len(source):]
		offered = t.offer(c) || offered
	})
	if !offered && c.query != nil && slices.ContainsFunc(t.Outlets, (*Outlet).Publishing) {
		c.query.Fail(errNoRow.Error())
	}
}

// A command is an arrival as the message for one topic. If it has a fate already, why gives the cause.
type command struct {
	*mesh.Arrival
	message.Message
	query   *sharedQuery
	flagged bool // its attachment says that it is retained
	why     error
}

var (
	errNoDeletes = errors.New(`it is a delete, and the row's retained is "drop"`)
	errUnguarded = errors.New(`the router does not check who may send it: load the current output of "sluice acl export"`)
)

// offer gives a command on a plain key to each bridge whose rows listen to its topic, and reports whether there was one.
func (t *reader) offer(c command) (offered bool) {
	for i, outlet := range t.Outlets {
		scope := t.plan.routes.Scope(outlet.origin)
		decision := scope.DecideUnread(&c.Message)
		r := decision.Route
		listening := r.Origin.Direction == message.Out
		switch {
		case listening && r.High != t.high && !t.hadPriority(outlet, &c.Message):
			offered = true // to the other listener
			continue
		case listening && !r.Raw, !listening && c.Fate != message.InvalidTopic && (decision.Fate == message.WrongWay || !scope.Listens(c.Topic)):
			continue
		case c.Deleted && r.Direction == policy.Both && c.Clock == mesh.ClockOf(c.Key): // a delete has no attachment for a stamp
			continue
		}
		if c.ID == 0 && (outlet.accompanied.Load() || c.query != nil) {
			c.ID = xxh3.HashSeed(c.Message.Payload, xxh3.HashSeed(c.Topic, c.Time^xxh3.Hash(c.Attachment)))
		}
		t.submit(i, &c, decision)
		offered = true
	}
	return offered
}

// submit gives a command to one bridge, and returns its fate so far.
func (t *reader) submit(bridge int, c *command, decision route.Decision) message.Fate {
	m, why, r, outlet := c.Message, c.why, decision.Route, t.Outlets[bridge]
	switch {
	case m.Fate != message.Forwarded:
	case decision.Fate == message.TooLarge:
		m.Fate, why = decision.Fate, decision.Why
	case r.Unguarded:
		m.Fate, why = message.ACL, errUnguarded
	// The router guards only the keys of rows that are in force, so what comes for a row in error may be from anyone.
	case r.Fate == message.PolicyError && (r.Origin.Direction != message.Out || t.plan.routes.Policies.MayHaveCommanders(r.Rule)):
		m.Fate, why = message.PolicyError, r.Problem
	case c.Deleted && r.Row.Retained == policy.RetainDrop:
		m.Fate, why = message.Filtered, errNoDeletes
	}
	m.QoS, m.Retain = r.PublishQoS(), c.Deleted || r.Retains(c.flagged)
	switch row := t.plan.routes.Row(r); {
	case c.query != nil:
		t.flush() // a call waits only for the puts that are in the queue
		t.ask(outlet, newCall(c.query, row, m, why, t.now))
	case m.Fate != message.Forwarded:
		outlet.reject(row, &m, t.now, why, t.Observe)
	default:
		t.batches[bridge].Messages = append(t.batches[bridge].Messages, m)
	}
	return m.Fate
}

// hadPriority reports whether a message's row had the listener's priority until a moment ago.
func (t *reader) hadPriority(outlet *Outlet, m *message.Message) bool {
	return t.now.Sub(t.plan.since) < moveTime && t.plan.previous.Scope(outlet.origin).DecideUnread(m).Route.High == t.high
}
