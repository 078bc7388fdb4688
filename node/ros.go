package node

import (
	"cmp"
	"context"
	"path/filepath"
	"strconv"

	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/counter"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// rosSide is the ROS graph, with what the node stores about it and shares with the others.
type rosSide struct {
	outbound.ROS
	stores        []*owners.Store
	topics, marks *owners.Table
	recall        nudge.Chan // topics are being noted from now on
}

func (e *engine) openROS() error {
	var exchanges []*owners.Exchange
	for _, table := range [...]struct{ file, subject string }{{"names.db", strconv.Itoa(e.config.ROS2.DomainID)}, {"seen.db", "seen"}, {"counters.db", "counters"}} {
		store, err := owners.Open(filepath.Join(e.config.StateDir, table.file))
		if err != nil {
			return err
		}
		e.ros.stores, exchanges = append(e.ros.stores, store), append(exchanges, owners.NewExchange(store.Table, e.config.OrgID, table.subject))
	}
	graph := ros2.NewGraph(e.follower.compiler.Catalog, ros2.NodeName(e.config.NodeID))
	graph.Share(exchanges[0], func(owner owners.Claim, bridge string) bool {
		return render.Vacated(e.forwarder.Routes(), owner, bridge)
	})
	e.ros.topics, e.ros.marks, e.ros.recall = exchanges[1].Table, exchanges[2].Table, nudge.New()
	e.ros.ROS = outbound.ROS{Graph: graph, Seen: inlets.NewSeen(e.ros.topics), Shared: exchanges[1:]}
	return nil
}

// err says why the last write to one of the stores failed, if it did.
func (r *rosSide) err() (err error) {
	for _, store := range r.stores {
		err = cmp.Or(err, store.Err())
	}
	return err
}

func (e *engine) openCounter(bridge string, publishing func() bool) (*counter.Counter, error) {
	name := "counter/" + bridge
	saved, err := state.Read[uint64](e.folder, name)
	save := func(mark uint64) error { return state.Write(e.folder, name, mark) }
	return counter.New(counter.Options{Bridge: bridge, Saved: saved, Save: save, Marks: e.ros.marks, Publishing: publishing}), err
}

// A seenBroker notes the topics of the stored values that the cache loads, since a quiet device may have sent nothing else.
type seenBroker struct {
	cache.Broker
	seen *inlets.Seen
}

func (b seenBroker) Replay(ctx context.Context, filters []string, receive func(*message.Batch)) (ended bool, err error) {
	return b.Broker.Replay(ctx, filters, func(batch *message.Batch) {
		b.seen.Observe(batch)
		receive(batch)
	})
}

// recallTopics notes those that came before any row had a use for them: from the owners of names, the cache, and the console's list.
// It does so twice, since that list lags.
func (e *engine) recallTopics(ctx context.Context, backend transport.Backend) {
	for {
		select {
		case <-e.ros.recall:
		case <-ctx.Done():
			return
		}
		for range 2 {
			claims, _ := e.ros.Graph.Owners().Read(new(owners.Position))
			known := e.cache.Topics()
			for _, claim := range claims {
				known = append(known, report.Topic{Bridge: claim.Bridge, Topic: claim.Topic})
			}
			e.noteTopics(known)
			known, _ = view.New(backend).TopicNames(ctx, "", owners.MaxNames) // while Redis is away, the others have to do
			e.noteTopics(known)
			nudge.Sleep(ctx, 2*transport.PostEvery)
		}
	}
}

func (e *engine) noteTopics(known []report.Topic) {
	for _, name := range known {
		e.ros.Seen.Observe(&message.Batch{Origin: message.Origin{Bridge: name.Bridge}, Messages: []message.Message{{Topic: []byte(name.Topic)}}})
	}
}
