package cache

import (
	"context"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

const (
	// candidateWait is how long a message of the feed gives its twin to be sent by this node.
	candidateWait = 100 * time.Millisecond
	drainTime     = 2 * time.Second
	reviewEvery   = 10 * time.Second
)

// Broker is what the cache needs of a bridge.
type Broker interface {
	// Replay passes on the broker's stored retained messages under some filters, and reports whether there is proof that it came to their end.
	Replay(ctx context.Context, filters []string, receive func(*message.Batch)) (ended bool, err error)
	// Drained reports whether all that the broker had for this node before the call has been passed on.
	Drained(context.Context) bool
}

// WhenIdle calls act with a message's fate, unless its topic has something queued. If act
// returns true, the message is forwarded, ahead of any that arrives later.
type WhenIdle func(origin message.Origin, m *message.Message, act func(route.Decision) (publish bool))

// A candidate is the broker's word on a topic, where that differs from the value that was last sent.
type candidate struct {
	name   topicName
	record message.Record // with no payload if the topic was cleared
	since  time.Time
	// publish is true of a change that no node was there to forward. Otherwise another node has, or this is the first load.
	publish bool
}

// Feed takes a batch from the plain subscriptions of cache rows. Those also see the messages that go to other nodes.
func (c *Cache) Feed(batch *message.Batch) {
	origin := message.Origin{Bridge: batch.Origin.Bridge, Pool: route.RowsPool}
	scope := c.routes.Load().Scope(origin)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if r := scope.Caching(m.Topic); r != nil && r.Caches(m) && !r.Replayed(m) {
			c.loading[origin.Bridge].touch(m.Topic)
			if r.Passes(m) {
				c.note(origin, m, batch.Arrived, false)
			}
		}
	}
}

// propose makes a message its topic's candidate, unless its row filters it out.
func (c *Cache) propose(origin message.Origin, m *message.Message, now time.Time, publish bool) {
	if r := c.routes.Load().Scope(origin).Caching(m.Topic); r != nil && !r.Passes(m) {
		return // no node sends it, so the value stays
	}
	c.note(origin, m, now, publish)
}

func (c *Cache) note(origin message.Origin, m *message.Message, now time.Time, publish bool) {
	next := c.candidates[idOf(origin, m.Topic)]
	if next == nil {
		if !c.grow(cost(m.RecordSize(), string(m.Topic))) {
			return
		}
		next = &candidate{name: topicName{origin, string(m.Topic)}, since: now}
		c.candidates[idOf(origin, m.Topic)] = next
		if c.resting {
			c.resting = false
			c.wake.Send()
		}
	} else if !c.grow(int64(m.RecordSize() - len(next.record))) {
		c.dismiss(next.name)
		return
	}
	next.record, next.publish = m.AppendRecord(next.record[:0], now.UnixNano()), publish
}

func (c *Cache) dismiss(name topicName) {
	c.bytes -= cost(len(c.candidates[name.id()].record), name.topic)
	delete(c.candidates, name.id())
}

// Follow keeps the cache true to the routes and the brokers, by bridge, until ctx ends.
func (c *Cache) Follow(ctx context.Context, brokers map[string]Broker, whenIdle WhenIdle) {
	var reviewed *route.Table
	var reviewedAt time.Time
	awaiting := map[string]map[Filter]Load{} // by bridge: loads whose values are still candidates
	for pause := reviewEvery; c.wake.Wait(ctx, pause); {
		routes := c.routes.Load()
		if routes == nil {
			continue
		}
		if changed := reviewed == nil || !routes.DecidesAs(reviewed); changed || time.Since(reviewedAt) >= reviewEvery {
			c.review(routes, changed)
			reviewed, reviewedAt = routes, time.Now()
		}
		for bridge, feeds := range c.due(routes) {
			if awaiting[bridge] == nil {
				awaiting[bridge] = c.load(ctx, bridge, brokers[bridge], feeds)
			}
		}
		for bridge, broker := range brokers {
			if c.settle(ctx, bridge, broker, whenIdle, awaiting[bridge] != nil) && awaiting[bridge] != nil {
				c.finishLoads(awaiting[bridge])
				delete(awaiting, bridge)
			}
		}
		// In a stream it goes by the clock, and is not woken for each candidate.
		c.mutex.Lock()
		pause, c.resting = candidateWait, len(c.candidates)+len(awaiting) == 0 && pause == candidateWait
		if c.resting {
			pause = reviewEvery
		}
		c.mutex.Unlock()
	}
}

// settle takes up a bridge's candidates: all, or those that have waited. It reports false if the broker still has a backlog.
func (c *Cache) settle(ctx context.Context, bridge string, broker Broker, whenIdle WhenIdle, all bool) bool {
	began := time.Now()
	names := c.ripe(bridge, began, all)
	if len(names) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, drainTime)
	defer cancel()
	if !broker.Drained(ctx) {
		return false
	}
	for _, name := range names {
		record := c.candidateBefore(name, began)
		if record == nil {
			continue
		}
		var m message.Message
		record.Read(&m)
		whenIdle(name.origin, &m, func(decision route.Decision) bool { return c.takeUp(name, record, decision, began) })
	}
	return true
}

// ripe returns the topics whose candidate differs from their value, while this node sends nothing on them.
func (c *Cache) ripe(bridge string, now time.Time, all bool) (names []topicName) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var m message.Message
	for _, next := range c.candidates {
		name := next.name
		if name.origin.Bridge != bridge {
			continue
		}
		next.record.Read(&m)
		switch v := c.values[name.id()]; {
		case v != nil && v.digest == digestOf(m.Payload) && !next.publish:
			c.dismiss(name)
		case all, now.Sub(next.since) >= candidateWait && (v == nil || now.Sub(time.Unix(0, v.record.Arrived())) >= candidateWait):
			names = append(names, name)
		}
	}
	return names
}

// candidateBefore returns a copy of a topic's candidate, unless that came after a time.
func (c *Cache) candidateBefore(name topicName, limit time.Time) message.Record {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	if next := c.candidates[name.id()]; next != nil && next.record.Arrived() <= limit.UnixNano() {
		return append(message.Record(nil), next.record...)
	}
	return nil
}

// takeUp makes a candidate its topic's value, or reports that it has to be published.
// It does neither if the topic has had a message since the broker was drained.
func (c *Cache) takeUp(name topicName, record message.Record, decision route.Decision, drained time.Time) (publish bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	next, v, routes := c.candidates[name.id()], c.values[name.id()], c.routes.Load()
	if next == nil || next.record.Arrived() != record.Arrived() || v != nil && v.record.Arrived() > drained.UnixNano() {
		return false
	}
	c.dismiss(name)
	var m message.Message
	record.Read(&m)
	caching := routes.Scope(name.origin).Caching(m.Topic)
	switch {
	case caching == nil, v == nil && caching.Clears(&m):
		return false
	case v != nil && v.digest == digestOf(m.Payload) && (!v.unsure || !next.publish):
		return false
	case next.publish && serves(decision):
		return true
	}
	stamp := record.Arrived()
	if v != nil {
		stamp = max(stamp, v.latest+1)
	}
	if kept := c.store(v, caching, &m, record.Arrived(), stamp); kept != nil {
		kept.heard = true
		c.reindex(kept, routes)
	}
	return false
}
