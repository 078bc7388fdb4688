// Package statepub posts a node's live state for the consoles.
//
// The state flows one way. Package traffic samples the messages; a Publisher posts that, with the
// node's Report, to feeds in package transport; and package view merges the feeds of all nodes.
// Package stale finds the topics that have fallen silent.
// Package command goes from a console to a node, package trace follows single messages, and package status writes statuses to the policy store.
package statepub

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/stale"
	"github.com/sluice-bridge/sluice/statepub/trace"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

const leaveTimeout = time.Second

// Options describes a Publisher.
type Options struct {
	Backend transport.Backend
	// Unread leaves out the feeds that grow with the rows, where the only console has the Report itself.
	Unread  bool
	NodeID  int
	Report  func() Report
	Bridges []config.Bridge
	Book    *tally.Book
	// Routes returns the table in force, or nil before the first.
	Routes func() *route.Table
	Mesh   command.Mesh
	// StateDir keeps the stale topics and the brokers' clients across a restart. Empty keeps nothing.
	StateDir string
	// Own reports whether a client id is one of Sluice's.
	Own func(clientID string) bool
	Log *zap.Logger
}

// Publisher posts one node's state, and runs the executors of its commands.
type Publisher struct {
	options    Options
	sampler    *traffic.Sampler
	watch      *stale.Watch
	executors  []*command.Executor
	leases     atomic.Pointer[[]string] // as last read; nil while the backend is away
	leasesRead nudge.Chan
	peers      atomic.Pointer[transport.Roster]
	health     atomic.Pointer[report.Health]

	// These belong to the goroutine that posts.
	meter          *traffic.Meter
	heartbeat      *transport.Writer[Heartbeat]
	rows           *transport.Writer[RowsRecord]
	clients        *transport.Writer[*command.ClientList]
	postedRevision uint64
	postedClients  []*command.ClientList
}

// NewPublisher returns a publisher that counts what it observes from now on, and posts once it runs.
func NewPublisher(options Options) *Publisher {
	backend, node := options.Backend, options.NodeID
	p := &Publisher{
		options: options, sampler: traffic.NewSampler(backend, node, options.Book), leasesRead: nudge.New(), meter: traffic.NewMeter(backend, node),
		heartbeat: transport.NewWriter[Heartbeat](backend, transport.Feed{Node: node, Name: transport.HeartbeatFeed}),
		rows:      transport.NewWriter[RowsRecord](backend, transport.Feed{Node: node, Name: transport.RowsFeed}),
		clients:   transport.NewWriter[*command.ClientList](backend, transport.Feed{Node: node, Name: transport.ClientsFeed}),
	}
	p.rows.PerChunk, p.meter.RatesOnly = 1, options.Unread
	var err error
	p.watch, err = stale.New(stale.Options{Backend: backend, Node: node, Topics: p.sampler, Book: options.Book, StateDir: options.StateDir})
	if err != nil {
		options.Log.Warn("stale topics were forgotten", zap.Error(err))
	}
	for _, settings := range options.Bridges {
		p.executors = append(p.executors, command.NewExecutor(command.Options{
			Backend: backend, Bridge: settings, StateDir: options.StateDir, Sampler: p.sampler, Watch: p.watch,
			Routes: options.Routes, Mesh: options.Mesh, Leased: p.leased, Own: options.Own, Log: options.Log,
		}))
	}
	p.peers.Store(&transport.Roster{})
	p.health.Store(&report.Health{Kind: report.Redis, Name: "redis", Detail: "connecting"})
	return p
}

// Observe counts a batch's messages by topic. It never blocks, and keeps nothing of the batch.
func (p *Publisher) Observe(batch *message.Batch) { p.sampler.Observe(batch) }

// Health is how Redis did in the last round. It is empty without Redis.
func (p *Publisher) Health() []report.Health {
	if !p.options.Backend.Shared() {
		return nil
	}
	return []report.Health{*p.health.Load()}
}

// Rates returns what this node has measured, or nil before its first round. They need no backend.
func (p *Publisher) Rates() *traffic.Rates { return p.meter.Rates() }

// Peers returns the other nodes as the roster last listed them.
func (p *Publisher) Peers() (alive, absent []int) {
	last := p.peers.Load()
	return slices.Clone(last.Alive), slices.Clone(last.Absent)
}

