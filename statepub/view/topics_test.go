package view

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

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A node is a publisher whose rounds the test makes, unless it runs it.
type node struct {
	*statepub.Publisher
	backend transport.Backend
	id      int
	book    *tally.Book
	report  statepub.Report
}

func newNode(backend transport.Backend, id int, bridges ...config.Bridge) *node {
	n := &node{backend: backend, id: id, book: tally.NewBook()}
	n.Publisher = statepub.NewPublisher(statepub.Options{
		Backend: backend, NodeID: id, Report: func() statepub.Report { return n.report }, Bridges: bridges, Book: n.book, Routes: func() *route.Table { return nil },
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
	batch := batchOf(m)
	if m.Fate != message.Surplus {
		n.settle(batch, tally.Verdict{Fate: m.Fate})
	}
	n.Observe(batch)
}

var plainRoute = &route.Route{Spec: route.Spec{Rule: &policy.Rule{Row: new(policy.NewRow("#"))}}}

// settle stands in for delivery, and gives each message of a batch the same verdict.
func (n *node) settle(batch *message.Batch, verdict tally.Verdict) {
	for i, m := range batch.Messages {
		n.book.Note(&tally.Event{Origin: batch.Origin, Route: plainRoute, Message: m, Arrived: batch.ArrivalOf(i), Verdict: verdict})
	}
}

func retained(m *message.Message) { m.Retain = true }

func (n *node) post(t testing.TB) {
	t.Helper()
	rig.Until(t, "a round is posted", func() bool { return n.Post(context.Background()) == nil })
}

// postSampler makes a node whose topics are those of a sampler that the test drives.
func postSampler(t *testing.T, backend transport.Backend, id int, drive func(*traffic.Sampler)) {
	t.Helper()
	newNode(backend, id).post(t)
	sampler := traffic.NewSampler(backend, id, tally.NewBook())
	drive(sampler)
	sampler.Advance(time.Now())
	rig.Must(t, sampler.Post(t.Context()))
}

func noPolicy(traffic.TopicName) (message.Fate, string) { return message.NoPolicy, "" }

// allButStray stands for rows that forward every topic but "stray" and "stored".
func allButStray(name traffic.TopicName) (message.Fate, string) {
	if name.Topic == "stray" || name.Topic == "stored" {
		return noPolicy(name)
	}
	return message.Forwarded, policy.In
}

func listTopics(t *testing.T, backend transport.Backend, q Query) []Topic {
	t.Helper()
	q.Judge = allButStray
	topics, err := shown(t, New(backend), q)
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
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		one, two := newNode(backend, 1), newNode(backend, 2)
		one.see("door", "open", retained)
		one.see("door", "extra copy", func(m *message.Message) { m.Fate = message.Surplus })
		two.see("door", "shut!")
		two.see("lamp", "on")
		one.post(t)
		two.post(t)
		door := listTopics(t, backend, Query{})[0]
		check(t, "door", fmt.Sprint(door.Last.Value, " ", door.Count, door.Bytes, door.Retained, door.Last.Retain), "shut! 2 9 true false")
		alive, _ := two.Peers()
		check(t, "peers", alive, []int{1})

		view := New(backend)
		follows := func(what string, holds func([]Topic) bool) {
			rig.Until(t, what, func() bool {
				topics, err := shown(t, view, Query{Judge: noPolicy})
				return err == nil && holds(topics)
			})
		}
		follows("both topics show", func(topics []Topic) bool { return len(topics) == 2 })
		one.see("door", "", retained)
		one.post(t)
		follows("the stored value is cleared", func(topics []Topic) bool { return !topics[0].Retained })
		rig.Must(t, backend.Leave(t.Context(), 2))
		follows("node 2's part is gone", func(topics []Topic) bool { return len(topics) == 1 && topics[0].Count == 2 })
		one.post(t)
		_, absent := one.Peers()
		check(t, "absent", absent, []int{2})
	})
}

func TestAFollowerKeepsUpThroughCompactions(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		n, random, want := newNode(backend, 1), rand.New(rand.NewPCG(1, 2)), map[string]string{}
		var index topicIndex
		for round := range 60 {
			for range random.IntN(40) {
				topic, value := fmt.Sprintf("r%d/%d", random.IntN(12), random.IntN(6)), strings.Repeat("x", random.IntN(9))+fmt.Sprint(round)
				n.see(topic, value)
				want[topic] = value
			}
			n.post(t)
			if random.IntN(3) == 0 {
				continue
			}
			index.until = time.Time{}
			rig.Must(t, index.refresh(t.Context(), backend, []statepub.Heartbeat{{Node: statepub.Report{NodeID: 1}}}))
			got := map[string]string{}
			for i, topic := range index.sorted {
				got[topic.Topic] = string(topic.Last.Value)
				check(t, "in order", i == 0 || index.sorted[i-1].order < topic.order, true)
			}
			check(t, "values", got, want)
		}
	})
}

