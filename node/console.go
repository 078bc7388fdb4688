package node

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// RunConsole is "sluice console": the pages and the API, from the policy store and Redis alone.
func RunConsole(ctx context.Context, cfg *config.Config, log *zap.Logger, out io.Writer) (err error) {
	if !cfg.Redis.URL.Set() {
		return errors.New(`a console on its own sees the nodes through Redis: set url under [redis], or use the console that "sluice run" serves`)
	}
	limitHeap()
	var workspace atomic.Pointer[Workspace]
	f := &follower{log: log}
	f.apply = func(compiled *reconcile.Compiled) {
		if inForce := compiled.InForce(); inForce != nil {
			workspace.Store(&Workspace{inForce, f.compiler.Catalog})
		}
	}
	f.compiler, err = reconcile.NewCompiler(cfg)
	if err != nil {
		return err
	}
	f.store, err = OpenStore(cfg, log)
	if err != nil {
		return err
	}
	backend, err := openLiveState(cfg)
	if err != nil {
		return err
	}
	defer backend.Close()
	f.nodes = view.New(backend)
	web, err := listen(cfg, log, out)
	if err != nil {
		return err
	}
	web.ready = func() bool { return ctx.Err() == nil } // it is of most use when the rest is down
	web.mount(f, backend, nil, f.latest, nil, func(_ context.Context, question report.Question) (report.Explanation, error) {
		if current := workspace.Load(); current != nil {
			return current.Explain(question)
		}
		return report.Explanation{}, errNoPolicies
	})
	log.Info("starting", zap.String("version", Version), zap.String("console", web.url))
	var workers sync.WaitGroup
	workers.Go(func() { f.run(ctx) })
	web.serve(ctx)
	workers.Wait()
	return nil
}