// Run posts the node's state and carries out commands, until the context ends. A failing backend does not end it.
func (p *Publisher) Run(ctx context.Context) {
	var group sync.WaitGroup
	for _, executor := range p.executors {
		group.Go(func() { executor.Run(ctx) })
	}
	group.Go(func() {
		trace.Tracer{Backend: p.options.Backend, Node: p.options.NodeID, Book: p.options.Book, Leases: p.lastLeases, Changed: p.leasesRead}.Run(ctx)
	})
	for ticker := time.NewTicker(transport.PostEvery); ctx.Err() == nil; {
		if err := p.Post(ctx); ctx.Err() == nil {
			p.setHealth(err)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	p.saveWatch(true)
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = p.options.Backend.Leave(leaving, p.options.NodeID) // the feeds expire anyway
	group.Wait()
}

func (p *Publisher) setHealth(err error) {
	health := report.Health{Kind: report.Redis, Name: "redis", OK: err == nil}
	if err != nil {
		health.Detail = err.Error()
		p.leases.Store(nil)
	}
	switch before := p.health.Swap(&health); {
	case !health.OK && (before.OK || before.Detail == "connecting"):
		p.options.Log.Warn("the console's live state is not being shared; forwarding goes on", zap.Error(err))
	case health.OK && !before.OK && before.Detail != "connecting":
		p.options.Log.Info("live state is being shared again")
	}
}

// Post makes one round: it reads the leases and the roster, and brings every feed up to date. Run calls it.
func (p *Publisher) Post(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, transport.PostTimeout)
	defer cancel()
	now, node := time.Now(), p.options.Report()
	p.sampler.Advance(now)
	p.meter.Advance(now, node.Accounts, node.Spool.Messages)
	// Reading comes first, so that nothing is encoded for a backend that is away.
	err := p.readLeasesAndPeers(ctx)
	p.watchSilence(ctx, now, node, err == nil)
	if err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{
		func(ctx context.Context) error { return p.postRows(ctx, node) },
		p.meter.Post, p.postClients, p.sampler.Post, p.watch.Post,
		func(ctx context.Context) error { return p.postHeartbeat(ctx, node) },
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return p.options.Backend.Announce(ctx, p.options.NodeID)
}

func (p *Publisher) readLeasesAndPeers(ctx context.Context) error {
	leases, err := p.options.Backend.Leases(ctx)
	if err != nil {
		return err
	}
	p.leases.Store(&leases)
	p.leasesRead.Send()
	p.sampler.Follow(leases)
	roster, err := p.options.Backend.Roster(ctx)
	if err != nil {
		return err
	}
	self := func(node int) bool { return node == p.options.NodeID }
	p.peers.Store(&transport.Roster{Alive: slices.DeleteFunc(roster.Alive, self), Absent: slices.DeleteFunc(roster.Absent, self), OtherFormat: roster.OtherFormat})
	return nil
}

func (p *Publisher) lastLeases() []string { return *cmp.Or(p.leases.Load(), new([]string)) }

func (p *Publisher) leased(name string) bool { return slices.Contains(p.lastLeases(), name) }

func (p *Publisher) postRows(ctx context.Context, node Report) error {
	if p.options.Unread {
		return nil
	}
	changed := node.Revision != p.postedRevision
	p.postedRevision = node.Revision
	records := []RowsRecord{{Configured: node.Configured, Crossings: node.Crossings}}
	for statuses := range slices.Chunk(node.Statuses, transport.ChunkRecords) {
		records = append(records, RowsRecord{Statuses: statuses})
	}
	return p.rows.PostWhole(ctx, changed, records...)
}

func (p *Publisher) postClients(ctx context.Context) error {
	var lists []*command.ClientList
	for _, executor := range p.executors {
		if list := executor.Clients(); list != nil {
			lists = append(lists, list)
		}
	}
	changed := !slices.Equal(lists, p.postedClients)
	p.postedClients = lists
	return p.clients.PostWhole(ctx, changed, lists...)
}

func (p *Publisher) postHeartbeat(ctx context.Context, node Report) error {
	node.NodeID, node.Statuses, node.Configured, node.Crossings, node.Accounts = p.options.NodeID, nil, nil, nil, nil
	node.Rates = nil
	beat := Heartbeat{Node: node, Full: p.sampler.Full(), LeftOut: p.sampler.LeftOut()}
	for _, executor := range p.executors {
		if scan, found := executor.Scan(); found {
			beat.Scans = append(beat.Scans, scan)
		}
	}
	return p.heartbeat.PostWhole(ctx, true, beat)
}
