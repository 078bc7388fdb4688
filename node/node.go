package node

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/forward/explain"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node/metrics"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/status"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// node is a running bridge: the engine, and all that plans for it and reports on it.
type node struct {
	*engine
	loop       *reconcile.Loop
	publisher  *statepub.Publisher
	reporter   *status.Reporter // nil without Supabase
	knownNodes atomic.Pointer[[]supabase.Node]
	started    time.Time
}

// Run is "sluice run". It returns an error only for what stops the start, or for sessions that are another folder's.
// A generated token is shown on out.
func Run(ctx context.Context, cfg *config.Config, log *zap.Logger, out io.Writer) error {
	tuneRuntime()
	backend, err := openLiveState(cfg)
	if err != nil {
		return err
	}
	defer backend.Close()
	n := &node{loop: reconcile.NewLoop(), started: time.Now().UTC()}
	claim := bridge.ClaimOwn
	if cfg.Adopt {
		claim = bridge.ClaimAlways
	}
	n.engine, err = newEngine(cfg, log, claim, n.loop.Replan, func(batch *message.Batch) { n.publisher.Observe(batch) })
	if err != nil {
		return err
	}
	defer n.close()
	n.publisher = n.newPublisher(backend)
	n.follower.nodes, n.follower.cluster = view.New(backend), n.cluster
	n.wireLoop()
	ctx, refused := context.WithCancelCause(ctx)
	defer refused(nil)

	web, err := listen(cfg, log, out)
	if err != nil {
		return err
	}
	// Without this file, "sluice policy list" only lacks the statuses, so a full disk does not stop the start.
	removeLocalAPI, _ := state.WriteLocalAPI(cfg.StateDir, web.localAPI())
	defer removeLocalAPI()
	web.mount(n.follower, backend, n.report, func() policy.Snapshot { return n.loop.Outcome().Snapshot }, n.forwarder.Routes, n.explain)
	web.routes.Handle("GET /metrics", metrics.Handler(n.report, n.bridges))
	web.routes.Handle("GET "+BackupPath, web.backupHandler())
	web.ready = func() bool { return ctx.Err() == nil && n.loop.Outcome().Ready && n.cluster.View().Joined }
	log.Info("starting", zap.String("version", Version), zap.Int("node_id", cfg.NodeID), zap.String("console", web.url))

	// The probes and the metrics answer until the last message is settled, and a handover needs plans.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	workers.Go(func() { web.serve(serving) })
	workers.Go(func() { n.follower.run(ctx) })
	workers.Go(func() { n.loop.Run(serving) })
	workers.Go(func() { n.publisher.Run(ctx) })
	workers.Go(func() { n.recallTopics(ctx, backend) })
	for _, b := range n.bridges {
		workers.Go(func() { admin.WatchDrops(ctx, b.Settings, b.CountDrops) })
	}
	if n.reporter != nil {
		workers.Go(func() { n.reporter.Run(ctx) })
		workers.Go(func() { n.watchPeers(ctx) })
	}
	n.run(ctx, refused)
	stopServing()
	workers.Wait()
	log.Info("stopped")
	return claimError(ctx)
}

// claimError returns the failed claim that ended a context, if one did.
func claimError(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, bridge.ErrNotOurs) {
		return cause
	}
	return nil
}

func (n *node) wireLoop() {
	n.follower.apply = n.loop.Set
	n.loop.Bridges, n.loop.Forwarder, n.loop.Commands, n.loop.Peers, n.loop.Log = n.bridges, n.forwarder, n.commandState, n.peers, n.log
	n.loop.Enforce, n.loop.Apply = n.enforce, n.apply
	n.loop.Planned, n.cluster.Replan, n.cluster.Ready = n.cluster.Wake, n.loop.Sync, func() bool { return n.loop.Outcome().Ready }
	n.loop.Report = func([]policy.Status) {}
	if store := n.follower.store.Supabase; store != nil {
		n.reporter = status.NewReporter(store, n.config.NodeID, n.log)
		n.loop.Report = n.reporter.Set
	}
}

func (n *node) explain(_ context.Context, question report.Question) (report.Explanation, error) {
	routes := n.forwarder.Routes()
	if routes == nil {
		return report.Explanation{}, errNoPolicies
	}
	return ask(n.config, explain.Explainer{Routes: routes, Catalog: n.follower.compiler.Catalog, KeyScope: n.config.Zenoh.Scope}, question)
}
