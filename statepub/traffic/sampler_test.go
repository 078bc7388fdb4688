package traffic

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

func observe(s *Sampler, topic string, at time.Time) {
	s.Observe(&message.Batch{Origin: message.Origin{Bridge: "main"}, Arrived: at, Messages: []message.Message{{Topic: []byte(topic)}}})
}

func TestRatesFollowArrivals(t *testing.T) {
	s, start := NewSampler(transport.NewMemory(), 1, tally.NewBook()), time.Now()
	rateAt := func(second, messages int) float64 {
		now := start.Add(time.Duration(second) * time.Second)
		for range messages {
			observe(s, "a", now)
		}
		s.Advance(now)
		return s.entries[source{bridge: "main"}.keyOf("a")].Rate
	}
	got := []float64{rateAt(0, 20), rateAt(1, 30), rateAt(2, 0), rateAt(5, 0), rateAt(11, 1), rateAt(20, 0), rateAt(21, 1), rateAt(50, 0)}
	if want := []float64{20, 30, 30, 0, 0.1, 0.1, 0.1, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFullListForgetsSilentTopics(t *testing.T) {
	backend, now := transport.NewMemory(), time.Now()
	s := NewSampler(backend, 1, tally.NewBook())
	for i := range MaxTopics {
		observe(s, strconv.Itoa(i), now)
	}
	s.Advance(now)
	if err := s.Post(t.Context()); err != nil || !s.Full() {
		t.Fatalf("the list is not full: %v", err)
	}
	now = now.Add(2 * forgetWhenFull)
	s.Advance(now)
	observe(s, "late", now)
	s.Advance(now)
	if err := s.Post(t.Context()); err != nil {
		t.Fatal(err)
	}
	posted, _, err := transport.Follow[TopicRecord](t.Context(), backend, transport.Feed{Node: 1, Name: transport.TopicsFeed}, &transport.Cursor{})
	if err != nil || len(posted) != 1 || posted[0].Topic != "late" {
		t.Errorf("got %d topics and %v, want only the late one", len(posted), err)
	}
}
