package statepub

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A node is a publisher whose rounds the test makes, unless it runs it.
type node struct {
	*Publisher
	report Report
}

func newNode(board Board, id int, bridges ...config.Bridge) *node {
	n := &node{}
	n.Publisher = NewPublisher(Options{
		Board: board, NodeID: id, Report: func() Report { return n.report }, Bridges: bridges,
		Own: func(id string) bool { return strings.HasPrefix(id, "sluice-") }, Log: zap.NewNop(),
	})
	return n
}

func messageOf(topic, payload string) message.Message {
	return message.Message{Topic: []byte(topic), Payload: []byte(payload), Size: uint32(len(payload))}
}

func batchOf(messages ...message.Message) *message.Batch {
	return &message.Batch{Origin: message.Origin{Bridge: "main"}, Messages: messages, Arrived: time.Now()}
}

func (n *node) see(topic, payload string, changes ...func(*message.Message)) {
	m := messageOf(topic, payload)
	for _, change := range changes {
		change(&m)
	}
	n.Observe(batchOf(m))
}

func retained(m *message.Message) { m.Retain = true }

func (n *node) post(t testing.TB) {
	t.Helper()
	rig.Until(t, "a round is posted", func() bool { return n.round(context.Background()) == nil })
}

func noPolicy(TopicName) message.Fate { return message.NoPolicy }

func listTopics(t *testing.T, board Board, q Query) []Topic {
	t.Helper()
	q.Judge = noPolicy
	topics, _, err := NewView(board).Topics(t.Context(), q)
	rig.Must(t, err)
	return topics
}

func names(topics []Topic) (all []string) {
	for _, topic := range topics {
		all = append(all, topic.Topic)
	}
	return all
}

func TestNodesAreMerged(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		one, two := newNode(board, 1), newNode(board, 2)
		one.see("door", "open", retained)
		one.see("door", "extra copy", func(m *message.Message) { m.Fate = message.Surplus })
		two.see("door", "shut!")
		two.see("lamp", "on")
		one.post(t)
		two.post(t)
		door := listTopics(t, board, Query{})[0]
		check(t, "door", fmt.Sprint(door.Last.Value, " ", door.Count, door.Bytes, door.Retained, door.Last.Retain), "shut! 2 9 true false")
		alive, _ := two.Peers()
		check(t, "peers", alive, []int{1})

		view := NewView(board)
		follows := func(what string, holds func([]Topic) bool) {
			rig.Until(t, what, func() bool {
				topics, _, err := view.Topics(t.Context(), Query{Judge: noPolicy})
				return err == nil && holds(topics)
			})
		}
		follows("both topics show", func(topics []Topic) bool { return len(topics) == 2 })
		one.see("door", "", retained)
		one.post(t)
		follows("the stored value is cleared", func(topics []Topic) bool { return !topics[0].Retained })
		rig.Must(t, board.Leave(t.Context(), 2))
		follows("node 2's part is gone", func(topics []Topic) bool { return len(topics) == 1 && topics[0].Count == 2 })
		one.post(t)
		_, absent := one.Peers()
		check(t, "absent", absent, []int{2})
	})
}

func TestAFollowerKeepsUpThroughCompactions(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		n, random, want := newNode(board, 1), rand.New(rand.NewPCG(1, 2)), map[string]string{}
		var index topicIndex
		for round := range 60 {
			for range random.IntN(40) {
				topic, value := fmt.Sprintf("r%d/%d", random.IntN(12), random.IntN(6)), strings.Repeat("x", random.IntN(9))+fmt.Sprint(round)
				n.see(topic, value)
				want[topic] = value
			}
			if n.post(t); random.IntN(3) == 0 {
				continue
			}
			index.until = time.Time{}
			rig.Must(t, index.refresh(t.Context(), board, []heartbeat{{Node: Report{NodeID: 1}}}))
			got := map[string]string{}
			for i, topic := range index.sorted {
				got[topic.Topic] = string(topic.Last.Value)
				check(t, "in order", i == 0 || index.sorted[i-1].order < topic.order, true)
			}
			check(t, "values", got, want)
			check(t, "the feed is compact", n.table.topics.records <= 2*len(want), true)
		}
	})
}

