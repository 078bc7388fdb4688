package bridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// A look at a session ends when no message has come for peekQuiet, or after peekTime.
const (
	peekQuiet = 300 * time.Millisecond
	peekTime  = 2 * time.Second
)

// findings are the sessions that the broker has for this node id, and that the state folder has no record of.
type findings struct {
	adopted []Member
	left    []string // client ids
}

// survey looks at each own, or each common, session that this node's settings could have made, and takes no message from any.
func (b *Bridge) survey(ctx context.Context, common bool, alone func() bool) (found findings, err error) {
	filters, candidates := b.knownFilters(), b.unrecorded(common)
	for _, at := range candidates {
		if common && !alone() {
			return found, errAccompanied
		}
		id := ClientID(b.Settings, b.NodeID, at)
		seen, err := b.peek(ctx, id, filters)
		b.mutex.Lock()
		needed := b.members[id] != nil
		b.mutex.Unlock()
		switch {
		case seen.present && b.Claim == ClaimAlways: // also if a rival has cut the look short
			found.adopted = append(found.adopted, at)
		case err != nil && common:
			return found, rebuff(id, err)
		case err != nil:
			return found, err
		case !seen.present:
		case b.Claim != ClaimOwn:
			found.adopted = append(found.adopted, at)
		case seen.unexplained != nil && !b.known:
			return found, b.unexplained(seen.unexplained)
		// An empty session says nothing of its owner. To a known folder, one that has appeared since
		// its first claim is a stray, which may hold a share of its filters.
		case needed, seen.unexplained == nil && (seen.messages || b.known && !b.isForeign(id)):
			found.adopted = append(found.adopted, at)
		default:
			found.left = append(found.left, id)
		}
	}
	return found, nil
}

// adopt acts on a survey.
func (b *Bridge) adopt(found findings) {
	b.update(func() {
		for _, at := range found.adopted {
			m := b.member(at)
			m.inherited, m.stray = !b.known && b.Claim == ClaimOwn, true
		}
		if !b.known {
			b.foreign = append(b.foreign, found.left...)
		}
		b.keepLock = b.keepLock || b.Claim == ClaimOwn && len(found.adopted)+len(found.left) > 0
		b.unsaved = true
	})
	if len(found.adopted) > 0 {
		b.Log.Warn("carrying on with sessions that the state folder has no record of", zap.Int("sessions", len(found.adopted)))
	}
}

var errAccompanied = errors.New("another node has appeared")

// surveyCommon completes the claim of a node that has found no other. It cannot be done sooner, and is
// given up if one appears, since a look takes a session from its holder and ends one that it has made.
func (b *Bridge) surveyCommon(ctx context.Context, alone func() bool) error {
	b.surveying.Lock()
	defer b.surveying.Unlock()
	if !b.surveyDue {
		return nil
	}
	found, err := b.survey(ctx, true, alone)
	if errors.Is(err, errAccompanied) {
		return nil
	}
	if err == nil {
		b.adopt(found)
		b.surveyDue = false
	}
	return err
}

// unrecorded lists the wanted members and those of the policies' pools, less those that the record vouches for.
func (b *Bridge) unrecorded(common bool) []Member {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	members := map[Member]bool{}
	for _, pool := range []int{ConfirmedPool, BestEffortPool, HighPool} {
		for number := range b.Settings.PoolSize {
			members[Member{Pool: pool, Number: number + 1, Common: common}] = true
		}
	}
	for _, m := range b.members {
		members[m.Member] = true
		if !m.persistent() || m.Common != common || m.recorded && b.known || m.vouched {
			delete(members, m.Member)
		}
	}
	return slices.Collect(maps.Keys(members))
}

// A peekResult is what a look at a session showed.
type peekResult struct {
	present, messages bool
	unexplained       []byte // the first topic that no filter matches
}

// peek resumes a session and reads what the broker sends, which is at most one window of its
// queue. It acknowledges nothing. If there was no session, it ends the one that it made.
func (b *Bridge) peek(ctx context.Context, clientID string, filters knownFilters) (seen peekResult, err error) {
	arrived := nudge.New()
	conn, err := Connect(ctx, b.Settings, b.resumed(clientID), func(batch *message.Batch) {
		withhold(batch)
		seen.messages = true
		if seen.unexplained == nil {
			seen.unexplained = filters.unexplained(batch)
			arrived.Send()
		}
	})
	if err != nil {
		return peekResult{}, err
	}
	for began, busy := time.Now(), conn.SessionPresent; busy && time.Since(began) < peekTime; {
		select {
		case <-arrived:
		case <-time.After(peekQuiet):
			busy = false
		}
	}
	err = conn.Err()
	conn.leave() // after which the receiver no longer runs
	seen.present = conn.SessionPresent || seen.messages
	if !seen.present {
		return seen, discard(ctx, b.Settings, Session{ClientID: clientID})
	}
	return seen, err
}

// withhold is a receiver that leaves every message unacknowledged, so that the broker keeps it.
func withhold(batch *message.Batch) { batch.Receipt.Hold() }

// leave disconnects without waiting for withheld batches.
func (c *Conn) leave() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	c.finish(ended)
	c.wire.Wait()
}

// discard ends a session, which a clean connection does in both protocol versions.
func discard(ctx context.Context, settings config.Bridge, session Session) error {
	session.Clean = true
	conn, err := Connect(ctx, settings, session, nil)
	if err == nil {
		conn.Close()
	}
	return err
}

// knownFilters holds those that are wanted or on record.
type knownFilters struct{ index *topic.Index }

func (b *Bridge) knownFilters() knownFilters {
	b.mutex.Lock()
	patterns := map[string]bool{}
	for _, m := range b.members {
		for _, text := range slices.AppendSeq(slices.Collect(maps.Keys(m.wanted)), maps.Keys(m.held)) {
			if m.persistent() {
				patterns[patternIn(text)] = true
			}
		}
	}
	b.mutex.Unlock()
	return knownFilters{topic.NewIndex(slices.Collect(maps.Keys(patterns)))}
}

// unexplained returns a copy of the first topic that no filter matches, or nil.
func (e knownFilters) unexplained(batch *message.Batch) []byte {
	for i := range batch.Messages {
		if name := batch.Messages[i].Topic; e.index.Best(name) == topic.None {
			return append([]byte{}, name...)
		}
	}
	return nil
}

func (b *Bridge) unexplained(name []byte) error {
	return b.notOurs(fmt.Sprintf("they hold a message on %.200q, which no row here forwards and which stays at the broker", name))
}

// TrySession connects to a session twice, and returns the terms of the second time, which say whether the broker kept it.
// It takes no message, and ends the session unless that was there before.
func TrySession(ctx context.Context, settings config.Bridge, clientID string) (Terms, error) {
	session := Session{ClientID: clientID, Expiry: keptFor(settings)}
	first, err := Connect(ctx, settings, session, withhold)
	if err != nil {
		return Terms{}, err
	}
	first.leave()
	if first.SessionPresent || settings.Version == "v3" && settings.SingleConnection { // MQTT 3.1 does not say
		return first.Terms, nil
	}
	second, err := Connect(ctx, settings, session, withhold)
	if err != nil {
		return Terms{}, err
	}
	second.leave()
	return second.Terms, discard(ctx, settings, Session{ClientID: clientID})
}
