package view

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/trace"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/test/rig"
)

func openTopic(t *testing.T, backend transport.Backend, topic string) *Detail {
	t.Helper()
	detail, err := New(backend).Detail(t.Context(), traffic.TopicName{Bridge: "main", Topic: topic}, allButStray)
	rig.Must(t, err)
	return detail
}

func TestATopicIsForwardedOnlyOnceDeliverySaysSo(t *testing.T) {
	t.Parallel()
	backend := transport.NewMemory()
	n := newNode(backend, 1)
	fate := func() string {
		n.post(t)
		return openTopic(t, backend, "a").Fate
	}
	first := batchOf(messageOf("a", "21,5"))
	n.Observe(first)
	check(t, "before it is confirmed", fate(), "queued")
	n.settle(first, tally.Verdict{Fate: message.InvalidPayload, Why: errors.New("not a number")})
	check(t, "once it has failed", fate(), "invalid_payload")
	second := batchOf(messageOf("a", "21.5"))
	n.Observe(second)
	n.settle(second, tally.Verdict{})
	n.Observe(batchOf(messageOf("a", "22")))
	check(t, "while messages get through", fate(), "forwarded")
	check(t, "once they do not", fate(), "queued")
	failure := openTopic(t, backend, "a").Failure
	check(t, "the failure", []string{failure.Detail, failure.Message.Value}, []string{"not a number", "21,5"})

	early := batchOf(messageOf("b", "1"))
	n.settle(early, tally.Verdict{})
	n.post(t)
	n.Observe(early)
	n.post(t)
	check(t, "confirmed before it was listed", openTopic(t, backend, "b").Fate, "forwarded")

	denied := batchOf(messageOf("c", "1"))
	denied.Arrived = time.Now().Add(-time.Minute)
	n.Observe(denied)
	n.settle(denied, tally.Verdict{Fate: message.Denied})
	n.post(t)
	check(t, "after its deny has gone", openTopic(t, backend, "c").Fate, Unseen)
}

func TestAnOutcomeThatFoundNoRoomIsUnknown(t *testing.T) {
	t.Parallel()
	backend := transport.NewMemory()
	n := newNode(backend, 1)
	n.see("a", "1")
	n.post(t)
	n.settle(floodOf(140_000), tally.Verdict{})
	n.see("a", "2", func(m *message.Message) { m.Fate = message.TooLarge })
	n.post(t)
	check(t, "fate", openTopic(t, backend, "a").Fate, Unknown)
}

func TestAFailureDoesNotWaitBehindOtherTopics(t *testing.T) {
	t.Parallel()
	backend, flood := transport.NewMemory(), floodOf(15_000)
	n := newNode(backend, 1)
	for _, fate := range []message.Fate{message.Forwarded, message.TooLarge} {
		flood.Arrived = time.Now()
		n.settle(flood, tally.Verdict{})
		n.Observe(flood)
		n.see("r17", "1", func(m *message.Message) { m.Fate = fate })
		n.post(t)
	}
	check(t, "fate", listTopics(t, backend, Query{Filter: "r17"})[0].Fate, "too_large")
}

func TestWhatOnlyAScanSawIsNotForwarded(t *testing.T) {
	t.Parallel()
	backend, old := transport.NewMemory(), batchOf(messageOf("a", "1"))
	n := newNode(backend, 1)
	old.Arrived = time.Now().Add(-time.Minute)
	n.settle(old, tally.Verdict{})
	n.Observe(old)
	n.post(t)
	postSampler(t, backend, 2, func(s *traffic.Sampler) { s.ObserveScan(batchOf(messageOf("a", "2")), nil) })
	check(t, "fate", openTopic(t, backend, "a").Fate, Unseen)
}

func TestAScanOfALateCommandLeavesItsOutcome(t *testing.T) {
	t.Parallel()
	for scanned, want := range map[string]string{"go": "forwarded", "not from the mesh": Unseen} {
		backend, spooled := transport.NewMemory(), batchOf(messageOf("a", "go"))
		n := newNode(backend, 1)
		spooled.Origin.Direction, spooled.Arrived = message.Out, time.Now().Add(-time.Minute)
		n.book.Note(&tally.Event{Origin: spooled.Origin, Message: spooled.Messages[0], Arrived: spooled.ArrivalOf(0),
			Route: &route.Route{Spec: plainRoute.Spec, Origin: spooled.Origin}})
		n.Observe(spooled)
		n.post(t)
		postSampler(t, backend, 2, func(s *traffic.Sampler) { s.ObserveScan(batchOf(messageOf("a", scanned)), nil) })
		check(t, "after a scan saw "+scanned, openTopic(t, backend, "a").Fate, want)
	}
}

