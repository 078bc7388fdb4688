package node

import (
	"context"
	"encoding/json"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/forward"
	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node/cluster"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// engine is the message path and what it rests on: the brokers, the mesh, and the state folder.
type engine struct {
	config    *config.Config
	log       *zap.Logger
	folder    *state.Folder
	spool     *spool.Spool
	cache     *cache.Cache
	ros       rosSide
	book      *tally.Book
	mesh      meshSide
	follower  *follower
	forwarder *forward.Forwarder
	cluster   *cluster.Cluster
	bridges   map[string]*bridge.Bridge
	source    *outbound.Source
	commands  map[string]*commandPath // by bridge
	notes     *delivery.Notes
	memory    *budget.Budget
}

// newEngine opens the state folder and connects to nothing. Observe sees each batch once it is judged.
func newEngine(cfg *config.Config, log *zap.Logger, claim bridge.Claim, replan func(), observe func(*message.Batch)) (_ *engine, err error) {
	e := &engine{
		config: cfg, log: log, book: tally.NewBook(), follower: &follower{log: log}, notes: new(delivery.Notes), memory: newBudget(),
		bridges: map[string]*bridge.Bridge{}, commands: map[string]*commandPath{},
	}
	e.follower.compiler, err = reconcile.NewCompiler(cfg)
	if err != nil {
		return nil, err
	}
	e.follower.compiler.AccessControl = func(table *policy.Table) (json.RawMessage, string) { return accessControl(cfg.Zenoh, table) }
	e.follower.store, err = OpenStore(cfg, log)
	if err != nil {
		return nil, err
	}
	e.mesh, err = openMesh(cfg)
	if err != nil {
		return nil, err
	}
	e.folder, err = state.Open(cfg.StateDir, cfg.NodeID)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			e.close()
		}
	}()
	e.follower.folder = e.folder
	if err := e.follower.recall(); err != nil {
		return nil, err
	}
	e.spool, err = spool.Open(cfg.StateDir, int64(cfg.Spool.MaxSize))
	if err != nil {
		return nil, err
	}
	lastRouter, err := state.Read[string](e.folder, "router")
	if err != nil {
		return nil, err
	}
	e.cluster, err = cluster.New(cluster.Options{Config: cfg, Folder: e.folder, Log: log, Bridges: e.bridges, Notes: e.notes, Changed: replan})
	if err != nil {
		return nil, err
	}
	changed := func() {
		replan()
		e.cluster.Wake()
	}
	if err := e.openROS(); err != nil {
		return nil, err
	}
	graph := e.ros.Graph
	e.cache, err = cache.Open(cache.Options{Folder: cfg.StateDir, MaxBytes: int64(cfg.Cache.MaxSize), Graph: graph, KeyScope: cfg.Zenoh.Scope, Changed: changed})
	if err != nil {
		return nil, err
	}
	brokers, outlets := map[string]cache.Broker{}, map[string]*outbound.Outlet{}
	var intakes []*delivery.Intake
	receive := e.receiver(observe)
	for _, settings := range cfg.Bridges {
		b, err := bridge.New(bridge.Options{
			Settings: settings, NodeID: cfg.NodeID, Claim: claim, MaxPayload: int(cfg.MaxMessageSize), BatchDelay: cfg.BatchDelay.Std(), Budget: e.memory,
			Records: bridge.Records{Folder: e.folder}, Others: e.cluster.Others(settings.Name), Receive: receive, Changed: changed, Log: log,
		})
		if err != nil {
			return nil, err
		}
		path, err := e.newCommandPath(b, changed)
		if err != nil {
			return nil, err
		}
		e.bridges[settings.Name], brokers[settings.Name] = b, seenBroker{b, e.ros.Seen}
		e.commands[settings.Name], outlets[settings.Name], intakes = path, path.outlet, append(intakes, &path.outlet.Intake)
	}
	e.forwarder = forward.New(forward.Options{
		Dialer: graph.Owners().CatchUp(e.mesh), KeyScope: cfg.Zenoh.Scope, Graph: graph, Shared: e.ros.Shared, Spool: e.spool, Cache: e.cache, Brokers: brokers, Book: e.book,
		Budget: e.memory, MaxMessage: int(cfg.MaxMessageSize), Outbound: intakes, Notes: e.notes, Log: log,
		Replan: func(ctx context.Context) error { return e.cluster.Replan(ctx) },
		Changed: func() {
			changed()
			e.source.Wake()
		},
		CatchUp: e.cluster.CatchUp, ReplayDelay: cfg.ReplayDelay.Std(), LastRouter: lastRouter,
		// If the write fails, the cost is one needless wait after the next start.
		SaveRouter: func(id string) { _ = state.Write(e.folder, "router", id) },
	})
	var inOrder []*outbound.Outlet
	for _, settings := range cfg.Bridges {
		inOrder = append(inOrder, outlets[settings.Name])
	}
	e.source = outbound.New(outbound.Options{
		Link: e.forwarder.Listening, Outlets: inOrder, KeyScope: cfg.Zenoh.Scope, MaxPayload: int(cfg.MaxMessageSize),
		BatchDelay: cfg.BatchDelay.Std(), Book: e.book, ROS: e.ros.ROS, Observe: observe, Pauses: e.forwarder.Pauses, Changed: changed,
	})
	e.ros.topics.OnChange = e.source.Resurvey
	e.cluster.Forwarder, e.cluster.Source, e.cluster.Outlets, e.cluster.Cache = e.forwarder, e.source, outlets, e.cache
	return e, e.warnOfOrphans()
}

// receiver returns what passes each batch from a broker to the part that its pool serves.
func (e *engine) receiver(observe func(*message.Batch)) func(*message.Batch) {
	return func(batch *message.Batch) {
		e.ros.Seen.Observe(batch)
		switch batch.Origin.Pool {
		case bridge.FeedPool:
			e.cache.Feed(batch)
		case bridge.AnswerPool:
			e.commands[batch.Origin.Bridge].caller.Receive(batch)
		default:
			e.forwarder.Receive(batch)
			observe(batch)
		}
	}
}

// enforce gives the embedded router the lists of the mesh's users, or has any other tested for them.
func (e *engine) enforce(compiled *reconcile.Compiled) {
	e.mesh.enforce(compiled.AccessControl)
	e.forwarder.Require(compiled.Digest)
}

// apply puts routes in force, in both directions.
func (e *engine) apply(table *route.Table) {
	routes := delivery.Bind(table, e.book)
	e.forwarder.Apply(routes)
	noting := e.ros.Seen.Wanted()
	e.source.Apply(routes)
	if !noting && e.ros.Seen.Wanted() {
		e.ros.recall.Send()
	}
}

// warnOfOrphans names the bridges that have left the configuration with sessions still on their broker.
func (e *engine) warnOfOrphans() error {
	records := bridge.Records{Folder: e.folder}
	names, err := records.Bridges()
	for _, name := range names {
		if record, _ := records.Load(name); e.bridges[name] == nil && len(record.Sessions) > 0 {
			e.log.Warn(`a bridge that is no longer configured still has sessions, which take a share until they expire: put it back and run "sluice retire"`,
				zap.String("bridge", name))
		}
	}
	return err
}
