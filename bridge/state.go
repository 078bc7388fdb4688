package bridge

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Answer is what the broker last said to a Subscription.
type Answer struct {
	*Subscription
	Refusal *Refusal
	// Epoch differs after each gap in the subscription.
	Epoch   uint64
	Granted byte
	// Lapsed says that the refusal is of a filter that this session was granted before. It
	// may well hold it still, so its messages must not be dropped for that.
	Lapsed bool

	hangUps int32         // how many times in a row it was refused by a hang-up
	at      time.Duration // see uptime
}

// Connecting is the problem of a broker that has yet to answer, or to fail to.
const Connecting = "connecting"

// State is what a bridge holds on its broker, and its health.
type State struct {
	Features
	// Problem says why the broker is away, for at least one member.
	Problem  string
	Warnings []string
	Answers  map[Member]map[string]Answer // by filter
	// Held is what the broker may hold for us or still have copies of, answered in this run or not.
	Held []Place
	// Settled holds each fence for which every message that predates its subscription has
	// been passed on. Only then does a copy under a broader filter have a twin under this one.
	Settled map[string]bool
	// Here and Elsewhere hold the common sessions that this node has, and those that another has.
	Here, Elsewhere map[Member]bool
	// Lacking holds the wanted filters that a common session will not carry, since its holder has other rows.
	Lacking map[Place]bool
}

// State returns a copy of the bridge's state.
func (b *Bridge) State() State {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	state := State{
		Features: b.features, Problem: b.problem(), Warnings: b.warnings(), Answers: map[Member]map[string]Answer{}, Settled: make(map[string]bool, len(b.fences)),
		Here: map[Member]bool{}, Elsewhere: map[Member]bool{}, Lacking: map[Place]bool{},
	}
	for name := range b.fencesAt(fenceSettled) {
		state.Settled[name] = true
	}
	for _, m := range b.members {
		if m.covering {
			continue
		}
		if m.Common {
			state.Here[m.Member] = m.stage != Idle || m.cancel != nil
			state.Elsewhere[m.Member] = m.elsewhere && !state.Here[m.Member]
		}
		if state.Answers[m.Member] == nil {
			state.Answers[m.Member] = maps.Clone(m.answers)
		} else { // the same member under an earlier client id
			maps.Copy(state.Answers[m.Member], m.answers)
		}
		state.Held = slices.Grow(state.Held, len(m.held))
		for text := range m.held {
			state.Held = append(state.Held, Place{m.Member, text})
		}
		for _, text := range m.lacking() {
			state.Lacking[Place{m.Member, text}] = true
		}
	}
	return state
}

// Problem says why the broker is away, or is empty.
func (b *Bridge) Problem() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.problem()
}

func (b *Bridge) problem() string {
	members := b.membersWhere(func(m *member) bool { return !m.covering && (m.tried || !m.Common) })
	for _, m := range members {
		// A member that is only being opened is no sign of trouble, and the monitor counts only if there is no other.
		if m.Pool != MonitorPool && m.problem != "" && m.tried {
			if m.Common && m.cancel == nil { // it tries again only once the broker is back, so the monitor knows better
				return cmp.Or(b.problemOfAnchor(), m.problem)
			}
			return m.problem
		}
	}
	if slices.ContainsFunc(members, func(m *member) bool { return m.problem == "" }) {
		return ""
	}
	return b.problemOfAnchor()
}

func (b *Bridge) problemOfAnchor() string {
	if m := b.members[b.lockID()]; m != nil {
		return m.problem
	}
	return ""
}

// AnswerAt returns the answer for a place, if there is one.
func (s *State) AnswerAt(place Place) (_ Answer, answered bool) {
	answer, answered := s.Answers[place.Member][place.Text]
	return answer, answered
}