func TestQueries(t *testing.T) {
	t.Parallel()
	board := NewMemory()
	n := newNode(board, 1)
	n.see("hall/Lamp", "ON", retained)
	n.see("hall/door", `{"state": "Größe"}`, func(m *message.Message) { m.QoS = 2 })
	n.see("vault/key", "\x00\xff", func(m *message.Message) { m.Fate = message.Denied })
	for range 3 * HighRate {
		n.see("robot/odom", "1")
	}
	n.tap.observe(source{"main", true}, batchOf(messageOf("stray", "x"), messageOf("robot/odom", "1")))
	n.post(t)
	for _, c := range []struct {
		query Query
		want  []string
	}{
		{Query{}, []string{"hall/Lamp", "hall/door", "robot/odom", "stray", "vault/key"}},
		{Query{Offset: 1, Limit: 2}, []string{"hall/door", "robot/odom"}},
		{Query{Search: "lAMP"}, []string{"hall/Lamp"}},
		{Query{Search: "GRÖ"}, []string{"hall/door"}},
		{Query{Filter: "+/key"}, []string{"vault/key"}},
		{Query{Retained: true}, []string{"hall/Lamp"}},
		{Query{QoS2: true}, []string{"hall/door"}},
		{Query{HighRate: true}, []string{"robot/odom"}},
		{Query{NotForwarded: true}, []string{"stray", "vault/key"}},
		{Query{Bridge: "other"}, nil},
	} {
		check(t, fmt.Sprintf("%+v", c.query), names(listTopics(t, board, c.query)), c.want)
	}
	check(t, "a scan adds no count", listTopics(t, board, Query{Search: "odom"})[0].Count, 3*HighRate)
	binary := listTopics(t, board, Query{Search: "key"})[0].Last
	check(t, "binary", binary.Encoding+" "+binary.Value, "base64 AP8=")
}

func TestTree(t *testing.T) {
	t.Parallel()
	board := NewMemory()
	n := newNode(board, 1)
	for _, topic := range []string{"r10/a", "r9/b", "r9", "r9-x", "r9/a/deep", "/lead", "r9/"} {
		n.see(topic, "1")
	}
	n.post(t)
	draw := func(q Query, branches map[string]bool) (rows []string) {
		q.Judge = noPolicy
		tree, err := NewView(board).Tree(t.Context(), q, branches)
		rig.Must(t, err)
		for _, row := range tree.Rows {
			rows = append(rows, fmt.Sprintf("%s%s %d %t", strings.Repeat(">", row.Depth), row.Name, row.Below, row.Topic != nil))
		}
		return rows
	}
	check(t, "open", draw(Query{}, nil), []string{
		" 1 false", ">lead 0 true", "r9 3 true", "> 0 true", ">a 1 false", ">>deep 0 true", ">b 0 true", "r9-x 0 true", "r10 1 false", ">a 0 true",
	})
	check(t, "a page with r9 closed", draw(Query{Offset: 2, Limit: 2}, map[string]bool{"r9": false}), []string{"r9 3 true", "r9-x 0 true"})
	check(t, "searched", draw(Query{Search: "deep"}, nil), []string{"r9 1 false", ">a 1 false", ">>deep 0 true"})
}

func TestAnOpenTopicHasItsHistoryAndWholeValue(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		n := newNode(board, 1)
		open := func() *Detail {
			detail, err := NewView(board).Detail(t.Context(), TopicName{"main", "map"}, noPolicy)
			rig.Must(t, err)
			return detail
		}
		check(t, "an unknown topic", open(), nil)
		large := "x" + strings.Repeat("é", 125_000)
		n.see("map", large)
		n.post(t)
		last := open().Last
		check(t, "the preview", fmt.Sprint(last.Encoding, last.Cut, last.Size, len(last.Value)), "texttrue 250001 1023")
		n.post(t)
		check(t, "what the node kept", len(open().Last.Value), maxValue-1)
		n.see("map", large)
		n.post(t)
		check(t, "the next message is whole", open().Last.Value == large, true)
		for i := range maxHistory + 5 {
			n.see("map", fmt.Sprint(i))
		}
		n.post(t)
		history := open().History
		check(t, "history", []string{history[0].Value, history[len(history)-1].Value}, []string{"5", fmt.Sprint(maxHistory + 4)})
	})
}

func floodOf(topics int) *message.Batch {
	batch := batchOf()
	for i := range topics {
		batch.Messages = append(batch.Messages, messageOf(fmt.Sprintf("fleet/robot-%d/sensor/%d", i/50, i%50), strings.Repeat("x", 120)))
	}
	return batch
}

