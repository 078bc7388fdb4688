package statepub

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
)

const (
	postEvery    = time.Second
	postTimeout  = 5 * time.Second
	leaveTimeout = time.Second
)

// Options describes a Publisher.
type Options struct {
	Board   Board
	NodeID  int
	Report  func() Report
	Bridges []config.Bridge
	// Own reports whether a client id is one of Sluice's.
	Own func(clientID string) bool
	Log *zap.Logger
}

// Publisher is a node's side of the board.
type Publisher struct {
	options Options
	tap     *tap
	brokers []*broker
	leases  atomic.Pointer[[]string] // as last read; nil while the board is away
	peers   atomic.Pointer[peers]
	health  atomic.Pointer[report.Health]
	cleared chan clearing

	// These belong to the goroutine that posts.
	table     *table
	meter     *meter
	heartbeat journal[heartbeat]
	rows      journal[rowsRecord]
	clients   journal[ClientList]
	revision  uint64
}

type peers struct{ alive, absent []int }

// heartbeat is what a node posts in every round. Its report lacks the lists that have feeds of their own.
type heartbeat struct {
	Node    Report
	Full    bool
	LeftOut uint64
	Scans   []Scan
}

type rowsRecord struct {
	Statuses   []policy.Status
	Configured []policy.Row
	Crossings  []policy.Crossing
}

// NewPublisher returns a publisher that counts what it observes from now on, and posts once it runs.
func NewPublisher(options Options) *Publisher {
	board, node := options.Board, options.NodeID
	p := &Publisher{
		options: options, tap: newTap(), meter: newMeter(board, node), cleared: make(chan clearing, maxQueued),
		heartbeat: journal[heartbeat]{board: board, feed: Feed{node, heartbeatFeed}},
		rows:      journal[rowsRecord]{board: board, feed: Feed{node, rowsFeed}},
		clients:   journal[ClientList]{board: board, feed: Feed{node, clientsFeed}},
	}
	p.table = newTable(p.tap, board, node)
	for _, settings := range options.Bridges {
		p.brokers = append(p.brokers, &broker{Publisher: p, settings: settings, adapter: admin.New(settings)})
	}
	p.peers.Store(&peers{})
	p.health.Store(&report.Health{Kind: report.Redis, Name: "redis", Detail: "connecting"})
	return p
}

// Observe counts a batch's messages by topic. It never blocks, and keeps nothing of the batch.
func (p *Publisher) Observe(batch *message.Batch) {
	p.tap.observe(source{bridge: batch.Origin.Bridge}, batch)
}

// Health is how Redis did in the last round. It is empty without Redis.
func (p *Publisher) Health() []report.Health {
	if !p.options.Board.Shared() {
		return nil
	}
	return []report.Health{*p.health.Load()}
}

// Peers returns the other nodes as they were last seen on the board.
func (p *Publisher) Peers() (alive, absent []int) {
	last := p.peers.Load()
	return slices.Clone(last.alive), slices.Clone(last.absent)
}

// Run posts the node's state and carries out commands, until the context ends. A failing board does not end it.
func (p *Publisher) Run(ctx context.Context) {
	var group sync.WaitGroup
	for _, b := range p.brokers {
		group.Go(func() { b.adapter.Run(ctx) })
		group.Go(func() { b.listClients(ctx) })
		group.Go(func() { b.obey(ctx) })
	}
	for ticker := time.NewTicker(postEvery); ctx.Err() == nil; {
		if err := p.round(ctx); ctx.Err() == nil {
			p.setHealth(err)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = p.options.Board.Leave(leaving, p.options.NodeID) // the feeds expire anyway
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

func (p *Publisher) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	now, node := time.Now(), p.options.Report()
	p.table.advance(now)
	for range len(p.cleared) {
		clearing := <-p.cleared
		p.table.clearRetained(clearing.Bridge, clearing.Topic, clearing.at)
	}
	p.meter.advance(now, node)
	// Reading comes first, so that nothing is encoded for a board that is away.
	for _, step := range []func(context.Context) error{
		p.readBoard,
		func(ctx context.Context) error { return p.postRows(ctx, node) },
		p.meter.postAccounts, p.meter.postRates, p.postClients, p.table.postHistories, p.table.postTopics,
		func(ctx context.Context) error { return p.postHeartbeat(ctx, node) },
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *Publisher) readBoard(ctx context.Context) error {
	leases, err := p.options.Board.Leases(ctx)
	if err != nil {
		return err
	}
	p.leases.Store(&leases)
	p.table.watch(watchedTopics(leases))
	alive, absent, err := p.options.Board.Nodes(ctx)
	if err != nil {
		return err
	}
	self := func(node int) bool { return node == p.options.NodeID }
	p.peers.Store(&peers{slices.DeleteFunc(alive, self), slices.DeleteFunc(absent, self)})
	return nil
}

func (p *Publisher) leased(name string) bool {
	leases := p.leases.Load()
	return leases != nil && slices.Contains(*leases, name)
}

func (p *Publisher) postRows(ctx context.Context, node Report) error {
	changed := node.Revision != p.revision
	p.revision = node.Revision
	return p.rows.postWhole(ctx, changed, rowsRecord{node.Statuses, node.Configured, node.Crossings})
}

func (p *Publisher) postClients(ctx context.Context) error {
	var lists []ClientList
	changed := false
	for _, b := range p.brokers {
		changed = b.listChanged.Swap(false) || changed
		if list := b.list.Load(); list != nil {
			lists = append(lists, *list)
		}
	}
	return p.clients.postWhole(ctx, changed, lists...)
}

func (p *Publisher) postHeartbeat(ctx context.Context, node Report) error {
	node.NodeID, node.Statuses, node.Configured, node.Crossings, node.Accounts = p.options.NodeID, nil, nil, nil, nil
	beat := heartbeat{Node: node, Full: p.table.full(), LeftOut: p.table.leftOut}
	for _, b := range p.brokers {
		if scan := b.scan.Load(); scan != nil {
			beat.Scans = append(beat.Scans, scan.state())
		}
	}
	return p.heartbeat.postWhole(ctx, true, beat)
}
