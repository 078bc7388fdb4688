// Package cluster lets the nodes of an org find each other in the mesh, and carries out what the roster decides.
package cluster

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward"
	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node/roster"
)

const (
	// While there are other nodes, a step is due every tick, for the roster's time limits.
	tick, idleTick = 100 * time.Millisecond, 5 * time.Second
	retryTime      = 200 * time.Millisecond
	storedName     = "roster"
)

// Options describes a Cluster. The fields from Bridges on may be set after New, and before Run.
type Options struct {
	Config *config.Config
	Folder *state.Folder
	Log    *zap.Logger

	Bridges   map[string]*bridge.Bridge
	Forwarder *forward.Forwarder
	Source    *outbound.Source
	Outlets   map[string]*outbound.Outlet // by bridge
	Notes     *delivery.Notes
	Cache     *cache.Cache
	// Replan returns once the routes follow the bridges as they now stand.
	Replan func(context.Context) error
	// Ready reports whether the first policies are in force.
	Ready   func() bool
	Changed func() // View has a new answer; must not block
}

// Cluster is one node's part among the others. It is safe for concurrent use.
type Cluster struct {
	Options
	self             process
	sites            map[string]*site // by bridge
	wake             nudge.Chan
	word             atomic.Pointer[word]
	view             atomic.Pointer[View]
	leaving, passive atomic.Bool
	workers          sync.WaitGroup
	answering        errgroup.Group

	mutex   sync.Mutex
	line    *line // nil while cut off
	tried   bool  // the mesh has been tried once
	roster  roster.Roster
	hearsay map[int][]roster.Entry // by the node that told it
	tasks   map[task]context.CancelFunc
	saved   stored
	noted   []int // the nodes that Notes is kept for
	// acquired is when the node first took a session from another since it was last up to date. No note is about later messages.
	acquired time.Time
	stepped  chan struct{} // closed and replaced after each step
}

// stored is the roster in the state folder. Its JSON is a stored format.
type stored struct {
	Roster roster.Roster              `json:"roster"`
	Had    map[string][]bridge.Member `json:"had"` // this node's common sessions, by bridge
}

// New returns a cluster that knows the nodes which the last process knew.
func New(options Options) (*Cluster, error) {
	last, err := state.Read[stored](options.Folder, storedName)
	c := &Cluster{
		Options: options, self: process{options.Config.NodeID, time.Now().UnixNano()}, sites: map[string]*site{}, wake: nudge.New(),
		roster: maps.Collect(maps.All(last.Roster)), hearsay: map[int][]roster.Entry{}, tasks: map[task]context.CancelFunc{}, saved: last, stepped: make(chan struct{}),
	}
	c.answering.SetLimit(maxCalls)
	for _, settings := range options.Config.Bridges {
		c.sites[settings.Name] = newSite(c, settings, last.Had[settings.Name])
	}
	c.word.Store(&word{})
	c.view.Store(&View{Accompanied: slices.ContainsFunc(slices.Collect(maps.Values(c.roster)), isMate)})
	return c, err
}

// Others returns the other nodes as a bridge needs them.
func (c *Cluster) Others(bridge string) bridge.Others { return c.sites[bridge] }

// Wake says that a bridge or the forwarder stands differently. It never blocks.
func (c *Cluster) Wake() {
	for _, s := range c.sites {
		s.changed.Store(true)
	}
	c.wake.Send()
}

// SetPassive keeps the node from taking, or following, any common session.
func (c *Cluster) SetPassive(passive bool) {
	c.passive.Store(passive)
	c.Wake()
}

// Run takes part until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	for name, s := range c.sites {
		s.bridge, s.publisher.outlet = c.Bridges[name], c.Outlets[name]
		c.workers.Go(func() { s.reportProgress(ctx) })
	}
	var present *line // it outlasts a stall, in which the node counts as cut off
	for pause := time.Duration(0); c.wake.Wait(ctx, pause); {
		link, tried := c.Forwarder.ControlLink()
		if present != nil && (present.Doubt() != nil || link != nil && link != present.Link) {
			present.close()
			present = nil
		}
		revision := c.word.Load().Revision
		if present == nil && link != nil {
			present, _ = c.join(ctx, link)
			revision = 0
		}
		inSight := present
		if link == nil {
			inSight = nil
		}
		busy := c.step(ctx, inSight, tried)
		if now := c.word.Load().Revision; present != nil && now != revision {
			present.announce(c.self, now)
		}
		pause = idleTick
		if busy || present == nil {
			pause = tick
		}
	}
	if present != nil {
		present.close()
	}
	c.workers.Wait()
	_ = c.answering.Wait()
	_ = c.save()
}

