package bridge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Member is one connection of a pool. Pool is the entry index of its client id, and Number counts from 1.
type Member struct {
	Pool   int `json:"pool"`
	Number int `json:"number"`
	// Common is true of a session that any node may hold, and false of a node's own.
	Common bool `json:"common,omitempty"`
}

// The pools that follow those of the entries. They must never change: brokers keep sessions under them.
const (
	ConfirmedPool  = route.RowsPool     // rows at QoS 1 or 2
	BestEffortPool = route.RowsPool + 1 // rows at QoS 0
	HighPool       = route.RowsPool + 2 // rows of high priority
	AnswerPool     = route.RowsPool + 7 // plain subscriptions to the answers of calls
	FeedPool       = route.RowsPool + 8 // plain subscriptions that keep the retained cache current
	MonitorPool    = route.RowsPool + 9 // always connected, to know the broker's health and to lock the node id
)

var monitorMember = Member{Pool: MonitorPool, Number: 1}

// persistent reports whether the member's session keeps messages while it is away.
func (m Member) persistent() bool {
	return m.Pool != AnswerPool && m.Pool != FeedPool && m.Pool != MonitorPool
}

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

// AnswerAt returns the answer for a place, if there is one.
func (s *State) AnswerAt(place Place) (_ Answer, answered bool) {
	answer, answered := s.Answers[place.Member][place.Text]
	return answer, answered
}

// Options describes a Bridge.
type Options struct {
	Settings   config.Bridge
	NodeID     int
	Claim      Claim
	MaxPayload int
	BatchDelay time.Duration
	Budget     *budget.Budget
	Records    RecordStore
	Others     Others
	Receive    func(*message.Batch)
	Changed    func() // State has a new answer; must not block
	Log        *zap.Logger
}

// Bridge keeps one broker's connections and subscriptions as they are wanted.
type Bridge struct {
	Options

	saving  sync.Mutex // taken before mutex
	failing bool       // under saving: the last write of the record failed

	surveying sync.Mutex // taken before mutex
	surveyDue bool       // of the common sessions; under surveying once the node id is claimed

	known    bool // the record was made under this claim's name
	hadPools bool // the record is from before single_connection was set

	// These are read for each batch of a single connection.
	rowHasCount atomic.Bool // a row forwards the broker's count of drops
	loading     atomic.Pointer[replay]

	mutex   sync.Mutex
	claimed bool  // the pools may connect
	refusal error // why they may not, for good
	// keepLock leaves the lock at a stop, so that a folder which had the node id before looks for stray sessions.
	keepLock    bool
	foreign     []string           // see Record
	planned     bool               // Want has been called
	members     map[string]*member // by client id
	fences      map[string]*fence  // by name
	withdrawn   map[Member]bool    // see Withdraw
	pastShares  []pastShare
	features    Features
	mosquitto   bool  // see identify
	told        Brand // by a CONNACK, or by a count of drops
	unshared    bool  // see proveShares
	marks       marks
	drops       drops
	losses      map[LossKind]Loss
	epoch       uint64
	unsaved     bool
	wake        chan struct{} // closed and replaced when members may have work
	reconnected chan struct{} // likewise when a member has connected
}

// New returns a bridge that knows what the broker was left holding.
func New(options Options) (*Bridge, error) {
	b := &Bridge{
		Options: options, members: map[string]*member{}, fences: map[string]*fence{}, withdrawn: map[Member]bool{},
		drops: drops{counts: map[string]uint64{}}, losses: map[LossKind]Loss{},
		wake: make(chan struct{}), reconnected: make(chan struct{}),
	}
	b.Log = b.Log.With(zap.String("bridge", b.Settings.Name))
	if limit := int(b.Settings.V5.MaximumPacketSize); limit > 0 && b.Settings.MQTT5() {
		b.MaxPayload = min(b.MaxPayload, limit)
	}
	if err := b.loadRecord(); err != nil {
		return nil, err
	}
	b.member(b.anchor())
	b.wantCount()
	return b, nil
}

