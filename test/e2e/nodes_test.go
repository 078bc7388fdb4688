package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node/roster"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

var allTopics = append(slices.Clone(spread), wideTopic)

func TestThreeNodesSpreadOrderedRowsAndShareTheRest(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker = nil
		c := startCluster(t, 3, o, spreadAndWide...)
		f := c.startFlow(allTopics, 1)
		c.awaitSpread(c.nodes...)
		for _, node := range c.nodes {
			rig.Until(t, "the node has a share of the unordered row", func() bool { return forwardedBy(node, wideTopic) > 0 })
		}
		equal(t, "repeats", f.finish(), 0)
		equal(t, "samples", len(c.samples.All()), len(allTopics)*int(f.sent.Load()))
		c.awaitGreen(c.nodes...)
	})
}

func TestARestartOfMosquittoLosesNothing(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			t.Parallel()
			// $SYS is barred, and the CONNACK is not the stock one.
			const allowed = "topic row/#\ntopic wide\n"
			settings := []string{"persistence true", "max_topic_alias 5", "acl_file " + rig.Write(t, t.TempDir(), "acl", allowed+"user sluice\n"+allowed)}
			c := startCluster(t, size, options{Broker: settings, Bridge: `username = "sluice"`}, spreadAndWide...)
			for _, node := range c.nodes {
				node.BrokerLink.Break()
			}
			c.Broker.Stop()
			c.Broker.Start(settings...)
			device := c.Device()
			for _, topic := range spread {
				device.Count(topic, 1, 0, 125)
			}
			for _, node := range c.nodes {
				node.BrokerLink.Restore()
			}
			for _, topic := range spread {
				// Among several nodes a session may have been changing hands, and its next holder gets what is unacknowledged.
				if repeats := numbered(t, c.samples, topic, 125); size == 1 {
					equal(t, "repeats", repeats, 0)
				}
			}
			c.awaitGreen(c.nodes...)
			device.Count(wideTopic, 1, 0, 20)
			complete(t, c.samples, wideTopic, 20)
		})
	}
}

func TestARollingRestartAndAScaleInLoseAndRepeatNothing(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker = nil
		c := startCluster(t, 3, o, spreadAndWide...)
		f := c.startFlow(allTopics, 0, 1, 0)
		for _, node := range c.nodes {
			c.awaitSpread(node)
			equal(t, "the exit code", node.Stop(), 0)
			node.Start()
		}
		c.awaitSpread(c.nodes...)
		c.nodes[2].Stop()
		c.nodes[1].Stop()
		equal(t, "repeats", f.finish(), 0)
		equal(t, "samples", len(c.samples.All()), len(allTopics)*int(f.sent.Load()))
		c.awaitGreen(c.Stack)
		equal(t, "the other nodes", c.Peers(), map[string]string{})
	})
}

func TestNodesThatStopTogetherLeaveTheirMessagesWithTheBroker(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, options{}, spreadAndWide...)
	f := c.startFlow(allTopics, 1)
	c.awaitSpread(c.nodes...)
	var stops sync.WaitGroup
	for _, node := range c.nodes {
		stops.Go(func() { node.Stop() })
	}
	stops.Wait()
	stopped := f.sent.Load()
	rig.Until(t, "more has been sent", func() bool { return f.sent.Load() > stopped+20 })
	c.nodes[1].Start() // it has to cover for whichever kept its share
	f.finish()
}

func TestAKilledNodeIsCoveredAndComesBack(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker = nil
		c := startCluster(t, 3, o, spreadAndWide...)
		f := c.startFlow(allTopics, 1)
		for i, node := range c.nodes[:2] {
			c.awaitSpread(c.nodes...)
			node.Kill()
			f.awaitFlowing()
			c.awaitPeer(c.nodes[2], i+1, "covered")
			node.Start()
		}
		f.finish()
		c.awaitGreen(c.nodes...)
	})
}

