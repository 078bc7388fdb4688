package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// A common session belongs to no node. Its client id has no node id, so whichever node connects
// holds it, with its filters and its backlog. A row that is subscribed there has one holder, and
// changes hands without a change of subscription. The roster says when to take a session and when to let it go.

// Stage is how far this node has a common session.
type Stage uint8

// The stages.
const (
	Idle      Stage = iota
	Taking          // it is connecting
	Holding         // it is connected
	Releasing       // it has been told to let go, and is not yet ready for the takeover

	// The rest are ways in which an attempt has ended. The session then waits for the next order.
	Rebuffed  // a contest was lost
	TakenOver // the broker said so
	HungUp    // the broker closed the connection, as some do at a takeover
	Lost      // the broker was out of reach, or this process stood still
)

// Take says how to connect to a common session.
type Take struct {
	// Alone, if set, reports whether there is still no other node that may be on the broker.
	Alone func() bool
	// Contest first tries whether a node that is out of sight takes the session back.
	Contest bool
	// Delivered, if set, returns once the last holder has delivered what it had, with the
	// packet ids that it left unanswered. Until then no message is passed on.
	Delivered func() []uint16
}

const (
	// contestWait is how long a holder has to take its session back, besides the time that connecting takes.
	contestWait = 500 * time.Millisecond
	// takeoverWait is how long a session that was let go is still read, if nobody takes it.
	takeoverWait = 2 * time.Second
)

var errRebuffed = errors.New("a node that is not in sight in the mesh holds")

// custody is a member's part as a common session. The bridge's mutex guards it.
type custody struct {
	stage      Stage
	take       Take
	cancel     context.CancelFunc // of the attempt under way, or nil
	vouched    bool               // its filters are known, from the record, its holder or our own connection
	stray      bool               // a survey has found it, so it is to be ended unless it is wanted
	unanswered []uint16           // as the last handover left them
	mirror
}

// Take has a common session connected.
func (b *Bridge) Take(at Member, take Take) {
	b.update(func() {
		m := b.member(at)
		m.stage, m.take, m.unanswered = Taking, take, nil
		m.carried, m.elsewhere, m.lackingSince = nil, false, time.Time{}
	})
}

// Release lets a common session go. Its stage is Idle once another node can take it over with no loss.
func (b *Bridge) Release(at Member) {
	b.update(func() {
		switch m := b.member(at); {
		case m.stage == Idle:
		case m.cancel == nil:
			m.stage = Idle
		default:
			m.stage = Releasing
			m.cancel()
		}
	})
}

// Released waits until a session that was let go passes on no more, and returns the packet ids that it left unanswered.
func (b *Bridge) Released(ctx context.Context, at Member) (unanswered []uint16, err error) {
	err = b.await(ctx, func() bool {
		m := b.members[ClientID(b.Settings, b.NodeID, at)]
		if m != nil {
			unanswered = m.unanswered
		}
		return m == nil || m.cancel == nil
	})
	return unanswered, err
}

// Standing is what the roster needs to know of a bridge.
type Standing struct {
	Features
	Up bool // the broker is connected, and the node id is claimed
	// Stages holds each common session that this node holds or could hold.
	Stages map[Member]Stage
	// Digests differ after any change of a session's Content.
	Digests map[Member]uint64
	// Barred holds the common sessions that carry rows which this node has never had.
	Barred []Member
	Shares []Share
}

// Standing returns a copy of how the bridge stands.
func (b *Bridge) Standing() Standing {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	standing := Standing{Features: b.features, Stages: map[Member]Stage{}, Digests: map[Member]uint64{}, Shares: b.shares()}
	standing.Up = b.claimed && b.members[b.lockID()] == nil // a single connection that has been retired
	for _, m := range b.members {
		standing.Up = standing.Up || b.claimed && m.conn != nil
		if m.Common && (m.stage != Idle || m.able()) {
			standing.Stages[m.Member] = m.stage
		}
		if m.barred() {
			standing.Barred = append(standing.Barred, m.Member)
		}
		if m.Common && m.stage != Idle {
			standing.Digests[m.Member] = m.digest()
		}
	}
	return standing
}

