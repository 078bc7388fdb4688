package bridge

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

const (
	// pipelined is how many requests await an answer at once. Each carries one
	// filter, since a SUBSCRIBE has room for one subscription id.
	pipelined = 64
	// refusalLife is how long a refusal holds before the broker is asked again.
	refusalLife = 30 * time.Second
	// A filter that the broker hung up on is asked for again too, since a bad link can look the same.
	// Each try costs its connection, so the wait doubles, from hangUpLife to about an hour and a half.
	hangUpLife   = 5 * time.Second
	maxDoublings = 10
	quietTime    = 100 * time.Millisecond
)

// maintain makes the connection hold what is wanted, until it is lost, ctx ends or nothing is wanted.
func (m *member) maintain(ctx context.Context, conn *Conn) error {
	b := m.bridge
	for reported := false; ; {
		b.mutex.Lock()
		wake := b.wake
		add, remove, recheck := m.difference()
		draining := m.draining()
		unused := len(m.wanted) == 0 && len(m.held) == 0 && (!m.isAnchor() || m.persistent() && b.Claim == ClaimIdle)
		dropped := m.Pool != MonitorPool && b.drops.overflowAt.After(conn.opened)
		claimDue := b.planned && !b.claimed
		b.mutex.Unlock()
		if dropped {
			recheck = time.After(time.Second) // the sign of an overrun may come only with the next message
		}
		b.saveRecord() // first, so that a crash cannot leave a subscription unrecorded

		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case conn.Err() != nil:
			return conn.Err()
		case claimDue:
			return errRenew
		// Mosquitto discards packets for a full socket. It keeps their messages, but sends them again only to a new connection.
		case dropped && conn.wire.Overrun():
			return errRenew
		case len(add) > 0:
			m.subscribe(ctx, conn, add)
			continue
		case !reported: // the broker counts as back only once it holds our filters again
			reported, m.oneAtATime, m.suspect = true, false, ""
			m.setProblem(nil)
			continue
		// Another node may still drop copies of these filters' topics, in the belief that this session has their twins.
		case len(remove) > 0 && m.Common && !b.Others.Sync(ctx):
			nudge.Sleep(ctx, quietTime)
			continue
		case len(remove) > 0:
			m.unsubscribe(ctx, conn, remove)
			continue
		case draining:
			m.forgetIfDrained(ctx, conn)
			continue
		case unused:
			if conn.staysEmpty(ctx) {
				return errEnded
			}
			continue
		}
		select {
		case <-wake:
		case <-recheck:
		case <-conn.Done():
		case <-ctx.Done():
		}
	}
}

// draining reports whether a filter that was unsubscribed may still have copies queued.
func (m *member) draining() bool {
	for _, subscribed := range m.held {
		if !subscribed {
			return true
		}
	}
	return false
}

// difference compares what is wanted with what this connection has been answered.
func (m *member) difference() (add []*Subscription, remove []string, recheck <-chan time.Time) {
	b := m.bridge
	for text, s := range m.wanted {
		answer, answered := m.answers[text]
		asked := answered && answer.Filter == s.Filter && answer.Fence == s.Fence
		if asked && answer.Refusal != nil {
			asked = answer.Attempt == s.Attempt && (answer.recent() || m.isAnchor() && text == b.drops.filter)
			if asked && recheck == nil {
				recheck = time.After(hangUpLife)
			}
		}
		// A broker may claim our session and yet have lost its shared subscriptions, so each connection asks anew.
		if asked && (answer.Epoch >= m.since || answer.hangUps > 0) || b.features.rulesOut(s) {
			continue
		}
		b.unsaved = b.unsaved || !m.held[text]
		add, m.held[text] = append(add, s), true
	}
	for text, subscribed := range m.held {
		if subscribed && !m.wants(text) {
			remove = append(remove, text)
		}
	}
	if len(remove) > 0 && !b.allAnswered() {
		remove = nil // a topic may be moving to a filter that is not there yet
	}
	return add, remove, recheck
}

var started = time.Now()

// uptime is a clock whose readings take a third of the room of a time.
func uptime() time.Duration { return time.Since(started) }

// recent reports whether a refusal is too recent to ask again.
func (a Answer) recent() bool {
	if a.hangUps > 0 {
		return uptime()-a.at < hangUpLife<<min(a.hangUps-1, maxDoublings)
	}
	return uptime()-a.at < refusalLife
}

// rulesOut is true of a policy's subscription that was planned before the broker's features were known.
func (f Features) rulesOut(s *Subscription) bool { return s.Fence != "" && s.Assumes != f }

func (b *Bridge) allAnswered() bool {
	for _, m := range b.members {
		if m.persistent() && len(m.answers)+len(m.lacking()) < len(m.wanted) {
			return false
		}
	}
	return true
}

