package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// Others is the other nodes on a bridge's broker.
type Others interface {
	// Sync reports whether each of them now plans by what this node's common sessions carry.
	Sync(context.Context) bool
	// Drained reports whether they have passed on all that the broker had for them before
	// the call, and returns the common sessions that this covers.
	Drained(context.Context) (common []Member, ok bool)
	// Any reports whether there are any, in sight or not.
	Any() bool
	// Pauses differs after this process has stood still for so long that they may have taken its sessions.
	Pauses() uint64
	// AwaitMesh waits while this node is cut off from them.
	AwaitMesh(context.Context)
}

var errPaused = errors.New("this process was paused, so another node may have taken its sessions")

// unlessPaused wraps a receiver. What a socket still holds after a pause may be older than what another node
// has delivered since. So it is left to the broker, and paused is called.
func (b *Bridge) unlessPaused(before uint64, paused func(), receive func(*message.Batch)) func(*message.Batch) {
	return func(batch *message.Batch) {
		if b.Others.Pauses() == before {
			receive(batch)
			return
		}
		withhold(batch)
		paused()
	}
}

// reachable reports whether the broker answers the monitor. That tells the end of one connection from the end of the link.
func (b *Bridge) reachable(ctx context.Context) bool {
	var conn *Conn
	b.mutex.Lock()
	if monitor := b.members[b.lockID()]; monitor != nil {
		conn = monitor.conn
	}
	b.mutex.Unlock()
	return conn != nil && conn.roundTrip(ctx) == nil
}

// covered reports whether the end of a connection looks like the work of a cover, also on a broker that only hangs up.
// A cover takes a node's share while that is cut off, or just as it returns. It does not do so twice.
func (m *member) covered(ctx context.Context, end error) bool {
	b := m.bridge
	if !m.own() || !b.Others.Any() || time.Since(m.lastCovered) <= steadyTime {
		return false
	}
	return errors.Is(end, ErrTakenOver) || errors.As(end, new(hungUp)) && b.reachable(ctx)
}

// Two nodes may give one address for different brokers, or different addresses for the same one.
// The broker itself can tell: a second connection under one client id ends the first.

// knockWait is how long that may take to show, once the second has been accepted.
const knockWait = 500 * time.Millisecond

// Meet reports whether another node is on this bridge's broker. Knock has to make that node call Knock.
func (b *Bridge) Meet(ctx context.Context, knock func(nonce uint32) error) (same bool, err error) {
	if b.Settings.SingleConnection { // it has no session to share
		return false, nil
	}
	nonce := rand.Uint32()
	conn, err := Connect(ctx, b.Settings, b.meeting(nonce), nil)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	if err := cmp.Or(conn.Err(), knock(nonce)); err != nil {
		return false, err
	}
	select {
	case <-conn.Done():
	case <-time.After(knockWait):
		// Only an answer shows that the connection has outlived the knock.
		if err := conn.roundTrip(ctx); conn.Err() == nil {
			return false, err
		}
	}
	if err := conn.Err(); !errors.Is(err, ErrTakenOver) && !errors.As(err, new(hungUp)) {
		return false, err
	}
	return true, nil
}

// Knock is the other side of Meet.
func (b *Bridge) Knock(ctx context.Context, nonce uint32) error {
	if b.Settings.SingleConnection {
		return nil
	}
	return discard(ctx, b.Settings, b.meeting(nonce))
}

func (b *Bridge) meeting(nonce uint32) Session {
	return Session{ClientID: fmt.Sprintf("%smeet:%08x", idPrefix(b.Settings), nonce), Clean: true}
}