func TestQueries(t *testing.T) {
	t.Parallel()
	backend := transport.NewMemory()
	n := newNode(backend, 1)
	n.see("hall/Lamp", "ON", retained)
	n.see("hall/door", `{"state": "Größe"}`, func(m *message.Message) { m.QoS = 2 })
	n.see("vault/key", "\x00\xff", func(m *message.Message) { m.Fate = message.Denied })
	for range 3 * HighRate {
		n.see("robot/odom", "1")
	}
	n.post(t)
	postSampler(t, backend, 2, func(s *traffic.Sampler) {
		s.ObserveScan(batchOf(messageOf("stray", "x"), messageOf("robot/odom", "1")), nil)
	})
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
		check(t, fmt.Sprintf("%+v", c.query), names(listTopics(t, backend, c.query)), c.want)
	}
	check(t, "a scan adds no count", listTopics(t, backend, Query{Search: "odom"})[0].Count, 3*HighRate)
	binary := listTopics(t, backend, Query{Search: "key"})[0].Last
	check(t, "binary", binary.Encoding+" "+binary.Value, "base64 AP8=")
}

func TestTree(t *testing.T) {
	t.Parallel()
	backend := transport.NewMemory()
	n := newNode(backend, 1)
	for _, topic := range []string{"r10/a", "r9/b", "r9", "r9-x", "r9/a/deep", "/lead", "r9/"} {
		n.see(topic, "1")
	}
	n.post(t)
	draw := func(q Query, branches map[string]bool) (rows []string) {
		q.Judge = noPolicy
		tree, err := New(backend).Tree(t.Context(), q, branches)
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
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		n := newNode(backend, 1)
		open := func() *Detail {
			detail, err := New(backend).Detail(t.Context(), traffic.TopicName{Bridge: "main", Topic: "map"}, noPolicy)
			rig.Must(t, err)
			return detail
		}
		check(t, "an unknown topic", openTopic(t, backend, "other"), nil)
		large := "x" + strings.Repeat("é", 125_000)
		n.see("map", large)
		n.post(t)
		last := open().Last
		check(t, "the preview", fmt.Sprint(last.Encoding, last.Cut, last.Size, len(last.Value)), "texttrue 250001 1023")
		n.post(t)
		check(t, "what the node kept", len(open().Last.Value), traffic.MaxValue-1)
		n.see("map", large)
		n.post(t)
		check(t, "the next message is whole", open().Last.Value == large, true)
		for i := 1; i <= 250; i++ {
			n.see("map", fmt.Sprint(i))
		}
		n.post(t)
		history := open().History
		check(t, "history", []string{history[0].Value, history[len(history)-1].Value}, []string{"191", "250"})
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
	backend, flood := transport.NewMemory(), floodOf(500)
	n := newNode(backend, 1)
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
	topics := listTopics(t, backend, Query{})
	check(t, "the rare topic", fmt.Sprint(topics[0].Last.Value, topics[0].Sampled), "pressedfalse")
	for _, topic := range topics[1:] {
		check(t, topic.Topic, fmt.Sprint(topic.Count, topic.Bytes, topic.Sampled), "1300 156000 true")
	}
}

func TestObserveAllocatesNothing(t *testing.T) {
	n, flood := newNode(transport.NewMemory(), 1), floodOf(500)
	// The race detector makes sync.Pool forget, and so fills each lane once.
	check(t, "allocations", testing.AllocsPerRun(2000, func() { n.Observe(flood) }), 0)
}

func TestPastTheCapTopicsAreLeftOut(t *testing.T) {
	t.Parallel()
	backend := transport.NewMemory()
	n := newNode(backend, 1)
	n.Observe(floodOf(traffic.MaxTopics + 7))
	n.post(t)
	n.see("late", "1")
	n.post(t)
	tree, err := New(backend).Tree(t.Context(), Query{Limit: 10, Judge: noPolicy}, nil)
	rig.Must(t, err)
	check(t, "summary", fmt.Sprint(tree.Summary.Topics, tree.Summary.Full, tree.Summary.LeftOut, tree.Total), "120000 true 8 2401")
}

func TestReportsAndRates(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		for id := 1; id <= 2; id++ {
			n := newNode(backend, id)
			n.report = statepub.Report{Revision: 1, Statuses: []policy.Status{{ID: "p", State: policy.Pending}}}
			n.post(t)
			n.report.Statuses = []policy.Status{{ID: "p", State: policy.Active}}
			n.report.Revision = uint64(id) // node 1's is unchanged
			n.post(t)
			meter := traffic.NewMeter(backend, id)
			meter.Advance(time.Now().Add(-1e4*time.Second), nil, 0)
			meter.Advance(time.Now(), []report.Account{{PolicyID: "p", Received: 1e6, Forwarded: 1e6}}, 0)
			rig.Must(t, meter.Post(t.Context()))
		}
		view := New(backend)
		nodes, rates, err := view.Reports(t.Context())
		rig.Must(t, err)
		check(t, "statuses", []policy.State{nodes[0].Statuses[0].State, nodes[1].Statuses[0].State}, []policy.State{policy.Pending, policy.Active})
		check(t, "received", nodes[1].Accounts[0].Received, 1e6)
		check(t, "rate", math.Round(rates["p"]), 200)
	})
}

// BenchmarkLiveState is one second of live state at 1.2 million messages over 5,000 topics, its round included.
func BenchmarkLiveState(b *testing.B) {
	n, flood := newNode(transport.NewMemory(), 1), floodOf(5000)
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

func shown(t *testing.T, view *View, q Query) ([]Topic, error) {
	found, _, err := view.Topics(t.Context(), q)
	return view.Show(found, q.Judge), err
}
