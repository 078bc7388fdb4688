package bridge

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

// A fence follows one filter from its first grant until every message that the
// broker took before that grant has been passed on. SUBACK does not show that:
// older messages may wait behind a full window, or on another connection.
type fence struct{ stage stage }

type stage uint8

const (
	fenceAsked stage = iota
	fenceGranted
	fencePassed
	// fenceSettled is passed and recorded. Only that is shown, so that a crash cannot reopen a handover that was called done.
	fenceSettled
)

// fencesAt returns the fences that have come at least so far.
func (b *Bridge) fencesAt(least stage) map[string]bool {
	found := make(map[string]bool, len(b.fences))
	for name, f := range b.fences {
		if f.stage >= least {
			found[name] = true
		}
	}
	return found
}

func (b *Bridge) passFences(ctx context.Context) {
	for ctx.Err() == nil {
		b.mutex.Lock()
		wake := b.wake
		var waiting []*fence
		for _, f := range b.fences {
			if f.stage == fenceGranted {
				waiting = append(waiting, f)
			}
		}
		var members []*member
		for _, m := range b.members {
			if m.persistent() {
				members = append(members, m)
			}
		}
		b.mutex.Unlock()

		if len(waiting) == 0 {
			select {
			case <-wake:
			case <-ctx.Done():
			}
			continue
		}
		for len(members) > 0 && ctx.Err() == nil {
			nudge.Sleep(ctx, quietTime) // also lets a broker that routes on several threads catch up
			members = slices.DeleteFunc(members, func(m *member) bool { return m.drained(ctx) })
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
	b.mutex.Lock()
	members := slices.Collect(maps.Values(b.members))
	b.mutex.Unlock()
	return !slices.ContainsFunc(members, func(m *member) bool { return m.Pool != MonitorPool && !m.drained(ctx) })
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