func (m *member) subscribe(ctx context.Context, conn *Conn, subscriptions []*Subscription) {
	b := m.bridge
	var group errgroup.Group
	group.SetLimit(pipelined)
	if m.oneAtATime {
		group.SetLimit(1)
	}
	// Narrow filters first: a copy under a broad filter is dropped as surplus, so the narrow one must already deliver it.
	slices.SortFunc(subscriptions, func(a, b *Subscription) int { return topic.Compare(a.Text, b.Text) })
	recordDue := false // only at the end, or the other members would write the whole record again and again meanwhile
	for _, s := range subscriptions {
		group.Go(func() error {
			if conn.Err() != nil || ctx.Err() != nil {
				return nil
			}
			answer := Answer{Subscription: s, at: uptime()}
			var err error
			answer.Granted, err = m.ask(ctx, conn, s.Filter)
			if err != nil && !errors.As(err, &answer.Refusal) && !m.refuseAfterHangUp(conn, &answer) {
				return err // with no answer it stays pending, and is asked for again
			}
			b.mutex.Lock()
			defer b.mutex.Unlock()
			answer.Lapsed = answer.Refusal != nil && m.granted[s.Text]
			recordDue = m.noteAnswer(answer) || recordDue
			return nil
		})
	}
	if group.Wait() != nil {
		m.oneAtATime = m.oneAtATime || conn.endedByBroker()
		nudge.Sleep(ctx, quietTime)
	}
	b.update(func() { b.unsaved = b.unsaved || recordDue })
}

// ask subscribes to one filter.
func (m *member) ask(ctx context.Context, conn *Conn, filter Filter) (granted byte, err error) {
	b := m.bridge
	b.mutex.Lock()
	unshared, strange := b.unshared, b.hadPools && conn.SessionPresent && !m.granted[filter.Text]
	b.mutex.Unlock()
	if unshared && isShare(filter.Text) {
		return 0, &Refusal{filter.Text, "it serves no shared subscriptions, so leave out $share/GROUP/"}
	}
	// A broker that goes by the login may have this filter from a pool. Mosquitto 2.0 would
	// then keep its retain flag on live messages, which here would pass for stored ones.
	if conn.Mosquitto && strange {
		if err := conn.Unsubscribe(ctx, filter.Text); err != nil {
			return 0, err
		}
	}
	return conn.Subscribe(ctx, filter)
}

// refuseAfterHangUp turns a second hang-up on one lone filter into its refusal, since some
// brokers deny that way, and one bad row must not stop the others.
func (m *member) refuseAfterHangUp(conn *Conn, answer *Answer) bool {
	if !conn.endedByBroker() {
		return false
	}
	m.bridge.mutex.Lock()
	defer m.bridge.mutex.Unlock()
	earlier := m.answers[answer.Text]
	if earlier.hangUps == 0 && (!m.oneAtATime || m.suspect != answer.Text) {
		if m.oneAtATime {
			m.suspect = answer.Text
		}
		return false
	}
	answer.Refusal, answer.hangUps = &Refusal{answer.Text, "it hangs up when asked for it, so allow it in the broker's ACL and save the row again"}, earlier.hangUps+1
	return true
}

// endedByBroker is false of a takeover, of silence, and of a fault on this side, such as a full disk.
func (c *Conn) endedByBroker() bool {
	err := c.Err()
	return errors.As(err, new(hungUp)) || errors.As(err, new(wire.Dismissed))
}

// noteAnswer reports whether the record lacks a grant now.
func (m *member) noteAnswer(answer Answer) (recordDue bool) {
	b := m.bridge
	if !m.wants(answer.Text) {
		return false
	}
	b.epoch++
	answer.Epoch = b.epoch
	m.answers[answer.Text] = answer
	if answer.Refusal == nil || answer.Lapsed {
		recordDue = m.persistent() && !m.granted[answer.Text]
		m.granted[answer.Text] = true
	}
	if answer.Refusal != nil {
		b.reopen(answer.Fence)
	} else if f := b.fences[answer.Fence]; f != nil {
		f.stage = max(f.stage, fenceGranted)
	}
	return recordDue
}

func (m *member) unsubscribe(ctx context.Context, conn *Conn, filters []string) {
	b := m.bridge
	var group errgroup.Group
	group.SetLimit(pipelined)
	for _, text := range filters {
		group.Go(func() error {
			if err := conn.Unsubscribe(ctx, text); err != nil {
				return err
			}
			b.mutex.Lock()
			defer b.mutex.Unlock()
			m.held[text] = false
			delete(m.granted, text)
			return nil
		})
	}
	if group.Wait() != nil {
		nudge.Sleep(ctx, quietTime)
	}
	b.update(func() {})
}

// forgetIfDrained forgets the filters that were unsubscribed, once the last of their copies has been passed on.
func (m *member) forgetIfDrained(ctx context.Context, conn *Conn) {
	nudge.Sleep(ctx, quietTime) // a broker that routes on several threads may have copies on the way
	if drained, _ := conn.probe(ctx); !drained {
		return
	}
	m.bridge.update(func() {
		maps.DeleteFunc(m.held, func(_ string, subscribed bool) bool { return !subscribed })
		m.bridge.unsaved = true
	})
}

// staysEmpty reports whether the broker has nothing for this session, now and a moment later.
// Ending a session discards its queue, so one answer is not trusted.
func (c *Conn) staysEmpty(ctx context.Context) bool {
	_, before := c.probe(ctx)
	nudge.Sleep(ctx, quietTime)
	_, after := c.probe(ctx)
	return before && after
}
