package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/text"
)

const (
	// steadyTime is how long a connection must last before the backoff starts afresh.
	steadyTime = 10 * time.Second
	// Two processes with one id take turns at the session, so each stays away for long.
	takeoverPause    = 5 * time.Second
	takeoverPauseMax = time.Minute

	firstRetry = 50 * time.Millisecond
	// A broker that restarts loses shares, or keeps little for a session that is away. So for
	// eagerTime after it was last there, the monitor looks for it every eagerRetry.
	eagerRetry = 80 * time.Millisecond
	eagerTime  = 10 * time.Minute
)

var (
	errEnded = errors.New("the session is ended")
	// errRenew asks for a new connection at once.
	errRenew   = errors.New("the connection is renewed")
	errCovered = errors.New("another node has taken this node's share")
)

// member is one client id. The bridge's mutex guards the fields from wanted on.
type member struct {
	Member
	bridge   *Bridge
	clientID string
	covering bool // it is another node's own session: see Cover

	oneAtATime  bool   // subscribe one at a time, to find the filter that the broker hangs up on
	suspect     string // the one that it last did
	hangUps     int    // how many connections in a row have ended in an early hang-up
	lastCovered time.Time

	wanted    map[string]*Subscription // they never change, so answers share them
	held      map[string]bool          // false once unsubscribed, while its copies may still be queued
	granted   map[string]bool          // the filters that the broker has granted in this session, to any node
	answers   map[string]Answer
	conn      *Conn  // nil while away
	since     uint64 // the bridge's epoch when conn was made
	problem   string
	recorded  bool // it was in the record at the start
	inherited bool // see guardInherited
	tried     bool
	running   bool
	takenOver time.Time
	takeover  string // the problem that it then had
	custody
}

// own reports whether the member is a persistent session under this node's id.
func (m *member) own() bool { return m.persistent() && !m.Common && !m.covering }

func (m *member) isAnchor() bool { return m.Member == m.bridge.anchor() }

func (m *member) hasUnwanted() bool {
	for text := range m.held {
		if !m.wants(text) {
			return true
		}
	}
	return false
}

func (m *member) wants(text string) bool {
	_, wanted := m.wanted[text]
	return wanted
}

// run connects again and again, until ctx ends or the session is no longer wanted.
func (m *member) run(ctx, grace context.Context) {
	b := m.bridge
	retry := nudge.Backoff(firstRetry, b.Settings.ReconnectInterval.Std())
	takeoverRetry := nudge.Backoff(takeoverPause, takeoverPauseMax)
	var lastConnected time.Time
	for {
		began, reconnected := time.Now(), b.nextConnect()
		connected, err := m.serve(ctx, grace)
		if errors.Is(err, errEnded) || ctx.Err() != nil {
			return
		}
		if errors.Is(err, ErrNotOurs) {
			b.giveUp(err)
			return
		}
		if errors.Is(err, errRenew) || errors.Is(err, errPaused) {
			continue
		}
		if errors.Is(err, errCovered) {
			b.Others.AwaitMesh(ctx)
			m.lastCovered = time.Now()
			continue
		}
		lasted := time.Since(began)
		if connected {
			lastConnected = time.Now()
		}
		if connected && lasted > steadyTime {
			retry.Reset()
		}
		if lasted > 2*takeoverPauseMax {
			takeoverRetry.Reset()
		}
		suspicion := m.suspectTakeover(err, lasted)
		pause := retry.NextBackOff()
		switch {
		case errors.Is(err, ErrTakenOver), errors.Is(err, ErrOneConnection):
			pause, reconnected = takeoverRetry.NextBackOff(), nil
		case suspicion != nil:
			if m.Member == SingleMember { // no lock has told the two apart
				pause = takeoverRetry.NextBackOff()
			}
			err = suspicion
			fallthrough
		case connected:
			reconnected = nil
		}
		// An attempt that fails is no reason to leave the lock: a rival can take it in the middle of the handshake.
		if m.Pool == MonitorPool && time.Since(lastConnected) < steadyTime && b.retakesLock() {
			pause = min(pause, retakePause)
		}
		if m.isAnchor() && !connected && time.Since(lastConnected) < eagerTime && !errors.As(err, new(turnedDown)) && !errors.Is(err, ErrOneConnection) {
			pause = min(pause, eagerRetry)
		}
		m.setProblem(err)
		if !backOff(ctx, pause, reconnected) {
			return
		}
	}
}

// suspectTakeover counts the end of a connection, and returns an error once the ends look like takeovers.
// MQTT 3.1.1 and older Mosquittos say nothing of one: they only hang up, again and again.
func (m *member) suspectTakeover(end error, lasted time.Duration) error {
	m.hangUps++
	if !errors.As(end, new(hungUp)) || lasted > steadyTime || m.oneAtATime {
		m.hangUps = 0
	}
	if m.hangUps < takeoverHangUps {
		return nil
	}
	return fmt.Errorf("the broker keeps closing the connection, so perhaps %w %s: %s", ErrTakenOver, m.clientID, takeoverAdvice(m.bridge.Settings.SingleConnection))
}