func TestAFloodIsCountedExactlyAndHidesNoRareTopic(t *testing.T) {
	t.Parallel()
	board, flood := NewMemory(), floodOf(500)
	n := newNode(board, 1)
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			for range 400 {
				n.Observe(flood)
			}
		})
	}
	n.post(t)
	group.Wait()
	n.Observe(batchOf(append(slices.Repeat(flood.Messages, 100), messageOf("estop", "pressed"))...))
	n.post(t)
	topics := listTopics(t, board, Query{})
	check(t, "the rare topic", fmt.Sprint(topics[0].Last.Value, topics[0].Sampled), "pressedfalse")
	for _, topic := range topics[1:] {
		check(t, topic.Topic, fmt.Sprint(topic.Count, topic.Bytes, topic.Sampled), "1300 156000 true")
	}
}

func TestObserveAllocatesNothing(t *testing.T) {
	n, flood := newNode(NewMemory(), 1), floodOf(500)
	// The race detector makes sync.Pool forget, and so fills each lane once.
	check(t, "allocations", testing.AllocsPerRun(2000, func() { n.Observe(flood) }), 0)
}

func TestPastTheCapTopicsAreLeftOutUntilOthersFallSilent(t *testing.T) {
	t.Parallel()
	board := NewMemory()
	n := newNode(board, 1)
	n.Observe(floodOf(MaxTopics + 7))
	n.post(t)
	n.see("late", "1")
	n.post(t)
	tree, err := NewView(board).Tree(t.Context(), Query{Limit: 10, Judge: noPolicy}, nil)
	rig.Must(t, err)
	check(t, "summary", fmt.Sprint(tree.Summary.Topics, tree.Summary.Full, tree.Summary.LeftOut, tree.Total), "120000 true 8 2401")
	n.table.advance(time.Now().Add(2 * forgetWhenFull))
	n.see("late", "2")
	n.post(t)
	check(t, "topics", names(listTopics(t, board, Query{})), []string{"late"})
}

func TestRatesFollowArrivals(t *testing.T) {
	t.Parallel()
	n, start := newNode(NewMemory(), 1), time.Now()
	rateAt := func(second, messages int) float64 {
		for range messages {
			batch := batchOf(messageOf("a", "1"))
			batch.Arrived = start.Add(time.Duration(second) * time.Second)
			n.Observe(batch)
		}
		n.table.advance(start.Add(time.Duration(second) * time.Second))
		return n.table.entries[n.tap.key(source{bridge: "main"}, "a")].Rate
	}
	got := []float64{rateAt(0, 20), rateAt(1, 30), rateAt(2, 0), rateAt(5, 0), rateAt(11, 1), rateAt(20, 0), rateAt(21, 1), rateAt(50, 0)}
	check(t, "rates", got, []float64{20, 30, 30, 0, 0.1, 0.1, 0.1, 0})
}

func TestReportsAndRates(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		for id := 1; id <= 2; id++ {
			n := newNode(board, id)
			n.report = Report{Revision: 1, Statuses: []policy.Status{{ID: "p", State: policy.Pending}}}
			n.post(t)
			n.report.Statuses = []policy.Status{{ID: "p", State: policy.Active}}
			n.report.Revision = uint64(id) // node 1's is unchanged
			n.report.Accounts = []report.Account{{PolicyID: "p", Received: 1e6, Forwarded: 1e6}}
			n.meter.at = time.Now().Add(-1e4 * time.Second)
			n.post(t)
		}
		view := NewView(board)
		nodes, rates, err := view.Reports(t.Context())
		rig.Must(t, err)
		check(t, "statuses", []policy.State{nodes[0].Statuses[0].State, nodes[1].Statuses[0].State}, []policy.State{policy.Pending, policy.Active})
		check(t, "received", nodes[1].Accounts[0].Received, 1e6)
		check(t, "rate", math.Round(rates["p"]), 200)
		points, err := view.Rates(t.Context())
		rig.Must(t, err)
		check(t, "forwarded", math.Round(points[len(points)-1].Forwarded), 200)
	})
}

// BenchmarkLiveState is one second of live state at 1.2 million messages over 5,000 topics, its round included.
func BenchmarkLiveState(b *testing.B) {
	n, flood := newNode(NewMemory(), 1), floodOf(5000)
	rand.New(rand.NewPCG(1, 2)).Shuffle(5000, func(i, j int) { flood.Messages[i], flood.Messages[j] = flood.Messages[j], flood.Messages[i] })
	b.ReportAllocs()
	for batch := batchOf(); b.Loop(); {
		for at := 0; at < 1_200_000; at += 250 {
			batch.Messages, batch.Arrived = flood.Messages[at%5000:][:250], time.Now()
			n.Observe(batch)
		}
		n.post(b)
	}
}