// able reports whether this node has a use for a common session, and rows for all that it carries.
func (m *member) able() bool { return (len(m.wanted)+len(m.held) > 0 || m.stray) && !m.barred() }

// runCommon makes one attempt for each Take, until ctx ends or the session is no longer wanted.
func (m *member) runCommon(ctx, grace context.Context) {
	b := m.bridge
	retry := nudge.Backoff(firstRetry, b.Settings.ReconnectInterval.Std())
	for {
		attempt, cancel := context.WithCancel(ctx)
		gone := false
		stopped := b.await(ctx, func() bool {
			gone = b.members[m.clientID] != m
			if m.stage == Taking {
				m.cancel = cancel
			}
			return gone || m.stage == Taking
		})
		if stopped != nil || gone {
			cancel()
			return
		}
		began := time.Now()
		connected, err := m.serve(attempt, grace)
		if errors.Is(err, ErrNotOurs) {
			b.giveUp(err)
		}
		if time.Since(began) > steadyTime {
			retry.Reset()
		}
		stage := stageAfter(err)
		switch {
		case !b.Others.Any():
			err = cmp.Or(m.suspectTakeover(err, time.Since(began)), err)
		case stage == TakenOver:
			err = fmt.Errorf("another node has taken the session %s, as it does when it cannot see this one in the mesh", m.clientID)
		}
		if attempt.Err() == nil && stage != Idle && stage != Taking {
			m.setProblem(err)
			switch reconnected := b.nextConnect(); {
			case !connected:
				backOff(attempt, retry.NextBackOff(), reconnected)
			// A CONNECT that is sent into a silent link could arrive after another node has taken the session.
			case errors.Is(err, wire.ErrSilent) && b.Others.Any() && !b.reachable(attempt):
				backOff(attempt, b.Settings.Keepalive.Std(), reconnected)
			case stage != TakenOver: // a holder has to be back before a contest ends
				backOff(attempt, min(retry.NextBackOff(), contestWait/5), nil)
			}
		}
		cancel()
		b.update(func() {
			m.cancel = nil
			switch m.stage {
			case Releasing:
				m.stage = Idle
			case Holding, Taking:
				m.stage = stage
			}
		})
		if errors.Is(err, errEnded) {
			return
		}
	}
}

func stageAfter(err error) Stage {
	switch {
	case errors.Is(err, errEnded):
		return Idle
	case errors.Is(err, errRenew):
		return Taking
	case errors.Is(err, errRebuffed):
		return Rebuffed
	case errors.Is(err, ErrTakenOver):
		return TakenOver
	case errors.As(err, new(hungUp)):
		return HungUp
	}
	return Lost
}

// prepareCommon does what has to come before the connection of a Take, and wraps its receiver.
func (m *member) prepareCommon(ctx context.Context, session Session) (func(*message.Batch), error) {
	b := m.bridge
	if err := b.awaitOwnBacklog(ctx); err != nil {
		return nil, err
	}
	b.mutex.Lock()
	take, vouched, moved := m.take, m.vouched || b.Settings.Clean(), m.moved
	b.mutex.Unlock()
	if take.Alone != nil {
		if err := b.surveyCommon(ctx, take.Alone); err != nil {
			return nil, err
		}
	}
	if take.Contest || !vouched {
		present, err := m.contest(ctx, take.Contest, !vouched && (take.Alone == nil || !take.Alone()) && !b.known && b.Claim == ClaimOwn)
		if err != nil {
			return nil, err
		}
		moved = moved || !present
	}
	// The journal knows only what came to this node. A packet id in it may since have been used again.
	if moved {
		if err := session.Journal.Clear(); err != nil {
			return nil, err
		}
	}
	b.update(func() { m.take, m.vouched, m.moved = Take{}, true, false })
	if take.Delivered == nil {
		return m.receiver(), nil
	}
	return afterLastHolder(func() []uint16 {
		unanswered := take.Delivered()
		b.mutex.Lock()
		defer b.mutex.Unlock()
		// RabbitMQ numbers its repeats anew. An id would then name another message, and a repeat is better than a loss.
		if !b.brand().Proven() {
			return nil
		}
		return unanswered
	}, m.receiver()), nil
}

