package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// echoing starts a device that sends each request's payload back, after as many milliseconds as its topic's last level says.
func echoing(t *testing.T, s *rig.Stack, filter string, answerTopic func(*message.Message) string) *rig.Inbox {
	return rig.NewInbox(t, s.Broker.Address, filter, func(device *rig.Device, m *message.Message) {
		delay, _ := strconv.Atoi(string(m.Topic[strings.LastIndex(string(m.Topic), "/")+1:]))
		time.Sleep(time.Duration(delay) * time.Millisecond)
		_ = device.Publish(context.Background(), bridge.Publication{
			Topic: answerTopic(m), Payload: m.Payload, QoS: 1, CorrelationData: m.Properties.Value(message.CorrelationData),
		})
	})
}

func toResponseTopic(m *message.Message) string {
	return string(m.Properties.Value(message.ResponseTopic))
}

func toStat(m *message.Message) string { return "stat/" + strings.Split(string(m.Topic), "/")[1] }

// callAtOnce checks that each of some calls gets its own payload back.
func callAtOnce(t *testing.T, peer *rig.Peer, count int, key func(n int) string) {
	t.Helper()
	var calls sync.WaitGroup
	for n := range count {
		calls.Go(func() {
			request := fmt.Sprintf(`{"id": %d}`, n)
			if answer, err := peer.Request(key(n), request); answer != request {
				t.Errorf("%s got %q (%v)", request, answer, err)
			}
		})
	}
	calls.Wait()
}

func TestACallGetsTheMQTT5Response(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, out("door/+/+", `"reply": {"timeout_ms": 1500}`))
	door, peer := echoing(t, s, "door/#", toResponseTopic), s.Peer()
	callAtOnce(t, peer, 200, func(n int) string { return fmt.Sprintf("door/%d/%d", n%3, n%50) })
	equal(t, "the request's expiry", door.Message(0).Expiry <= 2 && door.Message(0).Expiry > 0, true)
	refused(t, peer, "door/1/2000", "late", "no answer within 1.5s")
	answer, _ := peer.Request("door/1/1000", "next")
	equal(t, "the answer after a late one", answer, "next")
	calls := s.Settled("door/+/+", 202).Calls
	equal(t, "the counts", [3]uint64{calls.Answered, calls.TimedOut, calls.Failed}, [3]uint64{201, 1, 0})
}

func TestACallGetsItsAnswerFromATopic(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker = nil
		s := rig.NewStack(t, o, "stat/#", out("next/+/+", `"reply": {"topic": "stat/$1"}`), out("match/+/+", `"reply": {"topic": "stat/$1", "match": "id"}`))
		s.Device().Retain("stat/a", "stored")
		s.Start()
		samples, peer := listen(s), s.Peer()
		echoing(t, s, "next/#", toStat)
		echoing(t, s, "match/#", toStat)
		callAtOnce(t, peer, 20, func(n int) string { return fmt.Sprintf("next/a/%d", 20-n) })
		callAtOnce(t, peer, 20, func(n int) string { return fmt.Sprintf("match/b/%d", 100-5*n) })
		rig.Until(t, "the answers are forwarded too", func() bool { return countOn(samples.All(), "stat/b") == 20 })
		refused(t, peer, "match/b/0", "{}", "no JSON with a value at id")
	})
}

func TestACallerHearsOfARowThatIsRemoved(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, out("door", `"reply": {"timeout_ms": 600000}`))
	door, peer := s.Inbox("door"), s.Peer()
	go func() {
		door.Await(1)
		s.SetPolicies("other")
	}()
	refused(t, peer, "door", "open", "removed")
}

// publisherOf returns the node that has published a row's commands, and the others.
func (c *cluster) publisherOf(pattern string) (publisher *rig.Stack, others []*rig.Stack) {
	var at int
	rig.Until(c.t, "a node has published", func() bool {
		at = slices.IndexFunc(c.nodes, func(node *rig.Stack) bool { return forwardedBy(node, pattern) > 0 })
		return at >= 0
	})
	return c.nodes[at], slices.Delete(slices.Clone(c.nodes), at, at+1)
}

