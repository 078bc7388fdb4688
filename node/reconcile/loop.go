package reconcile

import (
	"context"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// pollEvery is how often the polled inputs are read.
const pollEvery = time.Second

// Outcome is what the last plan says of the rows.
type Outcome struct {
	Revision   uint64
	Ready      bool            // once true, it stays so
	Snapshot   policy.Snapshot // the one that Statuses are of: its routes are in force, unless it has a blocker
	Statuses   []policy.Status
	Configured []*policy.Row
	Crossings  []policy.Crossing
}

// Loop is the one goroutine that plans, and puts each plan in force.
type Loop struct {
	Bridges   map[string]*bridge.Bridge
	Forwarder *forward.Forwarder
	Peers     func() Peers
	Commands  func() Commands
	// Enforce is given the lists of the mesh's users before Apply is given the routes that rely on them.
	Enforce func(*Compiled)
	Apply   func(*route.Table)
	Report  func([]policy.Status)
	Planned func() // is called after each plan
	Log     *zap.Logger

	wake     nudge.Chan
	compiled atomic.Pointer[Compiled]
	outcome  atomic.Pointer[Outcome]
	applied  *Compiled
	waiting  chan chan struct{} // see Sync
}

// NewLoop returns a loop whose fields are to be set before Run.
func NewLoop() *Loop {
	l := &Loop{wake: nudge.New(), waiting: make(chan chan struct{})}
	l.outcome.Store(&Outcome{})
	return l
}

// Replan asks for a new plan. It never blocks.
func (l *Loop) Replan() {
	l.wake.Send()
}

// Sync returns once a plan that was begun after the call is in force.
func (l *Loop) Sync(ctx context.Context) error {
	planned := make(chan struct{})
	select {
	case l.waiting <- planned:
		<-planned
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Set replaces the policies.
func (l *Loop) Set(compiled *Compiled) {
	l.compiled.Store(compiled)
	l.Replan()
}

// Outcome returns the last one.
func (l *Loop) Outcome() *Outcome { return l.outcome.Load() }

// polled holds the inputs that change without notice. They are cheap to read, so the loop compares them at every tick.
type polled struct {
	mesh     forward.State
	peers    Peers
	warnings map[string][]string
}

// Run plans until ctx ends. Nothing is put in force before the first Set, since no answer is not "no policies".
func (l *Loop) Run(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var last polled
	for {
		woken, planned := false, make(chan struct{})
		select {
		case planned = <-l.waiting:
			woken = true
		case <-l.wake:
			woken = true
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		now := polled{l.Forwarder.State(), l.Peers(), map[string][]string{}}
		for name, b := range l.Bridges {
			now.warnings[name] = b.Warnings()
		}
		if compiled := l.compiled.Load(); compiled != nil && (woken || !reflect.DeepEqual(now, last)) {
			l.step(Inputs{Compiled: compiled, Mesh: now.mesh, Peers: now.peers})
			l.Planned()
		}
		close(planned)
		last = now
	}
}

// plan adds the bridges' states to the inputs. They are large, so nothing keeps them beyond their use.
func (l *Loop) plan(in Inputs) Result {
	in.Bridges, in.Commands = map[string]bridge.State{}, l.Commands()
	for name, b := range l.Bridges {
		in.Bridges[name] = b.State()
	}
	return PlanInForce(in)
}

func (l *Loop) step(in Inputs) {
	result := l.plan(in)
	previous := l.Outcome()
	next := *previous
	if inForce := in.InForce(); inForce != nil {
		if in.Compiled != l.applied {
			l.Enforce(inForce)
			next.Crossings = inForce.Crossings(maxCrossings)
		}
		// Routes first: a copy under a filter that is about to go must already be needed by nobody,
		// and one under a new filter must find its row.
		l.Apply(result.Routes)
		for name, b := range l.Bridges {
			b.Want(result.Subscriptions[name])
		}
	}
	if in.Compiled != l.applied || !slices.Equal(result.Statuses, previous.Statuses) {
		if in.Compiled != l.applied {
			next.Snapshot, next.Configured = in.Snapshot, in.Configured
		}
		next.Revision, next.Statuses = next.Revision+1, result.Statuses
		l.logErrors(in.Compiled, previous.Statuses, next.Statuses)
		l.Report(next.Statuses)
	}
	next.Ready = next.Ready || in.Mesh.Connected && result.Settled
	l.applied = in.Compiled
	if next.Ready && !previous.Ready {
		l.Log.Info("ready", zap.Int("policies", len(in.Rules)))
	}
	l.outcome.Store(&next)
}

// logErrors logs each error that is new.
func (l *Loop) logErrors(compiled *Compiled, before, after []policy.Status) {
	known := map[[2]string]bool{}
	for _, s := range before {
		if s.State == policy.Error {
			known[[2]string{s.ID, s.Detail}] = true
		}
	}
	var names map[string]string
	for _, s := range after {
		if s.State != policy.Error || known[[2]string{s.ID, s.Detail}] {
			continue
		}
		if names == nil {
			names = compiled.Names()
		}
		known[[2]string{s.ID, s.Detail}] = true
		l.Log.Warn("not in force", zap.String(string(s.Kind), names[s.ID]), zap.String("cause", s.Detail))
	}
}

// Names returns what people call each row, rule and the workspace lists, by id.
func (c *Compiled) Names() map[string]string {
	names := map[string]string{c.Snapshot.Access.ID: "workspace lists"}
	for _, row := range slices.Concat(c.Snapshot.Rows, c.Configured) {
		names[row.ID] = row.Name()
	}
	for _, rule := range c.Renamings {
		names[rule.ID] = rule.SourceTopic
	}
	return names
}
