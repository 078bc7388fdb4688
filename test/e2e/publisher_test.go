package e2e

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/test/rig"
)

const ordersTopic = "orders"

// orders is a stream of numbered commands into a cluster.
type orders struct {
	*cluster
	robot *rig.Inbox
	sent  atomic.Int64
	stop  func()
}

func startOrders(t *testing.T, size int) *orders {
	o := &orders{cluster: startCluster(t, size, options{Top: quickReplay, Broker: []string{"max_queued_messages 0"}}, out(ordersTopic))}
	o.robot = o.Inbox(ordersTopic)
	peer, stopped := o.Peer(), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(stopped)
		for nudge.Sleep(ctx, 2*time.Millisecond) {
			peer.Command(ordersTopic, strconv.FormatInt(o.sent.Add(1)-1, 10))
		}
	}()
	o.stop = func() {
		cancel()
		<-stopped
	}
	t.Cleanup(o.stop)
	return o
}

// publisher returns the one of some nodes whose count is rising.
func (o *orders) publisher(nodes ...*rig.Stack) *rig.Stack {
	o.t.Helper()
	before := map[*rig.Stack]uint64{}
	for _, node := range nodes {
		before[node] = forwardedBy(node, ordersTopic)
	}
	at := -1
	rig.Until(o.t, "a node publishes", func() bool {
		at = slices.IndexFunc(nodes, func(node *rig.Stack) bool { return forwardedBy(node, ordersTopic) > before[node]+20 })
		return at >= 0
	})
	return nodes[at]
}

func (o *orders) others(node *rig.Stack) []*rig.Stack {
	return slices.DeleteFunc(slices.Clone(o.nodes), func(other *rig.Stack) bool { return other == node })
}

func (o *orders) finish() (repeats int) {
	o.t.Helper()
	o.stop()
	return numbered(o.t, o.robot.Samples, ordersTopic, int(o.sent.Load()))
}

func TestOneNodePublishesEachCommandThroughARollingRestart(t *testing.T) {
	t.Parallel()
	o := startOrders(t, 3)
	for range 4 {
		node := o.publisher(o.nodes...)
		equal(t, "the exit code", node.Stop(), 0)
		o.publisher(o.others(node)...)
		node.Start()
	}
	equal(t, "repeats", o.finish(), 0)
}

func TestTheNextPublisherSendsWhatAFailedOneHadNot(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*rig.Stack) }{
		"killed":          {func(s *rig.Stack) { s.Kill() }, func(s *rig.Stack) { s.Start() }},
		"without broker":  {func(s *rig.Stack) { s.BrokerLink.Break() }, func(s *rig.Stack) { s.BrokerLink.Restore() }},
		"without mesh":    {func(s *rig.Stack) { s.MeshLink.Break() }, func(s *rig.Stack) { s.MeshLink.Restore() }},
		"frozen":          {func(s *rig.Stack) { s.Freeze() }, func(s *rig.Stack) { s.Thaw() }},
		"killed, spooled": {func(s *rig.Stack) { s.BrokerLink.Break(); time.Sleep(time.Second); s.Kill() }, func(s *rig.Stack) { s.BrokerLink.Restore(); s.Start() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOrders(t, 2)
			node := o.publisher(o.nodes...)
			fault.begin(node)
			o.publisher(o.others(node)...)
			back := len(o.robot.All())
			fault.end(node)
			o.awaitGreen(o.nodes...)
			o.publisher(o.nodes...)
			if repeats := o.finish(); repeats > 100 {
				t.Errorf("%d commands came again", repeats)
			}
			if since := o.robot.All()[back:]; !slices.IsSortedFunc(since, func(a, b rig.Sample) int { return number(a) - number(b) }) {
				t.Error("the node that came back published an older command after a newer one")
			}
		})
	}
}

func number(sample rig.Sample) int {
	n, _ := strconv.Atoi(sample.Payload)
	return n
}
