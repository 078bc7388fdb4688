package bridge

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
)

// LossKind is a way in which a broker loses messages before Sluice has them.
type LossKind string

// The kinds of loss.
const (
	SessionGone   LossKind = "session_gone"
	QueueFull     LossKind = "queue_full"
	ShareUnserved LossKind = "share_unserved"
	// Reordered is a loss of order alone.
	Reordered LossKind = "reordered"
)

// LossKinds lists them all.
var LossKinds = []LossKind{SessionGone, QueueFull, ShareUnserved, Reordered}

// Loss is what a bridge knows of one kind of loss.
type Loss struct {
	// Count is of messages for QueueFull and Reordered, and otherwise of events. It starts from zero with the process.
	Count uint64
	// Last outlasts a restart, so that one does not hide a loss.
	Last time.Time
}

// Losses is what is known of loss at a broker.
type Losses struct {
	ByKind map[LossKind]Loss
	// Counted says that the broker's count of drops can be read. If not, QueueFull goes unseen.
	Counted bool
}

// Losses returns a copy of what is known.
func (b *Bridge) Losses() Losses {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return Losses{maps.Clone(b.losses), b.dropsCounted()}
}

// lose needs the mutex.
func (b *Bridge) lose(kind LossKind, count uint64) {
	if time.Since(b.losses[kind].Last) > time.Minute {
		b.Log.Warn("a guarantee was broken at the broker", zap.String("cause", b.describe(kind)))
	}
	b.losses[kind], b.unsaved = Loss{b.losses[kind].Count + count, time.Now()}, true
}

func (b *Bridge) describe(kind LossKind) string {
	switch kind {
	case SessionGone:
		return "the broker has lately lost a session of Sluice, with all that was queued there or published until Sluice subscribed again: " +
			"if Sluice was not away for longer than the session lasts, " + b.brand().SessionAdvice()
	case QueueFull:
		return "the broker has lately dropped messages for a subscriber, which may be Sluice: " + b.brand().QueueAdvice()
	case Reordered:
		return "the broker has lately sent unacknowledged messages again behind newer ones, so a topic may have ended on an older value: " +
			"on nats-server lower ack_wait, which bounds how late they come, and on EMQX set mqtt.retry_interval = infinity"
	default:
		return "the broker granted shared subscriptions and sent nothing under them, so their first messages are lost: rows now use plain filters, as shared = false does from the start"
	}
}

// warningLife is how long an event stays among the warnings.
const warningLife = 10 * time.Minute

// Warnings lists the problems that do not stop the connections.
func (b *Bridge) Warnings() []string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.warnings()
}

func (b *Bridge) warnings() (all []string) {
	for _, kind := range LossKinds {
		if time.Since(b.losses[kind].Last) < warningLife {
			all = append(all, b.describe(kind))
		}
	}
	if problem := b.countProblem(); problem != "" {
		all = append(all, problem)
	}
	for _, m := range b.members {
		if m.persistent() && m.conn != nil && m.conn.ShortExpiry(b.Settings) != "" {
			all = append(all, m.conn.ShortExpiry(b.Settings))
			break
		}
	}
	for _, m := range b.members {
		if time.Since(m.takenOver) < warningLife && m.problem == "" {
			return append(all, "a while ago, "+m.takeover)
		}
	}
	return all
}

// ShortExpiry is a warning if the broker keeps a session for less long than was asked, or else empty.
func (t Terms) ShortExpiry(settings config.Bridge) string {
	if asked := settings.V5.SessionExpiry.Std(); settings.MQTT5() && t.SessionExpiry < asked {
		return fmt.Sprintf("the broker keeps messages for a Sluice that is away for only %v, and not %v: raise its limit on session expiry", t.SessionExpiry, asked)
	}
	return ""
}

// noteSession takes from a CONNACK whether the broker still has a member's session. Every connection
// to a session has to call it, since the first makes a new one, which the next finds present.
func (b *Bridge) noteSession(ctx context.Context, conn *Conn) {
	if conn.SessionPresent || b.Settings.Version == "v3" { // MQTT 3.1 does not say
		return
	}
	b.mutex.Lock()
	m := b.members[conn.clientID]
	missed, coverable := m != nil && m.missed(), m != nil && (m.sharing() || m.covering)
	if m != nil {
		clear(m.granted)
	}
	b.mutex.Unlock()
	if missed && (!coverable || !m.endedByCover(ctx)) {
		b.update(func() { b.lose(SessionGone, 1) })
	}
}

// missed reports whether the member's session was to keep messages that are still wanted.
func (m *member) missed() bool {
	b := m.bridge
	if !m.persistent() || b.Settings.Clean() || len(m.granted) == 0 {
		return false
	}
	// Any node ends a common session that no row needs. An own one may hold the backlog of a row that has moved.
	wanted := m.wants
	if !m.Common {
		patterns := b.wantedPatterns()
		wanted = func(text string) bool { return patterns[patternIn(text)] }
	}
	return slices.ContainsFunc(slices.Collect(maps.Keys(m.granted)), wanted)
}

// watchOrder wraps a connection's receiver. A broker has to send its repeats first, and some send them on a timer instead.
func (b *Bridge) watchOrder(receive func(*message.Batch)) func(*message.Batch) {
	fresh := false
	return func(batch *message.Batch) {
		var late uint64
		for i := range batch.Messages {
			switch m := &batch.Messages[i]; {
			case m.QoS == 0:
			case !m.Repeated:
				fresh = true
			case fresh && m.Fate != message.Surplus:
				late++
			}
		}
		if late > 0 {
			b.noteLate(late)
		}
		receive(batch)
	}
}

func (b *Bridge) noteLate(count uint64) {
	b.update(func() {
		if b.brand() != Mosquitto { // which keeps its order, whichever messages it flags
			b.lose(Reordered, count)
		}
	})
}

// tombstoneLife is how long a node may be away, and still learn that its sessions were ended and not lost.
const tombstoneLife = 30 * 24 * time.Hour

// tombstone is an empty session that a cover leaves in place of the one that it ends. Only the broker is sure to
// be there when that node returns, and a broker that loses its sessions loses the tombstone too.
func (m *member) tombstone() Session {
	return Session{ClientID: m.clientID + ":ended", Expiry: tombstoneLife}
}

// leaveTombstone makes the tombstone, and reports whether it was there.
func (m *member) leaveTombstone(ctx context.Context) (present bool, err error) {
	conn, err := Connect(ctx, m.bridge.Settings, m.tombstone(), nil)
	if err != nil {
		return false, err
	}
	conn.Close()
	return conn.SessionPresent, nil
}

// endedByCover looks for the tombstone, and removes it. A cover that found it leaves a new one when it is done.
func (m *member) endedByCover(ctx context.Context) bool {
	present, err := m.leaveTombstone(ctx)
	if err == nil {
		_ = discard(ctx, m.bridge.Settings, Session{ClientID: m.tombstone().ClientID})
	}
	return present
}
