package bridge

import (
	"cmp"
	"maps"
)

// Subscription is a filter that one member should hold.
type Subscription struct {
	Member
	Filter
	// Attempt asks again for a refused filter whenever it changes.
	Attempt int64
	// Fence, if set, is the name under which State.Settled covers the subscription.
	// The members that share a filter give one name.
	Fence string
	// Assumes is what a subscription with a fence was planned for. It is not made on a broker that turns out to differ.
	Assumes Features
}

// Place is a filter on a member.
type Place struct {
	Member
	Text string
}

// Place is where the subscription is made.
func (s Subscription) Place() Place { return Place{s.Member, s.Text} }

// Want replaces the wanted subscriptions. It never blocks. Whatever else the
// broker holds for us is unsubscribed, drained and ended, once these are answered.
func (b *Bridge) Want(subscriptions []Subscription) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.planned = true
	earlier := map[*member]map[string]*Subscription{}
	for _, m := range b.members {
		earlier[m], m.wanted = m.wanted, make(map[string]*Subscription, len(m.wanted))
	}
	b.drops.filter = ""
	members, fences := map[Member]*member{}, make(map[string]*fence, len(b.fences))
	for _, s := range subscriptions {
		if members[s.Member] == nil && !b.withdrawn[s.Member] {
			members[s.Member] = b.member(s.Member)
		}
		name := s.Fence
		if m := members[s.Member]; m != nil {
			name = m.want(s, earlier[m][s.Text]).Fence
		}
		if name != "" && fences[name] == nil {
			fences[name] = cmp.Or(b.fences[name], &fence{fenceAsked})
		}
	}
	b.wantCount()
	for name, old := range b.fences {
		b.unsaved = b.unsaved || old.stage >= fencePassed && fences[name] == nil
	}
	for _, m := range b.members {
		maps.DeleteFunc(m.answers, func(text string, _ Answer) bool { return !m.wants(text) })
	}
	b.fences = fences
	before := b.mirrored()
	b.reflect()
	broadcast(&b.wake)
	if b.mirrored() != before {
		b.Changed()
	}
}

// want adds a subscription to the member's. Each plan makes them all anew, so it keeps
// what it can of the earlier one, which may be nil, and leaves the answer no copy of its own.
func (m *member) want(s Subscription, earlier *Subscription) *Subscription {
	if earlier != nil && earlier.Fence == s.Fence {
		s.Text, s.Fence = earlier.Text, earlier.Fence
	}
	kept := earlier
	if earlier == nil || *earlier != s {
		kept = new(s)
	}
	if answer, answered := m.answers[s.Text]; answered && answer.Refusal == nil && answer.Filter == s.Filter && answer.Fence == s.Fence {
		answer.Subscription = kept // only a refusal depends on the rest
		m.answers[s.Text] = answer
	}
	m.wanted[s.Text] = kept
	return kept
}
