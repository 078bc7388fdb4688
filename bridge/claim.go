package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Client ids depend only on the settings, so any process with a node's settings could resume its
// sessions and acknowledge their messages. A bridge therefore claims its node id before it opens a pool.
//
// The monitor's session is the lock. It is persistent, so the broker says that it is present, and its
// holder reconnects at once when it is taken over. A clean stop ends it. The claim needs no
// permission to publish or subscribe, and never touches the other sessions of a node that holds the lock.

// Claim is what a bridge requires before it uses the sessions of its node id.
type Claim uint8

const (
	// ClaimOwn requires that no other process holds the lock, and that the wanted filters
	// explain the messages in each session that the state folder has no record of.
	ClaimOwn Claim = iota
	// ClaimIdle requires only the first. It is for acting in the name of a node that has stopped.
	ClaimIdle
	// ClaimAlways requires nothing.
	ClaimAlways
)

const (
	// retakePause is how long the lock's holder waits before it takes the lock back.
	retakePause = 250 * time.Millisecond
	// rivalWait is how long a claim waits for that, besides the time that connecting takes.
	rivalWait = 4 * retakePause
	// slowRivalWait is for a node of the first release, which has no lock and returns after takeoverPause.
	slowRivalWait = takeoverPause * 7 / 5
	// A broker that only hangs up has to do so this often in a row before that counts as a takeover.
	takeoverHangUps = 3
	// defaultExpiry is asked for by a claim whose bridge keeps no sessions, so that looking at one does not end it.
	defaultExpiry = 24 * time.Hour
	releaseTime   = time.Second
)

// ErrNotOurs is the cause of each error that ends Run.
var ErrNotOurs = errors.New("its sessions are not this state folder's")

func (b *Bridge) notOurs(evidence string) error {
	return fmt.Errorf("node %d on the broker of bridge %s: %w, because %s.\n"+
		"To run beside that node and get a copy of its messages, set another org_id, or client_id_prefix and group.\n"+
		"To share its messages, give this node the same policies and another node_id. To take its place, stop it and run once with --adopt",
		b.NodeID, b.Settings.Name, ErrNotOurs, evidence)
}

func (b *Bridge) lockID() string { return ClientID(b.Settings, b.NodeID, b.anchor()) }

// claimName is what a claim is valid for. With another broker or other client ids, the record says nothing of the sessions.
func (b *Bridge) claimName() string { return b.lockID() + " at " + b.Settings.Server.Address }

// resumed describes a connection that keeps a session as it finds it.
func (b *Bridge) resumed(clientID string) Session {
	return Session{ClientID: clientID, Expiry: keptFor(b.Settings), MaxPayload: b.MaxPayload}
}

func keptFor(settings config.Bridge) time.Duration {
	return cmp.Or(settings.V5.SessionExpiry.Std(), defaultExpiry)
}

// claim returns nil once the pools may connect, ErrNotOurs if they never may, and any other error if it is to be tried again.
func (b *Bridge) claim(ctx context.Context) error {
	// A broker that lists its client ids may turn the trial down, and take the pools.
	if err := TryTwo(ctx, b.Settings); err != nil && !errors.As(err, new(turnedDown)) {
		return err
	}
	var found findings
	if b.Settings.Version != "v3" { // MQTT 3.1 does not say whether a session is present
		var err error
		found, err = b.investigate(ctx)
		if err != nil {
			return err
		}
	}
	b.identify(ctx)
	b.adopt(found)
	b.update(func() { b.claimed = true })
	return nil
}

func (b *Bridge) investigate(ctx context.Context) (findings, error) {
	lockFound, err := b.awaitRival(ctx, rivalWait)
	if err != nil || b.known && !lockFound && b.Claim == ClaimOwn {
		return findings{}, err // a known folder that stopped cleanly has nothing to look for
	}
	b.surveyDue = true
	found, err := b.survey(ctx, false, nil)
	if errors.Is(err, ErrNotOurs) && !lockFound {
		b.releaseLock(ctx)
	}
	if err == nil && !b.known && b.Claim == ClaimOwn && len(found.adopted)+len(found.left) > 0 {
		_, err = b.awaitRival(ctx, slowRivalWait)
	}
	return found, err
}