func TestANodeThatFallsSilentIsCoveredAndBringsNothingOldBack(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string][2]func(*rig.Stack){
		"paused":            {(*rig.Stack).Freeze, (*rig.Stack).Thaw},
		"with no link":      {func(s *rig.Stack) { s.BrokerLink.Silence(); s.MeshLink.Silence() }, func(s *rig.Stack) { s.BrokerLink.Restore(); s.MeshLink.Restore() }},
		"with no mesh":      {func(s *rig.Stack) { s.MeshLink.Silence() }, func(s *rig.Stack) { s.MeshLink.Restore() }},
		"with no broker":    {func(s *rig.Stack) { s.BrokerLink.Silence() }, func(s *rig.Stack) { s.BrokerLink.Restore() }},
		"cut from the mesh": {func(s *rig.Stack) { s.MeshLink.Break() }, func(s *rig.Stack) { s.MeshLink.Restore() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 2, options{Top: quickReplay}, spreadAndWide...)
			f, node := c.startFlow(allTopics, 1), c.nodes[1]
			c.awaitSpread(c.nodes...)
			fault[0](node)
			silenced := f.sent.Load()
			rig.Until(t, "more has been sent", func() bool { return f.sent.Load() > silenced+5 })
			f.awaitFlowing()
			f.awaitFlowing() // by when the backlog is acknowledged, and so is not sent again if the return costs a connection
			covered := len(c.samples.All())
			fault[1](node)
			c.awaitGreen(c.nodes...)
			c.awaitSpread(c.nodes...)
			f.finish()
			f.wantNoOlderFrom(covered)
		})
	}
}

// QoS 0 waits a second for its link, in which another node can take the row. Each lane's link comes back by itself.
func TestQoS0ThatWaitedForALinkDoesNotFollowNewerMessages(t *testing.T) {
	t.Parallel()
	for _, priority := range []string{"normal", "high"} {
		t.Run(priority, func(t *testing.T) {
			t.Parallel()
			o, row := options{Top: quickReplay, Bridge: "concurrent_client_limit = 1"}, fmt.Sprintf(`{"pattern": "pose", "priority": %q}`, priority)
			c := startCluster(t, 1, o, row)
			second := c.AddNode(2, o, row)
			second.Start()
			c.awaitGreen(c.Stack, second)
			f := c.startFlow([]string{"pose"}, 0)
			c.samples.Await(1)

			second.Freeze() // so that some messages come to the holder after its link has gone
			c.MeshLink.Break()
			broken := f.sent.Load()
			rig.Until(t, "more has been sent", func() bool { return f.sent.Load() > broken+10 })
			second.Thaw()
			rig.Until(t, "the other node has the row", func() bool { return forwardedBy(second, "pose") > 0 })
			c.awaitPeer(c.Stack, 2, "unknown")
			c.MeshLink.Restore()
			c.awaitPeer(c.Stack, 2, "running")
			f.stop()
			c.Settled("pose", 1)
			c.Device().Send("pose", fmt.Sprint(f.sent.Load()))
			rig.Until(t, "the last has arrived", func() bool {
				return slices.ContainsFunc(c.samples.All(), func(s rig.Sample) bool { return s.Payload == fmt.Sprint(f.sent.Load()) })
			})
			f.wantNoOlderFrom(0)
		})
	}
}

func TestNoSessionMovesWhileTheRouterIsGoneForAll(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, options{Top: quickReplay}, spreadAndWide...)
	f := c.startFlow(allTopics, 1)
	c.awaitSpread(c.nodes...)
	f.awaitFlowing()
	before := c.connections()
	for _, node := range c.nodes {
		node.MeshLink.Break()
	}
	time.Sleep(roster.ReturnTime + time.Second)
	for _, node := range c.nodes {
		node.MeshLink.Restore()
	}
	f.finish()
	c.awaitGreen(c.nodes...)
	equal(t, "new connections", c.connections()-before, 0)
}

// With MQTT 3.1.1 the broker's window is small, so the node has to spool at once.
func TestANodeThatIsCutOffKeepsTheRowsThatItHasSpooled(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, options{Top: quickReplay, Bridge: `mqtt_ver = "v4"`}, spread...)
	f, node := c.startFlow(spread, 1), c.nodes[1]
	c.awaitSpread(c.nodes...)
	before := c.connections()
	node.MeshLink.Break()
	c.AwaitHealth(report.Broker, "not in sight in the mesh")
	c.awaitPeer(c.Stack, 2, "away")
	time.Sleep(roster.ReturnTime)
	if made := c.connections() - before; made > 6 {
		t.Errorf("%d connections were made to two sessions", made)
	}
	node.MeshLink.Restore()
	f.finish()
	c.awaitGreen(c.nodes...)
}