func TestExactlyOneNodeAnswersACall(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, options{}, out("door/+/+", `"reply": {}`))
	door, peer := echoing(t, c.Stack, "door/#", toResponseTopic), c.Peer()
	key := func(n int) string { return fmt.Sprintf("door/%d/0", n) }
	callAtOnce(t, peer, 50, key)
	publisher, others := c.publisherOf("door/+/+")
	go func() {
		door.Await(51)
		time.Sleep(100 * time.Millisecond)
		publisher.Kill()
	}()
	refused(t, peer, "door/1/3000", "cut short", "may or may not")
	others[0].AwaitStatus("door/+/+", policy.Active, "")
	callAtOnce(t, peer, 50, key)
	equal(t, "requests", len(door.All()), 101)
}

// The duty comes to it by way of a third node, whose own reports it has all had.
func TestANodeThatMissedReportsRepeatsNoCallAndNoOlderCommand(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, options{Top: quickReplay}, out("robot/+", `"qos": "1"`))
	robot, peer := c.Inbox("robot/+"), c.Peer()
	confirm := func(payload string) {
		rig.Until(t, "a node publishes", func() bool {
			_, err := peer.Request("robot/ping", payload)
			return err == nil
		})
		rig.Until(t, "it has arrived", func() bool { return slices.Contains(robot.Lines(1), "robot/ping "+payload) })
	}
	confirm("first")
	publisher, others := c.publisherOf("robot/+")

	publisher.Freeze()
	peer.Command("robot/drive", "go")
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = peer.Request("robot/door", "open") })
	time.Sleep(200 * time.Millisecond) // nothing shows that the others have kept them
	others[0].MeshLink.Break()
	publisher.Thaw()
	asking.Wait()
	peer.Command("robot/drive", "stop")
	confirm("meanwhile")
	others[0].MeshLink.Restore()
	c.awaitGreen(c.nodes...)
	publisher.Stop()
	others[1].Stop()
	confirm("last")
	lines := slices.DeleteFunc(robot.Lines(1), func(line string) bool { return strings.HasPrefix(line, "robot/ping") })
	equal(t, "the commands", lines, []string{"robot/drive go", "robot/door open", "robot/drive stop"})
}

func TestCommandsAndCallsOnASingleConnection(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker, o.Bridge = nil, o.Bridge+"\nsingle_connection = true"
		rows := []string{out("urgent", `"priority": "high"`), out("orders"), out("next/+/+", `"reply": {"topic": "stat/$1"}`)}
		s := rig.StartStack(t, o, rows...)
		s.AwaitStatus("next/+/+", policy.Error, "add one that forwards stat/+")
		s.Edit(append(rows, "stat/#")...)
		robot, peer := s.Inbox("+"), s.Peer()
		echoing(t, s, "next/#", toStat)
		callAtOnce(t, peer, 10, func(int) string { return "next/a/0" })
		for round := range 3 {
			command(peer, "urgent", 100*round, 100*round+100)
			command(peer, "orders", 100*round, 100*round+100)
			s.BrokerLink.Cut()
		}
		numbered(t, robot.Samples, "urgent", 300)
		numbered(t, robot.Samples, "orders", 300)
	})
}

func TestAPutDoesNotOvertakeAQuery(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, out("cmd/+"))
	s.BrokerLink.Delay(20 * time.Millisecond) // a put does not wait for the ack of each query
	robot, peer := s.Inbox("cmd/+"), s.Peer()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	// A busy machine can outlast a put's patience, but not in every round.
	for round := 1; ; round++ {
		s.Freeze() // so that it reads each pair together
		for n := range 20 {
			_ = peer.Ask(ended, "cmd/"+strconv.Itoa(n), []byte("go"), nil) // which sends it, and does not wait
			peer.Command("cmd/"+strconv.Itoa(n), "stop")
		}
		s.Thaw()
		last := map[string]string{}
		for _, sample := range robot.Await(40 * round) {
			last[sample.Key] = sample.Payload
		}
		maps.DeleteFunc(last, func(_, payload string) bool { return payload == "stop" })
		if len(last) == 0 {
			return
		}
		if round == 4 {
			t.Fatalf("on %d of 20 topics the put came first", len(last))
		}
	}
}