// anchor is the member that is always connected.
func (b *Bridge) anchor() Member {
	if b.Settings.SingleConnection {
		return SingleMember
	}
	return monitorMember
}

// ClientID is the id of a member. It must never change between releases: sessions are kept under it.
func ClientID(settings config.Bridge, node int, m Member) string {
	owner := strconv.Itoa(node)
	if m == SingleMember && settings.ClientID != "" {
		return settings.ClientID
	}
	if m.Common || m == SingleMember {
		owner = "any"
	}
	return fmt.Sprintf("%singress:%s:%d:%d", idPrefix(settings), owner, m.Pool, m.Number)
}

func (b *Bridge) member(at Member) *member {
	return b.memberWithID(ClientID(b.Settings, b.NodeID, at), at)
}

func (b *Bridge) memberWithID(clientID string, at Member) *member {
	if b.members[clientID] == nil {
		b.members[clientID] = &member{
			bridge: b, Member: at, clientID: clientID, problem: Connecting,
			wanted: map[string]*Subscription{}, held: map[string]bool{}, granted: map[string]bool{}, answers: map[string]Answer{},
		}
	}
	return b.members[clientID]
}

// membersWhere returns some of the members, in the order of their client ids.
func (b *Bridge) membersWhere(holds func(*member) bool) (found []*member) {
	for _, id := range slices.Sorted(maps.Keys(b.members)) {
		if holds(b.members[id]) {
			found = append(found, b.members[id])
		}
	}
	return found
}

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

func broadcast(signal *chan struct{}) {
	close(*signal)
	*signal = make(chan struct{})
}

// update changes the bridge under its lock, and wakes the members and the planner.
func (b *Bridge) update(change func()) {
	b.mutex.Lock()
	change()
	broadcast(&b.wake)
	b.mutex.Unlock()
	b.Changed()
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

// Run keeps the connections until ctx ends. It then stops intake, waits until grace ends for the last
// batches to be settled, and disconnects. If the claim fails, it passes an ErrNotOurs to refused, and ends.
func (b *Bridge) Run(ctx, grace context.Context, refused func(error)) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var workers sync.WaitGroup
	workers.Go(func() { b.passFences(ctx) })
	workers.Go(func() { b.proveShares(ctx) })
	for ctx.Err() == nil {
		b.mutex.Lock()
		wake, refusal := b.wake, b.refusal
		for _, m := range b.members {
			if !m.running && (b.claimed || m.isAnchor()) {
				m.running = true
				run := m.run
				if m.Common {
					run = m.runCommon
				}
				workers.Go(func() { run(ctx, grace) })
			}
		}
		b.mutex.Unlock()
		if refusal != nil {
			refused(refusal)
			stop()
		}
		select {
		case <-wake:
		case <-ctx.Done():
		}
	}
	b.mutex.Lock()
	release := b.claimed && !b.keepLock && !b.Settings.SingleConnection && b.problemOfAnchor() == ""
	b.mutex.Unlock()
	workers.Wait()
	b.saveRecord()
	if release {
		b.releaseLock(ctx)
	}
}

// Disown forgets the common sessions, so that they are left to other nodes.
func (b *Bridge) Disown() {
	b.update(func() {
		maps.DeleteFunc(b.members, func(_ string, m *member) bool { return m.Common })
		b.unsaved = true
	})
}

// Idle reports whether the broker is known to hold no persistent session for this node.
func (b *Bridge) Idle() bool {
	b.mutex.Lock()
	claimed := b.claimed
	b.mutex.Unlock()
	return claimed && b.Sessions() == 0
}

// Sessions counts the persistent sessions that the broker may hold for this node.
func (b *Bridge) Sessions() (count int) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, m := range b.members {
		if m.persistent() {
			count++
		}
	}
	return count
}
