package supabase

import (
	"bytes"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// SetCallTimeout shortens the deadline of a call.
func (s *Store) SetCallTimeout(timeout time.Duration) { s.timing.call = timeout }

// SetPace sets how often Watch polls while Realtime is away, and how often it sends a heartbeat.
// While Realtime is there it does not poll.
func (s *Store) SetPace(poll, beat time.Duration) {
	s.timing.poll, s.timing.quietPoll, s.timing.beat, s.timing.rejoin = poll, time.Hour, beat, 10*time.Millisecond
}

// CountBytes returns a function that says how many bytes of answers the store has read since.
func (s *Store) CountBytes() func() int64 {
	var count atomic.Int64
	inner := s.transport
	s.transport = roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := inner.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		count.Add(int64(len(body)))
		response.Body = io.NopCloser(bytes.NewReader(body))
		return response, err
	})
	return count.Load
}

type roundTripper func(*http.Request) (*http.Response, error)

func (trip roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	return trip(request)
}