func TestCachedAndCappedRowsBehaveAsOnOneNode(t *testing.T) {
	t.Parallel()
	rows := []string{
		fmt.Sprintf(`{"pattern": %q, "retained": "last", "ros2": [{"type": "std_msgs/msg/String", "format": "text"}]}`, spread[0]),
		fmt.Sprintf(`{"pattern": %q, "retained": "cache"}`, spread[1]),
		fmt.Sprintf(`{"pattern": %q, "max_hz": 0.001}`, spread[2]),
		`{"pattern": "wide", "ordered": false, "retained": "cache"}`,
	}
	c := startCluster(t, 1, options{}, rows...)
	device := c.Device()
	device.Send(spread[0], "birth")
	device.Retain(spread[1], "ON")
	device.Retain(wideTopic, "shared")
	device.Count(spread[2], 1, 0, 3)
	c.samples.Await(5)
	peer := c.Peer()
	wantEachOnce := func() {
		t.Helper()
		var got []string
		rig.Until(t, "each value is served once", func() bool {
			got = nil
			rig.Must(t, peer.Get("**", rig.Patience, func(r zenoh.Received) { got = append(got, strings.SplitN(string(r.Key), "/std_msgs", 2)[0]) }))
			slices.Sort(got)
			return slices.Equal(got, []string{"0/" + strings.Replace(spread[0], "/", "/n", 1), spread[0], spread[1], wideTopic})
		})
	}
	wantEachOnce()

	for id := 2; id <= 3; id++ {
		c.nodes = append(c.nodes, c.AddNode(id, options{}, rows...))
		c.nodes[id-1].Start()
	}
	c.awaitGreen(c.nodes...)
	wantEachOnce()
	c.Stop()
	wantEachOnce()
	equal(t, "the value that no broker keeps", peer.Values(spread[0]), map[string]string{spread[0]: "birth"})
	// The held value leaves with the row, and no cached one is published again.
	equal(t, "the last sample", c.samples.Lines(6)[5:], []string{spread[2] + " 2"})
}

func TestWhatADeadNodeHadSpooledArrivesButReplacesNoNewerValue(t *testing.T) {
	t.Parallel()
	o := options{Top: quickReplay, Bridge: "concurrent_client_limit = 1"}
	rows := []string{"plain", `{"pattern": "cached/+", "retained": "last"}`, `{"pattern": "capped/+", "max_hz": 1000}`}
	c := startCluster(t, 1, o, rows...)
	device := c.Device()
	c.MeshLink.Break()
	for _, topic := range []string{"plain", "cached/a", "cached/b", "capped/a", "capped/b"} {
		device.Send(topic, "old")
	}
	awaitSpool(t, c.Sluice, 5)
	c.MeshLink.Restore()
	c.Stop()

	// The other node has to know it, as one whose spool is not empty.
	c.Configure("%s", c.Configuration(options{Top: `replay_delay = "1h"`, Bridge: o.Bridge}))
	c.Router.Kill()
	c.Router.Start()
	c.samples = listen(c.Stack)
	second := c.AddNode(2, o, rows...)
	c.Start()
	second.Start()
	c.awaitPeer(second, 1, "running")
	c.Kill()
	for _, topic := range []string{"plain", "cached/a", "capped/a"} {
		device.Send(topic, "new")
	}
	c.samples.Await(3)
	c.Configure("%s", c.Configuration(o))
	c.Start()
	equal(t, "what comes late", c.samples.Lines(6)[3:], []string{"plain old", "cached/b old", "capped/b old"})
	equal(t, "overtaken", c.Settled("cached/+", 2).Dropped["overtaken"]+c.Settled("capped/+", 2).Dropped["overtaken"], 2)
}

func TestNodesOnDifferentBrokersEachHoldEveryRow(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, options{}, spread...)
	far := rig.StartMosquitto(t)
	other := rig.NewSluice(t, "node_id = 2\nbridges = [{server = %q}]\nzenoh.connect = ['tcp/%s']", far.Address, c.Router.Address)
	other.SetPolicies(spread...)
	other.Start()
	for _, topic := range spread {
		c.Device().Count(topic, 1, 0, 5)
		numbered(t, c.samples, topic, 5)
		rig.NewDevice(t, far.Address).Count(topic, 1, 5, 10)
		equal(t, "repeats", numbered(t, c.samples, topic, 10), 0)
	}
}