// step reports whether time alone may make another necessary.
func (c *Cluster) step(ctx context.Context, l *line, tried bool) (busy bool) {
	report := roster.Report{Node: c.self.node, Started: c.self.started, Leaving: c.leaving.Load(), Seats: map[string]roster.Seat{}}
	report.Behind, report.Spooled = c.Forwarder.Backlog()
	for _, s := range c.sites {
		s.readStanding()
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if l != nil && c.line != l {
		l.joined = time.Now()
	}
	c.line, c.tried = l, c.tried || tried || l != nil
	if l != nil {
		c.follow(ctx, l)
		c.overhear()
		c.keepNotes()
	}
	if !report.Behind {
		c.acquired = time.Time{}
	}
	patient, accompanied := true, false
	for name, s := range c.sites {
		report.Seats[name] = s.step(ctx, report)
		report.Unsent = report.Unsent || s.unsent(report.Leaving)
		patient = patient && s.deepWindow()
		accompanied = accompanied || slices.ContainsFunc(s.mates, func(mate roster.Mate) bool { return l == nil || mate.Presence == roster.Live })
		busy = busy || len(s.mates) > 0 || s.unsettled()
	}
	c.Forwarder.SetPatient(patient && accompanied && !report.Leaving)
	c.publish(report)
	c.show()
	if !reflect.DeepEqual(c.toStore(), c.saved) {
		c.start(ctx, task{kind: "save"}, func(ctx context.Context) error {
			nudge.Sleep(ctx, tick) // which gathers the changes of a handover
			return c.save()
		})
	}
	close(c.stepped)
	c.stepped = make(chan struct{})
	return busy || report.Behind
}

// overhear takes in what the running nodes know of those that are away.
func (c *Cluster) overhear() {
	for teller, entries := range c.hearsay {
		if c.presence(teller) != roster.Live {
			delete(c.hearsay, teller)
			continue
		}
		for _, entry := range entries {
			if entry.Node != c.self.node && c.presence(entry.Node) != roster.Live {
				c.roster.Overhear(teller, entry)
			}
		}
	}
}

// keepNotes has a note kept for each mate that may hold messages which are older than those that now come here.
func (c *Cluster) keepNotes() {
	var nodes []int
	for _, node := range slices.Sorted(maps.Keys(c.roster)) {
		entry, s := c.roster[node], c.line.sightings[node]
		away := c.presence(node) != roster.Live || !s.heard
		if isMate(entry) && (entry.Behind || entry.Spooled || entry.Unsent || away && !entry.Leaving) {
			nodes = append(nodes, node)
		}
	}
	if !slices.Equal(nodes, c.noted) {
		c.noted = nodes
		c.Notes.Keep(nodes)
	}
}

// publish makes a report the node's word, under a new revision if it says something new.
func (c *Cluster) publish(report roster.Report) {
	last, next := c.word.Load(), &word{Report: report}
	for _, node := range slices.Sorted(maps.Keys(c.roster)) {
		if c.line != nil && c.presence(node) != roster.Live && isMate(c.roster[node]) {
			next.Away = append(next.Away, c.roster[node])
		}
	}
	next.Revision = last.Revision
	if !reflect.DeepEqual(last, next) {
		next.Revision++
		c.word.Store(next)
	}
}

// toStore needs the mutex. A node that knows no other has nothing to remember.
func (c *Cluster) toStore() stored {
	if len(c.roster) == 0 {
		return stored{}
	}
	next := stored{Roster: maps.Clone(c.roster), Had: map[string][]bridge.Member{}}
	for name, s := range c.sites {
		next.Had[name] = s.custodian.Had()
	}
	return next
}

// save writes the roster. A failure shows in the disk's health.
func (c *Cluster) save() error {
	c.mutex.Lock()
	next := c.toStore()
	unchanged := reflect.DeepEqual(next, c.saved)
	c.mutex.Unlock()
	if unchanged {
		return nil
	}
	if err := state.Write(c.Folder, storedName, next); err != nil {
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.saved = next
	return nil
}

// A task names some work in the background, of which only one runs at a time.
type task struct {
	kind, bridge string
	subject      int
}

// start needs the mutex. Work that fails stays under way for a moment, so that the next step does not repeat it at once.
func (c *Cluster) start(ctx context.Context, name task, work func(context.Context) error) {
	if c.tasks[name] != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	c.tasks[name] = cancel
	c.workers.Go(func() {
		defer cancel()
		if work(ctx) != nil {
			nudge.Sleep(ctx, retryTime)
		}
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(c.tasks, name)
		c.wake.Send()
	})
}

// await returns once a condition holds, which is tried under the mutex after each step.
func (c *Cluster) await(ctx context.Context, holds func() bool) error {
	for {
		c.mutex.Lock()
		stepped := c.stepped
		c.mutex.Unlock()
		c.wake.Send()
		select {
		case <-stepped:
		case <-ctx.Done():
			return ctx.Err()
		}
		c.mutex.Lock()
		done := holds()
		c.mutex.Unlock()
		if done {
			return nil
		}
		nudge.Sleep(ctx, 2*time.Millisecond)
	}
}
