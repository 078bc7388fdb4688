package bridge

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Grants come in a flood while there are floodOfGrants more after each floodTime.
const (
	floodOfGrants = 1000
	floodTime     = 500 * time.Millisecond
)

// A fence follows one filter from its first grant until every message that the
// broker took before that grant has been passed on. SUBACK does not show that:
// older messages may wait behind a full window, or on another connection.
type fence struct{ stage fenceStage }

type fenceStage uint8

const (
	fenceAsked fenceStage = iota
	fenceGranted
	fencePassed
	// fenceSettled is passed and recorded. Only that is shown, so that a crash cannot reopen a handover that was called done.
	fenceSettled
)

// fencesAt returns the fences that have come at least so far.
func (b *Bridge) fencesAt(least fenceStage) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, f := range b.fences {
			if f.stage >= least && !yield(name) {
				return
			}
		}
	}
}

// reopen starts a fence afresh, since its filter is not subscribed.
func (b *Bridge) reopen(name string) {
	if f := b.fences[name]; f != nil && f.stage > fenceAsked {
		b.fences[name], b.unsaved = &fence{fenceAsked}, b.unsaved || f.stage >= fencePassed
	}
}

func (b *Bridge) passFences(ctx context.Context) {
	for gathered := 0; ctx.Err() == nil; {
		b.mutex.Lock()
		wake := b.wake
		var waiting []*fence
		for _, f := range b.fences {
			if f.stage == fenceGranted {
				waiting = append(waiting, f)
			}
		}
		members := b.membersWhere(func(m *member) bool { return m.persistent() && (!m.Common || m.able()) })
		b.mutex.Unlock()

		// Each round costs a write of the whole record and a plan, so a flood of grants gets one, when it ebbs.
		if len(waiting) >= gathered+floodOfGrants {
			gathered = len(waiting)
			nudge.Sleep(ctx, floodTime)
			continue
		}
		gathered = 0
		if len(waiting) == 0 {
			select {
			case <-wake:
			case <-ctx.Done():
			}
			continue
		}
		// Any node may come to hold a session's backlog, so the fence waits for the other nodes' sessions too.
		for others := false; (len(members) > 0 || !others) && ctx.Err() == nil; {
			nudge.Sleep(ctx, quietTime) // also lets a broker that routes on several threads catch up
			common, drained := b.Others.Drained(ctx)
			others = others || drained
			members = slices.DeleteFunc(members, func(m *member) bool { return slices.Contains(common, m.Member) || m.drained(ctx) })
		}
		if ctx.Err() != nil {
			return
		}
		b.mutex.Lock()
		for _, f := range waiting {
			f.stage, b.unsaved = fencePassed, true
		}
		b.mutex.Unlock()
		b.saveRecord()
		b.update(func() {
			for _, f := range waiting {
				f.stage = fenceSettled
			}
		})
	}
}

// Drained reports whether all that the broker had for this node before the call has been passed on.
func (b *Bridge) Drained(ctx context.Context) bool {
	_, drained := b.DrainedSessions(ctx)
	return drained
}

// DrainedSessions is Drained, and returns the common sessions that it covers.
func (b *Bridge) DrainedSessions(ctx context.Context) (common []Member, drained bool) {
	b.mutex.Lock()
	members := b.membersWhere(func(m *member) bool {
		return m.Pool != MonitorPool && (!m.Common || m.stage != Idle || !m.elsewhere && m.able())
	})
	b.mutex.Unlock()
	for _, m := range members {
		if !m.drained(ctx) {
			return nil, false
		}
		if m.Common {
			common = append(common, m.Member)
		}
	}
	return common, true
}

// drained reports whether all that the broker had for the member before this call has been passed on.
func (m *member) drained(ctx context.Context) bool {
	b := m.bridge
	b.mutex.Lock()
	conn, ended := m.conn, b.members[m.clientID] != m
	b.mutex.Unlock()
	if conn == nil {
		return ended
	}
	drained, _ := conn.probe(ctx)
	return drained
}
