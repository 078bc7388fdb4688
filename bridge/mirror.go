package bridge

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// lackingAfter is how long the holder of a common session may be without a filter that this node wants in it.
// Nodes read an edit at slightly different times. After that, they have different rows.
const lackingAfter = 10 * time.Second

// Carried is a filter of a common session, as its holder tells the other nodes.
type Carried struct {
	Filter
	Wanted   bool // otherwise it is on its way out
	Answered bool
	Granted  byte
	Refusal  *Refusal
	Lapsed   bool
	// Unshared says that the holder has found that the broker serves no shares. A node that
	// did not know would put a share in this filter's place.
	Unshared bool `json:",omitempty"`
}

// mirror is what a node knows of a common session that it does not hold.
type mirror struct {
	elsewhere bool               // another node holds it
	moved     bool               // another has since this one last did
	carried   map[string]Carried // by text; nil unless its holder is in sight
	// unknown holds the filters that its holder wants and this node has never had. This node would drop their messages.
	unknown      []string
	lackingSince time.Time
}

// Content lists what a common session carries.
func (b *Bridge) Content(at Member) []Carried {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if m := b.members[ClientID(b.Settings, b.NodeID, at)]; m != nil {
		return slices.Collect(m.content)
	}
	return nil
}

func (m *member) content(yield func(Carried) bool) {
	for text, s := range m.wanted {
		answer, answered := m.answers[text]
		if !yield(Carried{s.Filter, true, answered && answer.Filter == s.Filter, answer.Granted, answer.Refusal, answer.Lapsed, m.bridge.unshared}) {
			return
		}
	}
	for text := range m.held {
		if !m.wants(text) && !yield(Carried{Filter: Filter{Text: text}}) {
			return
		}
	}
}

func (m *member) digest() uint64 { return Digest(m.content) }

// Digest sums up what a session carries, in any order.
func Digest(content iter.Seq[Carried]) uint64 {
	sum := uint64(1) // zero is for none
	for c := range content {
		state := uint64(c.QoS) | uint64(c.Granted)<<2
		for i, set := range [...]bool{c.Wanted, c.Answered, c.Refusal != nil, c.Lapsed} {
			if set {
				state |= 16 << i
			}
		}
		sum += xxh3.HashStringSeed(c.Text, state)
	}
	return sum
}

// Mirror takes what the holder of a common session says that it carries, unless this node has the session.
// The broker's answers to that node stand for our own.
func (b *Bridge) Mirror(at Member, content []Carried) (taken bool) {
	b.update(func() {
		m := b.member(at)
		taken = m.stage == Idle
		if !taken {
			return
		}
		m.elsewhere, m.moved, m.vouched, m.carried = true, true, true, make(map[string]Carried, len(content))
		m.problem, m.tried, m.stray = "", false, false
		for _, c := range content {
			m.carried[c.Text] = c
			if c.Unshared && !b.unshared {
				b.stopSharing()
			}
		}
		b.reflect()
	})
	return taken
}

// Vacate notes that a common session has no holder in sight.
func (b *Bridge) Vacate(at Member) {
	b.update(func() {
		m := b.member(at)
		m.carried, m.elsewhere = nil, false
		b.reflect()
	})
}

// Inherit makes the filters that other nodes have left in a common session this node's to remove.
func (b *Bridge) Inherit(at Member) {
	b.update(func() {
		m := b.member(at)
		for _, text := range m.unknown {
			m.held[text] = true
		}
		m.unknown, b.unsaved = nil, true
	})
}

// reflect brings the common sessions that are held elsewhere up to date with what is wanted here.
func (b *Bridge) reflect() {
	wanted := sync.OnceValue(b.wantedPatterns)
	for _, m := range b.members {
		if !m.Common || m.stage != Idle || m.cancel != nil && m.carried == nil {
			continue
		}
		known := func(text string) bool {
			_, held := m.held[text]
			return held || wanted()[patternIn(text)]
		}
		if m.carried != nil {
			m.follow(known)
		}
		m.unknown = slices.DeleteFunc(m.unknown, known)
		if m.barred() && m.carried == nil {
			clear(m.answers)
		}
		switch {
		case len(m.wanted)+len(m.held)+len(m.unknown) == 0 && m.carried == nil && !m.stray:
			delete(b.members, m.clientID)
		case len(m.missing()) == 0:
			m.lackingSince = time.Time{}
		case m.lackingSince.IsZero():
			m.lackingSince = time.Now()
			time.AfterFunc(lackingAfter, func() { b.update(func() {}) })
		}
	}
}

// mirrored sums up the answers that are other nodes'.
func (b *Bridge) mirrored() (sum uint64) {
	for _, m := range b.members {
		if m.carried != nil {
			sum += m.digest()
		}
	}
	return sum
}

func (b *Bridge) wantedPatterns() map[string]bool {
	patterns := map[string]bool{}
	for _, m := range b.members {
		for text := range m.wanted {
			patterns[patternIn(text)] = true
		}
	}
	return patterns
}

// patternIn returns a filter without its $share/GROUP/.
func patternIn(text string) string {
	prefix, _ := topic.SplitPrefix([]byte(text))
	return text[len(prefix):]
}

// follow takes the holder's filters and answers for the member's own.
func (m *member) follow(known func(text string) bool) {
	b := m.bridge
	held, unknown := make(map[string]bool, len(m.carried)), []string(nil)
	for text, c := range m.carried {
		if !c.Wanted || known(text) {
			held[text] = true
		} else {
			unknown = append(unknown, text)
		}
	}
	b.unsaved = b.unsaved || !maps.Equal(held, m.held) || len(unknown) != len(m.unknown)
	m.held, m.unknown = held, unknown
	maps.DeleteFunc(m.granted, func(text string, _ bool) bool { return !held[text] })
	for text, s := range m.wanted {
		switch c := m.carried[text]; {
		case !c.Wanted:
			delete(m.answers, text)
			delete(m.granted, text)
			b.reopen(s.Fence)
		case c.Answered:
			if s.Filter != c.Filter {
				s = new(*s)
				s.Filter = c.Filter
			}
			if m.noteAnswer(Answer{Subscription: s, Granted: c.Granted, Refusal: c.Refusal, Lapsed: c.Lapsed}) {
				b.unsaved = true
			}
		}
	}
}

func (m *member) barred() bool { return len(m.unknown) > 0 && m.bridge.Claim != ClaimAlways }

// missing lists the wanted filters that a common session does not carry, and that this node cannot add.
func (m *member) missing() (texts []string) {
	if m.stage != Idle || m.carried == nil && !m.barred() {
		return nil
	}
	for text := range m.wanted {
		if !m.carried[text].Wanted {
			texts = append(texts, text)
		}
	}
	return texts
}

// lacking is missing, once that has lasted.
func (m *member) lacking() []string {
	if m.lackingSince.IsZero() || time.Since(m.lackingSince) < lackingAfter {
		return nil
	}
	return m.missing()
}
