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
	// mixed streams send some numbers at QoS 0.
	mixed bool
	// covered streams may be repeated by another node, which gives a message another id.
	covered bool
	// rest is a silence after each burst of three.
	rest time.Duration

	sent atomic.Int64 // numbers below this were taken by the broker

	mutex    sync.Mutex
	copies   []uint8
	ids      []string
	distinct int
	complete int // nothing is missing below this number
	highest  int
	last     int
	repeats  int
	disorder []string
	strays   []string
}

func (s *stream) qosOf(number int) byte {
	if s.mixed && number%64 > 0 && number%64 != 2 { // a long run lets the topic leave the confirmed lane
		return 0
	}
	return s.qos
}

// publish sends the next number, or a burst. The caller keeps the broker up meanwhile.
func (s *stream) publish(conn *bridge.Conn) error {
	count := 1
	if s.rest > 0 {
		count = 3
	}
	for range count {
		number := int(s.sent.Load())
		if err := conn.Publish(context.Background(), bridge.Publication{Topic: s.topic, Payload: []byte(strconv.Itoa(number)), QoS: s.qosOf(number)}); err != nil {
			return err
		}
		s.sent.Add(1)
	}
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
		if !repeatsAllowed || id != s.ids[n] && !s.covered {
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
	for s.complete < len(s.copies) && (s.copies[s.complete] > 0 || s.qosOf(s.complete) == 0) {
		s.complete++
	}
	for number := s.complete; number < mark; number++ {
		if s.qosOf(number) > 0 && (number >= len(s.copies) || s.copies[number] == 0) {
			count++
		}
	}
	return count
}

func (s *stream) reached(number int64) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return int64(s.highest) >= number
}

func (s *stream) has(number int) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return number < len(s.copies) && s.copies[number] > 0
}

// forgive stops looking for the numbers below the highest that has come.
func (s *stream) forgive() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.complete = s.highest
}
