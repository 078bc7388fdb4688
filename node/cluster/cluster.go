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
	brokers          map[string]*brokerState // by bridge
	wake             nudge.Chan
	ownReport        atomic.Pointer[fullReport]
	view             atomic.Pointer[View]
	leaving, passive atomic.Bool
	workers          sync.WaitGroup
	answering        errgroup.Group

	mutex   sync.Mutex
	control *controlLink // nil while cut off
	tried   bool         // the mesh has been tried once
	roster  roster.Roster
	relayed map[int][]roster.Entry // what running nodes know of those that are away, by the node that said it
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
		Options: options, self: process{options.Config.NodeID, time.Now().UnixNano()}, brokers: map[string]*brokerState{}, wake: nudge.New(),
		roster: maps.Collect(maps.All(last.Roster)), relayed: map[int][]roster.Entry{}, tasks: map[task]context.CancelFunc{}, saved: last, stepped: make(chan struct{}),
	}
	c.answering.SetLimit(maxCalls)
	for _, settings := range options.Config.Bridges {
		c.brokers[settings.Name] = newBrokerState(c, settings, last.Had[settings.Name])
	}
	c.ownReport.Store(&fullReport{})
	c.view.Store(&View{Accompanied: slices.ContainsFunc(slices.Collect(maps.Values(c.roster)), isMate)})
	return c, err
}

// Others returns the other nodes as a bridge needs them.
func (c *Cluster) Others(bridge string) bridge.Others { return c.brokers[bridge] }

// Wake says that a bridge or the forwarder stands differently. It never blocks.
func (c *Cluster) Wake() {
	for _, s := range c.brokers {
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
	for name, s := range c.brokers {
		s.bridge, s.publisher.outlet = c.Bridges[name], c.Outlets[name]
		c.workers.Go(func() { s.reportProgress(ctx) })
	}
	var present *controlLink // it outlasts a stall, in which the node counts as cut off
	for pause := time.Duration(0); c.wake.Wait(ctx, pause); {
		link, tried := c.Forwarder.ControlLink()
		if present != nil && (present.Doubt() != nil || link != nil && link != present.Link) {
			present.close()
			present = nil
		}
		revision := c.ownReport.Load().Revision
		if present == nil && link != nil {
			present, _ = c.join(ctx, link)
			revision = 0
		}
		inSight := present
		if link == nil {
			inSight = nil
		}
		busy := c.step(ctx, inSight, tried)
		if now := c.ownReport.Load().Revision; present != nil && now != revision {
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
func (c *Cluster) step(ctx context.Context, l *controlLink, tried bool) (busy bool) {
	report := roster.Report{Node: c.self.node, Started: c.self.started, Leaving: c.leaving.Load(), Brokers: map[string]roster.BrokerReport{}}
	report.Behind, report.Spooled = c.Forwarder.Backlog()
	for _, s := range c.brokers {
		s.readStanding()
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if l != nil && c.control != l {
		l.joined = time.Now()
	}
	c.control, c.tried = l, c.tried || tried || l != nil
	if l != nil {
		c.follow(ctx, l)
		c.mergeRelayed()
		c.keepNotes()
	}
	patient, accompanied := true, false
	for name, s := range c.brokers {
		report.Brokers[name] = s.step(ctx, report)
		report.Unsent = report.Unsent || s.unsent(report.Leaving)
		patient = patient && s.deepWindow()
		accompanied = accompanied || slices.ContainsFunc(s.mates, func(mate roster.Mate) bool { return l == nil || mate.Presence == roster.Live })
		busy = busy || len(s.mates) > 0 || s.unsettled()
	}
	if !report.Behind {
		c.acquired = time.Time{}
	}
	c.Forwarder.SetPatient(patient && accompanied && !report.Leaving)
	c.setReport(report)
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

// mergeRelayed takes in what the running nodes know of those that are away.
func (c *Cluster) mergeRelayed() {
	for sender, entries := range c.relayed {
		if c.presence(sender) != roster.Live {
			delete(c.relayed, sender)
			continue
		}
		for _, entry := range entries {
			if entry.Node != c.self.node && c.presence(entry.Node) != roster.Live {
				c.roster.MergeRelayed(sender, entry)
			}
		}
	}
}

// setReport stores what other nodes get when they ask, under a new revision if it says something new.
func (c *Cluster) setReport(report roster.Report) {
	last, next := c.ownReport.Load(), &fullReport{Report: report}
	for _, node := range slices.Sorted(maps.Keys(c.roster)) {
		if c.control != nil && c.presence(node) != roster.Live && isMate(c.roster[node]) {
			next.Away = append(next.Away, c.roster[node])
		}
	}
	next.Revision = last.Revision
	if !reflect.DeepEqual(last, next) {
		next.Revision++
		c.ownReport.Store(next)
	}
}

// toStore needs the mutex. A node that knows no other has nothing to remember.
func (c *Cluster) toStore() stored {
	if len(c.roster) == 0 {
		return stored{}
	}
	next := stored{Roster: maps.Clone(c.roster), Had: map[string][]bridge.Member{}}
	for name, s := range c.brokers {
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