func TestANodeWithOtherRowsTakesNoneAndForwardsItsOwn(t *testing.T) {
	t.Parallel()
	o := options{Bridge: "concurrent_client_limit = 2"}
	c := startCluster(t, 1, o, spread...)
	f, other := c.startFlow(spread, 1), c.AddNode(2, o, "extra")
	other.Start()
	other.AwaitStatus("extra", policy.Active, "give every node the same policies")
	c.Device().Count("extra", 1, 0, 10)
	numbered(t, c.samples, "extra", 10)
	c.Stop()
	c.Start()
	equal(t, "repeats", f.finish(), 0)
}

func TestAnEditOnOneNodeAfterAnotherLosesNothing(t *testing.T) {
	t.Parallel()
	broad := []string{"row/#", `{"pattern": "row/+", "priority": "high"}`}
	c := startCluster(t, 2, options{}, broad...)
	f := c.startFlow(spread[:1], 1)
	for _, order := range [][]*rig.Stack{c.nodes, {c.nodes[1], c.nodes[0]}} {
		for _, rows := range [][]string{broad[:1], broad} {
			for _, node := range order {
				node.SetPolicies(rows...)
				complete(t, c.samples, spread[0], int(f.sent.Load())+100)
			}
			c.awaitGreen(c.nodes...)
		}
	}
	f.stop()
	complete(t, c.samples, spread[0], int(f.sent.Load()))
}

func TestACoveredNodeStaysShownUntilItIsRetired(t *testing.T) {
	t.Parallel()
	redis := rig.StartRedis(t)
	link := rig.StartProxy(t, strings.TrimPrefix(redis.URL, "redis://"))
	c := startCluster(t, 1, options{Sections: fmt.Sprintf("[redis]\nurl = %q", redis.URL)}, spreadAndWide...)
	second := c.AddNode(2, options{Sections: fmt.Sprintf("[redis]\nurl = 'redis://%s'", link.Address)}, spreadAndWide...)
	second.Start()
	c.awaitGreen(c.Stack, second)
	type lists struct{ Absent, Covered, Unreported []int }
	shows := func(want lists) {
		t.Helper()
		rig.Until(t, fmt.Sprintf("the status shows %+v", want), func() bool {
			return cmp.Equal(rig.Get[lists](c.Sluice, "/status"), want, cmpopts.EquateEmpty())
		})
	}
	link.Break()
	redis.Kill()
	redis.Start()
	shows(lists{Unreported: []int{2}})
	contains(t, "retiring a node that runs", c.Run("retire", "--node-id", "2").Stderr, "stop it first")

	second.Kill()
	shows(lists{Covered: []int{2}})
	c.Stop()
	redis.Kill()
	redis.Start()
	c.Start()
	shows(lists{Covered: []int{2}})
	c.awaitGreen(c.Stack)

	f := c.startFlow(allTopics, 1)
	contains(t, "the output of retire", c.Run("retire", "--node-id", "2").Stdout, "Node 2 is retired")
	shows(lists{})
	equal(t, "repeats", f.finish(), 0)
}

func TestRetiringTheLastNodeEndsTheCommonSessions(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, options{}, spreadAndWide...)
	c.Stop()
	for _, topic := range allTopics {
		c.Device().Count(topic, 1, 0, 10)
	}
	contains(t, "the output of retire", c.Run("retire").Stdout, "50 messages were left")
	c.Device().Send(spread[0], "for nobody")
	c.Start()
	c.Device().Send(spread[0], "new")
	equal(t, "the next sample", c.samples.Lines(51)[50], spread[0]+" new")
}

func TestANewNodeWithoutAMeshLeavesTheRowsToTheOneThatDelivers(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		c := startCluster(t, 1, o, spread...)
		f, second := c.startFlow(spread, 1), c.AddNode(2, o, spread...)
		second.MeshLink.Break()
		second.Launch()
		second.AwaitHealth(report.Broker, "not in sight in the mesh")
		for range 20 {
			f.awaitFlowing()
		}
		equal(t, "what the second has spooled", second.Status().Spool.Messages, 0)
		second.MeshLink.Restore()
		c.awaitSpread(second)
		f.finish()
	})
}