// awaitRival takes the lock. If that was present, it waits to see whether another process takes it back.
func (b *Bridge) awaitRival(ctx context.Context, wait time.Duration) (present bool, err error) {
	for hangUps := 1; ; hangUps++ {
		present, err := b.occupy(ctx, b.lockID(), wait, false, withhold)
		switch hungUp := errors.As(err, new(hungUp)); {
		case errors.Is(err, ErrTakenOver), hungUp && hangUps == takeoverHangUps:
			return true, b.notOurs("another process is running as that node")
		case !hungUp:
			return present, err
		}
		nudge.Sleep(ctx, retakePause) // so that a rival's handshake is not cut short
	}
}

// occupy resumes a session. If that was present, or always, it stays for a while, in which a rival would end the connection.
func (b *Bridge) occupy(ctx context.Context, clientID string, wait time.Duration, always bool, receive func(*message.Batch)) (present bool, err error) {
	began := time.Now()
	conn, err := Connect(ctx, b.Settings, b.resumed(clientID), receive)
	if err != nil {
		return false, err
	}
	defer conn.leave()
	b.update(func() { b.noteTerms(conn.Terms) })
	b.noteSession(ctx, conn)
	if always || conn.SessionPresent && b.Claim != ClaimAlways {
		backOff(ctx, wait+2*time.Since(began), conn.Done())
	}
	return conn.SessionPresent, cmp.Or(ctx.Err(), conn.Err())
}

// identify looks for Mosquitto behind a CONNACK that has been tuned, by the client id that it makes up.
func (b *Bridge) identify(ctx context.Context) {
	b.mutex.Lock()
	known := b.features.Mosquitto || !b.Settings.MQTT5()
	b.mutex.Unlock()
	if known {
		return
	}
	if conn, err := Connect(ctx, b.Settings, Session{Clean: true}, nil); err == nil {
		conn.Close()
		b.update(func() {
			b.mosquitto = conn.Mosquitto
			b.noteTerms(conn.Terms)
		})
	}
}

// releaseLock ends the lock's session. If that fails, the next start only takes longer.
func (b *Bridge) releaseLock(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTime)
	defer cancel()
	_ = discard(ctx, b.Settings, Session{ClientID: b.lockID()})
}

// retakesLock reports whether a monitor that was disconnected returns at once. It does not while
// the pools are being taken over too: two processes that both passed their claim have to back off.
func (b *Bridge) retakesLock() bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, m := range b.members {
		if m.own() && time.Since(m.takenOver) < 2*takeoverPauseMax {
			return false
		}
	}
	return b.claimed
}

// guardInherited wraps the receiver of a session that was adopted on the evidence of its first
// messages alone. A later one that no filter explains is left at the broker, and ends Run.
func (m *member) guardInherited(receive func(*message.Batch)) func(*message.Batch) {
	b := m.bridge
	filters, refused := b.knownFilters(), false
	return func(batch *message.Batch) {
		if !refused && filters.unexplained(batch) != nil {
			filters = b.knownFilters() // a row may have been added
			if name := filters.unexplained(batch); name != nil {
				refused = true
				b.giveUp(b.unexplained(name))
			}
		}
		if refused {
			withhold(batch)
			return
		}
		receive(batch)
	}
}

// giveUp ends Run, and records that the next start has to make the claim afresh.
func (b *Bridge) giveUp(cause error) {
	b.update(func() { b.refusal, b.unsaved = cmp.Or(b.refusal, cause), true })
	b.saveRecord()
}

func (b *Bridge) isForeign(clientID string) bool { return slices.Contains(b.foreign, clientID) }
