package soak

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/zenoh"
)

// A stream is numbered messages on one topic, and the record of what became of them.
type stream struct {
	topic string
	qos   byte
	// ordered streams must show each number first after the one before it.
	ordered bool
	// newestOnly streams are rate-capped: only the last number has to arrive.
	newestOnly bool

	sent atomic.Int64 // numbers below this were taken by the broker

	mutex    sync.Mutex
	copies   []uint8
	ids      []string
	distinct int
	highest  int
	last     int
	repeats  int
	disorder []string
	strays   []string
}

// publish sends the next few numbers. The caller keeps the broker up meanwhile.
func (s *stream) publish(conn *bridge.Conn, count int) error {
	for range count {
		number := strconv.FormatInt(s.sent.Load(), 10)
		if err := conn.Publish(context.Background(), bridge.Publication{Topic: s.topic, Payload: []byte(number), QoS: s.qos}); err != nil {
			return err
		}
		s.sent.Add(1)
	}
	time.Sleep(time.Millisecond)
	return nil
}

// arrive records a sample. Repeats are allowed only when the fault under way can cause them.
func (s *stream) arrive(sample zenoh.Received, repeatsAllowed bool, fault string) {
	n, _ := strconv.Atoi(string(sample.Payload))
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(s.copies) <= n {
		s.copies, s.ids = append(s.copies, 0), append(s.ids, "")
	}
	s.last = n
	id := ""
	if pairs := render.ReadAttachment(sample.Attachment); len(pairs) > 0 {
		id = pairs[0][1]
	} else if s.qos == 2 {
		s.strays = append(s.strays, fmt.Sprintf("%s %d came with no id during %q", s.topic, n, fault))
	}
	if s.copies[n] > 0 {
		s.repeats++
		if !repeatsAllowed || id != s.ids[n] {
			s.strays = append(s.strays, fmt.Sprintf("%s %d came again during %q, with the id %q after %q", s.topic, n, fault, id, s.ids[n]))
		}
		return
	}
	if s.ordered && n < s.highest {
		s.disorder = append(s.disorder, fmt.Sprintf("%s %d came after %d during %q", s.topic, n, s.highest, fault))
	}
	s.copies[n], s.ids[n], s.highest = 1, id, max(s.highest, n)
	s.distinct++
}

// missing counts the numbers below a mark that should have arrived and have not.
func (s *stream) missing(mark int) (count int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.qos == 0 { // it may be lost, though never repeated
		return 0
	}
	if s.newestOnly {
		if mark > 0 && (s.distinct == 0 || s.last < mark-1) {
			return 1
		}
		return 0
	}
	count = mark - s.distinct
	for _, copies := range s.copies[min(mark, len(s.copies)):] {
		count += int(copies)
	}
	return count
}

func (s *stream) reached(number int64) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return int64(s.highest) >= number
}