// awaitOwnBacklog waits until the node's own sessions have passed on what they have queued under filters
// that are on their way out. Those may be moving to a common session, whose messages would overtake them.
func (b *Bridge) awaitOwnBacklog(ctx context.Context) error {
	b.mutex.Lock()
	waiting := b.membersWhere(func(m *member) bool { return m.own() && m.recorded && m.hasUnwanted() })
	b.mutex.Unlock()
	for len(waiting) > 0 {
		waiting = slices.DeleteFunc(waiting, func(m *member) bool { return m.drained(ctx) })
		if len(waiting) > 0 && !nudge.Sleep(ctx, quietTime/10) {
			return ctx.Err()
		}
	}
	return nil
}

// contest resumes the session, takes no message, and waits to see whether another node takes it back.
// If the session is strange, the wanted filters have to explain its messages.
func (m *member) contest(ctx context.Context, always, strange bool) (present bool, err error) {
	b := m.bridge
	var unexplained []byte
	receive := withhold
	if strange {
		filters := b.knownFilters()
		receive = func(batch *message.Batch) {
			withhold(batch)
			if unexplained == nil {
				unexplained = filters.unexplained(batch)
			}
		}
	}
	present, err = b.occupy(ctx, m.clientID, contestWait, always, receive)
	switch {
	case err == nil && unexplained != nil:
		return present, b.unexplained(unexplained)
	case err == nil && present && strange:
		b.adopt(findings{adopted: []Member{m.Member}})
	}
	return present, rebuff(m.clientID, err)
}

// rebuff turns the error of a look at a common session into errRebuffed, if it shows that a holder has taken the session back.
func rebuff(clientID string, err error) error {
	if !errors.Is(err, ErrTakenOver) && !errors.As(err, new(hungUp)) {
		return err
	}
	return fmt.Errorf("%w %s: if it is only cut off, its messages follow when it returns; "+
		"otherwise connect both to one mesh, or give them different values of client_id_prefix", errRebuffed, clientID)
}

// afterLastHolder wraps the receiver of a session that is handed over. The broker sends again what
// the last holder has delivered and left unanswered, under the same packet ids. Those are surplus.
func afterLastHolder(delivered func() []uint16, receive func(*message.Batch)) func(*message.Batch) {
	var left map[uint16]bool
	return func(batch *message.Batch) {
		if left == nil {
			left = map[uint16]bool{}
			for _, id := range delivered() {
				left[id] = true
			}
		}
		for i := 0; len(left) > 0 && i < len(batch.Messages); i++ {
			switch m := &batch.Messages[i]; {
			case m.QoS == 0:
			case !m.Repeated: // the repeats come first
				clear(left)
			case left[m.PacketID]:
				m.Fate = message.Surplus
			}
		}
		receive(batch)
	}
}

// handOver passes on what the broker sends until another node has taken the session, and acknowledges none of it.
func (m *member) handOver(grace context.Context, conn *Conn) {
	b := m.bridge
	ctx, cancel := context.WithTimeout(grace, takeoverWait)
	defer cancel()
	conn.wire.Mute()
	_ = conn.roundTrip(ctx) // its answer shows that the broker has read every ack
	b.update(func() { m.stage = Idle })
	select {
	case <-conn.Done():
	case <-time.After(takeoverWait):
	case <-grace.Done():
	}
	conn.leave()
	b.update(func() { m.unanswered, m.moved, m.elsewhere = conn.wire.Unanswered(), true, m.stage == Idle })
}
