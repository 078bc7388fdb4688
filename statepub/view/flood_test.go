package view

import (
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

func TestInAFloodAMessageThatLeftItsQueueWithoutAFaultWasForwarded(t *testing.T) {
	t.Parallel()
	backend := transport.NewMemory()
	n := newNode(backend, 1)
	frontier, flood := n.book.NewFrontier(), floodOf(25_000)
	batches := map[string]*message.Batch{}
	for i, topic := range []string{"sent", "failed", "waits"} {
		batches[topic] = batchOf(messageOf(topic, "1"))
		batches[topic].Arrived = time.Now().Add(time.Duration(i-10) * time.Second)
		n.Observe(batches[topic])
	}
	frontier.Set(batches["waits"].ArrivalOf(0))
	n.settle(flood, tally.Verdict{})
	recorder := n.book.Record()
	thins := []bool{recorder.Thins(batches["sent"].ArrivalOf(0)), recorder.Thins(flood.ArrivalOf(0))}
	recorder.Close()
	check(t, "thinned, and not behind a queue that lags", thins, []bool{true, false})
	n.settle(batches["failed"], tally.Verdict{Fate: message.Expired})
	n.post(t)
	for topic, want := range map[string]string{"sent": "forwarded", "failed": "expired", "waits": "queued"} {
		check(t, topic, openTopic(t, backend, topic).Fate, want)
	}
}
