package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// Retire is "sluice retire". It connects as the node, unsubscribes, forwards what
// the broker and the spool still hold for it, and ends its sessions. It can be run again if it is cut short.
func Retire(ctx context.Context, cfg *config.Config, log *zap.Logger) (forwarded uint64, err error) {
	backend, err := openLiveState(cfg)
	if err != nil {
		return 0, err
	}
	defer backend.Close()
	e, err := newEngine(cfg, log, bridge.ClaimIdle, func() {}, func(*message.Batch) {})
	if err != nil {
		return 0, err
	}
	defer e.close()
	if err := e.refuseIfAlive(ctx, backend); err != nil {
		return 0, err
	}
	e.follower.apply, e.follower.nodes = func(*reconcile.Compiled) {}, view.New(backend)
	e.follower.load(ctx)
	compiled := e.follower.compiled.Load()
	if compiled == nil || compiled.InForce() == nil {
		return 0, fmt.Errorf("the policies are needed to forward what is left: %s", e.follower.trouble())
	}

	// The routes stay as they were while the subscriptions go. They follow only what the routers turn out to enforce.
	in := reconcile.Inputs{Compiled: compiled, Bridges: map[string]bridge.State{}}
	for name, b := range e.bridges {
		in.Bridges[name] = b.State()
	}
	plan := reconcile.PlanInForce(in)
	e.enforce(compiled.InForce())
	e.apply(plan.Routes)
	var planning sync.Mutex
	e.cluster.Ready = func() bool { return false }
	e.cluster.Replan = func(context.Context) error {
		planning.Lock()
		defer planning.Unlock()
		in.Mesh = e.forwarder.State()
		e.apply(reconcile.PlanInForce(in).Routes)
		return nil
	}
	e.cluster.SetPassive(true)
	for name, b := range e.bridges {
		b.Assume(formerly(plan.Subscriptions[name], b.Settings)) // the node's own record may be lost with its disk
		b.Want(nil)
	}
	forwarded, err = e.drain(ctx)
	if err != nil {
		return forwarded, err
	}
	err = transport.Retire(ctx, backend, cfg.NodeID)
	if store := e.follower.store.Supabase; store != nil {
		err = errors.Join(err, store.Retire(ctx, cfg.NodeID))
	}
	return forwarded, err
}

// formerly returns the subscriptions as a node of the first release had them, all on its own sessions.
func formerly(subscriptions []bridge.Subscription, settings config.Bridge) []bridge.Subscription {
	for i, s := range subscriptions {
		if s.Common && !strings.HasPrefix(s.Text, "$") && settings.Shared != config.ShareNever {
			subscriptions[i].Text = "$share/" + settings.Group + "/" + s.Text
		}
		subscriptions[i].Common = false
	}
	return subscriptions
}

func (e *engine) refuseIfAlive(ctx context.Context, backend transport.Backend) error {
	roster, err := backend.Roster(ctx)
	alive := slices.Contains(roster.Alive, e.config.NodeID)
	if store := e.follower.store.Supabase; store != nil && err == nil {
		nodes, failure := store.Nodes(ctx)
		err = failure
		for _, node := range nodes {
			alive = alive || node.ID == e.config.NodeID && node.Alive
		}
	}
	if alive {
		return e.stillRunning()
	}
	return err
}

func (e *engine) stillRunning() error {
	return fmt.Errorf("node %d is running, or was a moment ago: stop it first", e.config.NodeID)
}

func (e *engine) drain(ctx context.Context) (forwarded uint64, err error) {
	running, stop := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		e.run(running, stop)
	}()
	defer func() {
		stop(nil)
		<-stopped
	}()
	// The common sessions are the other nodes' too, so only the last node ends them.
	if alone, err := e.cluster.Alone(running); err == nil && alone {
		e.cluster.SetPassive(false)
	} else if err == nil {
		for _, b := range e.bridges {
			b.Disown()
		}
	}
	for {
		var sessions int
		var queued uint64
		idle := true
		for _, b := range e.bridges {
			sessions, idle = sessions+b.Sessions(), idle && b.Idle()
		}
		forwarded = 0
		for _, account := range e.book.Accounts() {
			forwarded, queued = forwarded+account.Forwarded, queued+account.Queued
		}
		if idle && queued == 0 {
			return forwarded, nil
		}
		if claimError(running) != nil {
			return forwarded, e.stillRunning()
		}
		if !nudge.Sleep(ctx, 50*time.Millisecond) {
			return forwarded, fmt.Errorf("%d sessions and %d messages are left, and nothing is lost: mend what the log names, or any row in error, and run it again", sessions, queued)
		}
	}
}
