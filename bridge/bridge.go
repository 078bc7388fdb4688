package bridge

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
)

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

// await returns once a condition holds, which is tried under the lock after each update.
func (b *Bridge) await(ctx context.Context, holds func() bool) error {
	for {
		b.mutex.Lock()
		wake, done := b.wake, holds()
		b.mutex.Unlock()
		if done {
			return nil
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