// backOff waits, and reports false if ctx ends first.
func backOff(ctx context.Context, length time.Duration, reconnected <-chan struct{}) bool {
	select {
	case <-time.After(length):
	case <-reconnected: // the broker is back, and rows should not wait out different pauses
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (b *Bridge) nextConnect() <-chan struct{} {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.reconnected
}

func (m *member) setProblem(err error) {
	b := m.bridge
	var before, after string
	b.update(func() {
		before = b.problem()
		m.problem, m.tried = text.OfError(err), true
		if errors.Is(err, ErrTakenOver) {
			m.takenOver, m.takeover = time.Now(), m.problem
		}
		after = b.problem()
	})
	switch {
	case before == after:
	case after == "":
		b.Log.Info("connected to the broker", zap.Stringer("server", b.Settings.Server))
	default:
		b.Log.Warn("the broker is away", zap.String("cause", after))
	}
}

func (m *member) session() (Session, error) {
	b := m.bridge
	session := Session{ClientID: m.clientID, Clean: true, Pool: m.Pool, MaxPayload: b.MaxPayload, Budget: b.Budget, BatchDelay: b.BatchDelay}
	if m.Pool == AnswerPool { // a caller waits
		session.BatchDelay = 0
	}
	if !m.persistent() {
		return session, nil
	}
	session.Will, session.Expiry = b.Settings.Will(), b.Settings.V5.SessionExpiry.Std()
	session.Clean = b.Settings.Clean()
	if !b.Settings.MQTT5() {
		session.Expiry = time.Hour // any length keeps a 3.1.1 session, for as long as the broker likes
	}
	if m.covering { // the will and the journal are that node's
		session.Will = nil
		return session, nil
	}
	journal, err := b.Records.Journal(b.Settings.Name, m.clientID)
	session.Journal = journal
	return session, err
}

// prepare returns what the member connects with, and the receiver of its messages.
func (m *member) prepare(ctx context.Context) (Session, func(*message.Batch), error) {
	b := m.bridge
	b.mutex.Lock()
	planned, claimed := b.planned, b.claimed
	b.mutex.Unlock()
	switch {
	case m.Pool == MonitorPool && !planned: // a claim needs the plan, and the broker's health does not
		return Session{ClientID: VisitorID(b.Settings, "monitor"), Clean: true}, b.watchDrops, nil
	case m.Pool == MonitorPool && !claimed:
		return b.resumed(m.clientID), b.watchDrops, b.claim(ctx)
	case m.Pool == MonitorPool:
		return b.resumed(m.clientID), b.watchDrops, nil
	case m.isAnchor():
		if err := m.awaitPlan(ctx); err != nil {
			return Session{}, nil, err
		}
		session, err := m.session()
		return session, b.fanOut(m.receiver()), err
	}
	session, err := m.session()
	if err != nil || !m.Common {
		return session, m.receiver(), err
	}
	receive, err := m.prepareCommon(ctx, session)
	return session, receive, err
}

func (m *member) receiver() func(*message.Batch) {
	b := m.bridge
	b.mutex.Lock()
	inherited := m.inherited
	b.mutex.Unlock()
	if inherited {
		return m.guardInherited(b.Receive)
	}
	return m.watchForLeftovers(b.Receive)
}

// serve is the life of one connection.
func (m *member) serve(ctx, grace context.Context) (connected bool, err error) {
	b := m.bridge
	session, receive, err := m.prepare(ctx)
	if err != nil {
		return false, err
	}
	maintaining, stop := context.WithCancel(ctx)
	defer stop()
	pauses := b.Others.Pauses()
	if m.persistent() {
		receive = b.unlessPaused(pauses, stop, b.watchOrder(receive))
	}
	// An attempt must not outlast the silence after which another node takes the session. Its link would still hold older messages.
	settings := b.Settings
	if m.Common && b.Others.Any() && settings.Keepalive > 0 {
		settings.ConnectTimeout = min(settings.ConnectTimeout, settings.Keepalive*3/2)
	}
	conn, err := Connect(maintaining, settings, session, receive)
	if err != nil {
		return false, err
	}
	b.noteSession(ctx, conn)
	b.update(func() {
		b.epoch++
		m.conn, m.since = conn, b.epoch
		if m.stage == Taking {
			m.stage = Holding
		}
		b.noteTerms(conn.Terms)
		broadcast(&b.reconnected)
	})
	err = m.maintain(maintaining, conn)
	released := false
	b.update(func() { m.conn, released = nil, m.stage == Releasing })
	switch {
	case m.persistent() && b.Others.Pauses() != pauses:
		conn.leave()
		return true, errPaused
	case released:
		m.handOver(grace, conn)
		return true, context.Canceled
	case m.covered(ctx, err):
		err = errCovered
	case conn.Err() != nil && !errors.Is(conn.Err(), ErrTakenOver):
		m.setProblem(conn.Err())
	}
	conn.finish(grace)
	conn.wire.Wait()
	if conn.wire.SawQoS2() {
		// The broker will send again what is not acknowledged. The journal can tell that
		// from a new message only once the first delivery is settled.
		_ = conn.wire.Drain(grace)
	}
	if errors.Is(err, errEnded) {
		err = m.end(ctx)
	}
	return true, err
}

func (b *Bridge) noteTerms(terms Terms) {
	b.told = cmp.Or(terms.Brand, b.told)
	b.noteFeatures(terms.Features)
	b.wantCount()
}

func (b *Bridge) noteFeatures(features Features) {
	features.Mosquitto, features.NoSharing = features.Mosquitto || b.mosquitto, features.NoSharing || b.unshared
	b.unsaved = b.unsaved || b.features != features
	b.features = features
}

// end discards the drained session.
func (m *member) end(ctx context.Context) error {
	b := m.bridge
	if m.persistent() {
		session, err := m.session()
		if err != nil {
			return err
		}
		if m.covering && !b.Settings.Clean() {
			_, _ = m.leaveTombstone(ctx) // without it, that node only reports a loss that was none
		}
		if err := discard(ctx, b.Settings, Session{ClientID: m.clientID, Journal: session.Journal}); err != nil {
			return err
		}
	}
	b.update(func() {
		m.running = m.covering
		if len(m.wanted) == 0 {
			delete(b.members, m.clientID)
			b.unsaved = true
		}
	})
	b.saveRecord()
	return errEnded
}
