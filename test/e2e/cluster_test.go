package e2e

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A cluster is several nodes on one stock Mosquitto and one router, with neither Redis nor Supabase.
type cluster struct {
	t       *testing.T
	nodes   []*rig.Stack
	samples *rig.Samples
	*rig.Stack
}

// spread has a row in each of the four sessions of a pool.
var spread = func() (patterns []string) {
	found := map[uint64]bool{}
	for n := 0; len(found) < 4; n++ {
		pattern := "row/" + strconv.Itoa(n)
		if session := bridge.PatternHash(pattern) >> 32 % 4; !found[session] {
			found[session], patterns = true, append(patterns, pattern)
		}
	}
	return patterns
}()

const (
	wideTopic = "wide"
	wideRow   = `{"pattern": "wide", "ordered": false}`
)

var spreadAndWide = append(slices.Clone(spread), wideRow)

func startCluster(t *testing.T, size int, o options, rows ...string) *cluster {
	c := &cluster{t: t, Stack: rig.NewStack(t, o, rows...)}
	c.nodes, c.samples = []*rig.Stack{c.Stack}, listen(c.Stack)
	for id := 2; id <= size; id++ {
		c.nodes = append(c.nodes, c.AddNode(id, o, rows...))
	}
	for _, node := range c.nodes {
		node.Launch()
	}
	c.awaitGreen(c.nodes...)
	return c
}

// awaitGreen waits until some nodes see each other, and have nothing to warn of.
func (c *cluster) awaitGreen(nodes ...*rig.Stack) {
	c.t.Helper()
	defer func() {
		for i := 0; c.t.Failed() && i < len(nodes); i++ {
			c.t.Log(nodes[i].Run("status").Stdout, nodes[i].Run("policy", "list").Stdout)
		}
	}()
	for _, node := range nodes {
		rig.Until(c.t, "the node is green", func() bool {
			running := slices.DeleteFunc(slices.Collect(maps.Values(node.Peers())), func(state string) bool { return state != "running" })
			return node.Ready() && len(running) == len(nodes)-1 &&
				!slices.ContainsFunc(node.Status().Health, func(h report.Health) bool { return !h.OK || h.Detail != "" }) &&
				!slices.ContainsFunc(node.Rows(), func(row rig.Row) bool {
					return row.Status != policy.Active || row.Detail != "" && !strings.HasPrefix(row.Detail, "MQTT 3.1.1 carries")
				})
		})
	}
}

func forwardedBy(node *rig.Stack, patterns ...string) (count uint64) {
	for _, row := range node.Rows() {
		if slices.Contains(patterns, row.Pattern) {
			count += row.Counters.Forwarded
		}
	}
	return count
}

// awaitSpread waits until each of some nodes forwards an ordered row's messages.
func (c *cluster) awaitSpread(nodes ...*rig.Stack) {
	c.t.Helper()
	for _, node := range nodes {
		before := forwardedBy(node, spread...)
		rig.Until(c.t, "the node holds a row", func() bool { return forwardedBy(node, spread...) > before })
	}
}

// connections counts those that have been made to sessions with messages.
func (c *cluster) connections() int {
	return len(regexp.MustCompile(`New client connected .*:ingress:\w+:100[012]:`).FindAllString(c.Broker.Output(), -1))
}

// A flow is numbered messages on some topics, 200 a second in all.
type flow struct {
	*cluster
	topics []string
	sent   atomic.Int64 // on each
	stop   func()
}

// startFlow sends each number at the next of some levels of QoS.
func (c *cluster) startFlow(topics []string, levels ...byte) *flow {
	f, device := &flow{cluster: c, topics: topics}, c.Device()
	ctx, cancel := context.WithCancel(c.t.Context())
	var sender sync.WaitGroup
	sender.Go(func() {
		for n := 0; nudge.Sleep(ctx, time.Duration(len(topics))*5*time.Millisecond); n++ {
			for _, topic := range topics {
				if err := device.Publish(context.Background(), bridge.Publication{Topic: topic, Payload: []byte(strconv.Itoa(n)), QoS: levels[n%len(levels)]}); err != nil {
					c.t.Errorf("publishing: %v", err)
					return
				}
			}
			f.sent.Add(1)
		}
	})
	f.stop = func() { cancel(); sender.Wait() }
	c.t.Cleanup(f.stop)
	return f
}

// awaitFlowing waits until all that has been sent, and a little more, has arrived.
func (f *flow) awaitFlowing() {
	f.t.Helper()
	count := int(f.sent.Load()) + 5
	for _, topic := range f.topics {
		complete(f.t, f.samples, topic, count)
	}
}

// finish ends the flow, checks that nothing is lost and that ordered rows have kept their order, and returns the repeats on those.
func (f *flow) finish() (repeats int) {
	f.t.Helper()
	f.awaitFlowing()
	f.stop()
	for _, topic := range f.topics {
		complete(f.t, f.samples, topic, int(f.sent.Load()))
		if topic != wideTopic {
			repeats += numbered(f.t, f.samples, topic, int(f.sent.Load()))
		}
	}
	return repeats
}

// wantNoOlderFrom checks that, from some sample on, no ordered row goes back.
func (f *flow) wantNoOlderFrom(first int) {
	f.t.Helper()
	last := map[string]int{}
	for i, sample := range f.samples.All() {
		n, _ := strconv.Atoi(sample.Payload)
		if i >= first && n < last[sample.Key] && sample.Key != wideTopic {
			f.t.Fatalf("on %s, %d came after %d", sample.Key, n, last[sample.Key])
		}
		last[sample.Key] = max(n, last[sample.Key])
	}
}

func (c *cluster) awaitPeer(observer *rig.Stack, id int, state string) {
	c.t.Helper()
	rig.Until(c.t, fmt.Sprintf("node %d is %q", id, state), func() bool { return observer.Peers()[strconv.Itoa(id)] == state })
}