// In a flood, a message that has left its queue without an outcome was forwarded. A call is in no queue.
func TestACallThatWaitsInAFloodIsNotForwarded(t *testing.T) {
	t.Parallel()
	backend, call := transport.NewMemory(), batchOf(messageOf("call", "open"))
	n := newNode(backend, 1)
	call.Origin.Direction, call.Unqueued = message.Out, true
	n.Observe(call)
	n.Observe(batchOf(messageOf("plain", "1")))
	n.settle(floodOf(21_000), tally.Verdict{})
	recorder := n.book.Record()
	check(t, "the book thins", recorder.Thins(time.Now().UnixNano()), true)
	recorder.Close()
	n.post(t)
	check(t, "fates", []string{openTopic(t, backend, "plain").Fate, openTopic(t, backend, "call").Fate}, []string{"forwarded", "queued"})
}

func TestAHistoryHasTheFirstMessagesAfterOpening(t *testing.T) {
	t.Parallel()
	backend := transport.NewMemory()
	n := newNode(backend, 1)
	n.post(t)
	openTopic(t, backend, "a")
	for _, payloads := range [][]string{{"1", "2", "3"}, {"4"}} {
		for _, payload := range payloads {
			n.see("a", payload)
		}
		n.post(t)
	}
	var values []string
	for _, sample := range openTopic(t, backend, "a").History {
		values = append(values, sample.Value)
	}
	check(t, "history", values, []string{"1", "2", "3", "4"})
}

func TestABurstEndsOnItsLastValue(t *testing.T) {
	t.Parallel()
	backend, burst := transport.NewMemory(), batchOf()
	n := newNode(backend, 1)
	for i := 1; i <= 50_000; i++ {
		burst.Messages = append(burst.Messages, messageOf("a", fmt.Sprint(i)))
	}
	n.Observe(burst)
	n.post(t)
	topic := listTopics(t, backend, Query{})[0]
	check(t, "the value", fmt.Sprint(topic.Last.Value, " ", topic.Sampled), "50000 false")
}

func TestASearchReadsWholeValuesOrSaysThatItDidNot(t *testing.T) {
	t.Parallel()
	backend, batch := transport.NewMemory(), batchOf(messageOf("map", strings.Repeat("x", 5000)+"end49999"))
	n := newNode(backend, 1)
	for i := range 50_000 {
		batch.Messages = append(batch.Messages, messageOf(fmt.Sprint("t/", i), fmt.Sprintf("%222send%05d", "", i)))
	}
	n.Observe(batch)
	n.post(t)
	tree, err := New(backend).Tree(t.Context(), Query{Search: "end49999", Judge: noPolicy}, nil)
	rig.Must(t, err)
	check(t, "found, and not searched in full", []int{tree.Matched, tree.Summary.Unsearched}, []int{1, 1})
}

func TestATraceFollowsEveryNode(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		view, nodes := New(backend), []*node{newNode(backend, 1), newNode(backend, 2)}
		tracing, events, leftOut := map[int]bool{}, map[string]int{}, uint64(0)
		readUntil := func(what string, holds func() bool) {
			rig.Until(t, what, func() bool {
				part, err := view.Trace(t.Context(), trace.Request{ID: "mine", Filter: "robots/#"})
				rig.Must(t, err)
				if part.Node != nil {
					tracing[*part.Node], leftOut = true, leftOut+part.LeftOut
				}
				for _, e := range part.Events {
					events[fmt.Sprint(e.Node, " ", e.Topic, " ", e.Fate)]++
				}
				return holds()
			})
		}
		for _, n := range nodes {
			n.run(t)
		}
		readUntil("both nodes trace", func() bool { return len(tracing) == 2 })
		nodes[0].see("other", "1")
		for range 5000 {
			nodes[0].see("robots/busy", "1")
		}
		nodes[0].see("robots/r17", "1", func(m *message.Message) { m.Fate = message.TooLarge })
		nodes[1].see("robots/r2", "1")
		readUntil("each message is shown or counted", func() bool {
			return events["1 robots/busy forwarded"]+int(leftOut) == 5000 && events["1 robots/r17 too_large"] == 1 && events["2 robots/r2 forwarded"] == 1
		})
		check(t, "kinds of event", len(events), 3)
	})
}

// BenchmarkFirstLook is a console's first reading of 100,000 topics.
func BenchmarkFirstLook(b *testing.B) {
	backend, flood := transport.NewMemory(), floodOf(100_000)
	n := newNode(backend, 1)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(flood.Messages), reflect.Swapper(flood.Messages))
	n.Observe(flood)
	n.settle(flood, tally.Verdict{})
	b.ReportAllocs()
	for b.Loop() {
		n.post(b)
		_, err := New(backend).Tree(b.Context(), Query{Limit: 200, Judge: noPolicy}, nil)
		rig.Must(b, err)
	}
}
