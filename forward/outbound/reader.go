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

// A stream that brings floodSize messages within batch_delay is read as it comes.
const floodSize = 512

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
	rd := &reader{listener: l}
	for _, outlet := range l.Outlets {
		rd.batches = append(rd.batches, message.Batch{Origin: outlet.origin})
	}
	return rd
}

var errOverflow = errors.New("the spool is full, so a sample from the mesh could not be taken")

func (rd *reader) run(inbox mesh.Inbox) {
	var gather time.Duration
	pauses := rd.Pauses()
	for {
		arrivals, overflow := inbox.Take(gather)
		if len(arrivals) == 0 {
			return
		}
		// What the link still holds may be older than what another node has published since.
		for _, outlet := range rd.Outlets {
			if rd.Pauses() != pauses && outlet.accompanied.Load() {
				outlet.StandBy()
			}
		}
		since := time.Since(rd.now)
		if cap(rd.space) > maxSpace {
			rd.space = nil
		}
		before := rd.plan
		rd.plan, rd.now, rd.space = rd.Source.plan.Load(), time.Now(), rd.space[:0]
		if rd.plan != before {
			rd.newest.keep(rd.plan.directory.Entries())
		}
		if overflow > 0 {
			rd.Outlets[0].lose(rd.plan.routes, overflow, errOverflow)
		}
		asked := false // a caller waits, and so may the next
		for i := range arrivals {
			asked = asked || arrivals[i].Query != nil
			rd.take(&arrivals[i])
		}
		// In a steady stream it gathers, as the reader of a broker does. A pause would slow a stream that fills the inbox within it.
		steady := since < rd.BatchDelay/2 || gather > 0 && len(arrivals) > 1
		flood := time.Duration(len(arrivals))*rd.BatchDelay > floodSize*since
		gather = 0
		if prompt := rd.flush(); steady && !prompt && !asked && !flood {
			gather = rd.BatchDelay - time.Since(rd.now)
		}
	}
}

// flush hands the batches over, and reports whether one had a message that never waits.
func (rd *reader) flush() (prompt bool) {
	for i, outlet := range rd.Outlets {
		if batch := &rd.batches[i]; len(batch.Messages) > 0 {
			batch.Arrived, batch.Prompt = rd.now.Add(-rd.delay), false
			outlet.receive(rd.high, batch, rd.Observe)
			rd.now = rd.now.Add(time.Duration(len(batch.Messages))) // so that the rest of this read arrives after them
			prompt, batch.Messages = prompt || batch.Prompt, batch.Messages[:0]
		}
	}
	return prompt
}

var (
	errWildcard = errors.New("its key has a wildcard, or gives no valid topic: send it on the key of one topic")
	errNoRow    = errors.New("no row sends this key to a broker")
)

func (rd *reader) take(a *mesh.Arrival) {
	if delay := rd.ages.delay(a, rd.now); delay != rd.delay {
		rd.flush()
		rd.delay = delay
	}
	if rd.takeROS(a) {
		return
	}
	c := command{Arrival: a, Message: message.Message{Payload: a.Payload, Size: a.Size}}
	var described render.Description
	start := len(rd.space)
	rd.space, described, c.why = render.Read(rd.space, a.Encoding, a.Attachment)
	c.Properties, c.flagged = rd.space[start:], described.Retain
	switch {
	case a.Query != nil && a.Size == 0 && !described.Empty: // a plain get never publishes
		a.Query.Close()
		return
	case rd.plan.routes.Policies.Stamper.Made(described.Stamp, a.Payload):
		return
	case c.why != nil:
		c.Fate = message.InvalidPayload
	}
	if a.Query != nil {
		c.query = &sharedQuery{Query: a.Query}
		defer c.query.release()
		c.query.hold()
	}

	name, valid := key.Name(rd.KeyScope, a.Key)
	if !valid || !topic.ValidName(name) {
		c.Fate, c.why, c.Topic = message.InvalidTopic, errWildcard, name
		rd.offer(c)
		return
	}
	offered := false
	rd.names = rd.plan.routes.Policies.Publish.Sources(rd.names, name, func(source []byte) {
		rd.space = append(rd.space, source...)
		c.Topic = rd.space[len(rd.space)-len(source):]
		offered = rd.offer(c) || offered
	})
	if !offered && c.query != nil && slices.ContainsFunc(rd.Outlets, (*Outlet).Publishing) {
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
func (rd *reader) offer(c command) (offered bool) {
	for i, outlet := range rd.Outlets {
		scope := rd.plan.routes.Scope(outlet.origin)
		decision := scope.DecideUnread(&c.Message)
		r := decision.Route
		listening := r.Origin.Direction == message.Out
		switch {
		case listening && r.High != rd.high && !rd.hadPriority(outlet, &c.Message):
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
		rd.submit(i, &c, decision)
		offered = true
	}
	return offered
}

// submit gives a command to one bridge, and returns its fate so far.
func (rd *reader) submit(bridge int, c *command, decision route.Decision) message.Fate {
	m, why, r, outlet := c.Message, c.why, decision.Route, rd.Outlets[bridge]
	switch {
	case m.Fate != message.Forwarded:
	case decision.Fate == message.TooLarge:
		m.Fate, why = decision.Fate, decision.Why
	case r.Unguarded:
		m.Fate, why = message.ACL, errUnguarded
	// The router guards only the keys of rows that are in force, so what comes for a row in error may be from anyone.
	case r.Fate == message.PolicyError && (r.Origin.Direction != message.Out || rd.plan.routes.Policies.MayHaveCommanders(r.Rule)):
		m.Fate, why = message.PolicyError, r.Problem
	case c.Deleted && r.Row.Retained == policy.RetainDrop:
		m.Fate, why = message.Filtered, errNoDeletes
	}
	m.QoS, m.Retain = r.PublishQoS(), c.Deleted || r.Retains(c.flagged)
	switch row := rd.plan.routes.Row(r); {
	case c.query != nil:
		rd.flush() // a call waits only for the puts that are in the queue
		rd.ask(outlet, newCall(c, row, m, why, rd.now))
	case m.Fate != message.Forwarded:
		outlet.reject(row, &m, rd.now, why, rd.Observe)
	default:
		rd.calls.letPass(outlet.origin.Bridge, m.Topic)
		rd.batches[bridge].Messages = append(rd.batches[bridge].Messages, m)
	}
	return m.Fate
}

// hadPriority reports whether a message's row had the listener's priority until a moment ago.
func (rd *reader) hadPriority(outlet *Outlet, m *message.Message) bool {
	previous := rd.previous.Load()
	return previous != nil && previous.Scope(outlet.origin).DecideUnread(m).Route.High == rd.high
}
