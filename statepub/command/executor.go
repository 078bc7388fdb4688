package command

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/stale"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// Options describes an Executor.
type Options struct {
	Backend transport.Backend
	Bridge  config.Bridge
	// StateDir keeps what is known of the clients across a restart, unless it is empty.
	StateDir string
	// Sampler gets what a scan sees.
	Sampler *traffic.Sampler
	Watch   *stale.Watch
	// Routes returns the table in force, or nil before the first.
	Routes func() *route.Table
	Mesh   Mesh
	// Leased reports whether a lease held when the node last read them.
	Leased func(name string) bool
	// Own reports whether a client id is one of Sluice's.
	Own func(clientID string) bool
	Log *zap.Logger
}

// Executor carries out the commands for one bridge, and keeps the list of its broker's clients.
type Executor struct {
	Options
	adapter admin.Adapter
	list    atomic.Pointer[ClientList]
	scan    atomic.Pointer[scan]
}

// NewExecutor returns an executor that does nothing until it runs.
func NewExecutor(options Options) *Executor {
	return &Executor{Options: options, adapter: admin.New(options.Bridge, options.StateDir)}
}

// Run returns when the context ends. A failing backend or broker does not end it.
func (e *Executor) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { e.adapter.Run(ctx) })
	group.Go(func() { e.listClients(ctx) })
	e.serve(ctx)
}

// serve carries out the bridge's commands, one at a time. Those in the mesh may wait for a device, so they run beside the others.
func (e *Executor) serve(ctx context.Context) {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer e.endScan()
	inMesh := make(chan struct{}, maxInMesh)
	for ctx.Err() == nil {
		item, err := e.Backend.Pop(ctx, commandQueue(e.Bridge.Name))
		if err != nil {
			nudge.Sleep(ctx, transport.PostEvery)
		}
		if item == nil {
			continue
		}
		switch c, err := transport.Decode[command](item); {
		case err != nil:
			e.Log.Warn("a console command went unanswered", zap.Error(err))
		case c.InMesh == nil:
			e.answer(ctx, c, e.execute(ctx, c))
		case len(inMesh) == maxInMesh:
			e.answer(ctx, c, outcome{Error: errBusy.Error()})
		default:
			inMesh <- struct{}{}
			waiting.Go(func() {
				result := e.execute(ctx, c)
				<-inMesh
				e.answer(ctx, c, result)
			})
		}
	}
}

// answer is sent by a node that is stopping too, so that its caller need not wait.
func (e *Executor) answer(ctx context.Context, c command, result outcome) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transport.PostTimeout)
	defer cancel()
	item, err := transport.Encode(result)
	if err == nil {
		err = e.Backend.Push(ctx, outcomeQueue(c.ID), item)
	}
	if err != nil {
		e.Log.Warn("a console command went unanswered", zap.Error(err))
	}
}

func (e *Executor) execute(running context.Context, c command) (result outcome) {
	ctx, cancel := context.WithTimeout(running, c.within())
	defer cancel()
	var err error
	switch {
	case time.Since(c.Sent) > transport.QueueLife: // its sender could not withdraw it
		err = errors.New("the command is too old, so nothing was done: try again, and check the clocks of the console and the node")
	case c.Publish != nil:
		err = e.publish(ctx, *c.Publish)
	case c.InMesh != nil:
		result.Sent, err = e.sendInMesh(ctx, *c.InMesh)
	case c.Scan != "":
		result.Scan, err = e.startScan(ctx, running, c)
	case c.Dismiss != "":
		filter := topic.NewIndex([]string{c.Dismiss})
		result.Dismissed = e.Watch.Dismiss(e.Bridge.Name, func(name string) bool { return filter.Best([]byte(name)) != topic.None })
	default:
		for _, id := range c.Kick {
			result.Kicked = append(result.Kicked, e.kick(ctx, id, c.Force))
		}
	}
	result.setError(err)
	return result
}

func (e *Executor) kick(ctx context.Context, id string, force bool) Kicked {
	if e.isSluice(id) {
		return Kicked{ID: id, Error: "it is a connection of Sluice, whose session holds messages that have yet to be forwarded: stop or retire that node instead"}
	}
	if err := e.adapter.Kick(ctx, id, force); err != nil {
		return Kicked{id, err.Error(), errors.Is(err, admin.ErrUnconfirmed)}
	}
	return Kicked{ID: id}
}

// sluiceID is the form of the client id of any org's session, and of any connection under the default prefix.
var sluiceID = regexp.MustCompile(`:ingress:\w+:\d+:\d+$|^sluice-[^:]+:.+:.+:`)

func (e *Executor) isSluice(id string) bool { return e.Own(id) || sluiceID.MatchString(id) }

func (e *Executor) publish(ctx context.Context, m bridge.Publication) error {
	conn, err := bridge.Visit(ctx, e.Bridge, "publish", nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Publish(ctx, m); err != nil {
		return err
	}
	if m.Retain && len(m.Payload) == 0 {
		// The message is out, so a failure here is not the command's. The topic then shows as retained until a scan.
		_ = traffic.AnnounceClearing(ctx, e.Backend, e.Bridge.Name, m.Topic, time.Now())
	}
	return nil
}
