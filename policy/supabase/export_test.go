package supabase

import "time"

// SetCallTimeout shortens the deadline of a call.
func (s *Store) SetCallTimeout(timeout time.Duration) { s.timing.call = timeout }

// SetPace sets how often Watch polls while Realtime is away, and how often it sends a heartbeat.
// While Realtime is there it does not poll.
func (s *Store) SetPace(poll, beat time.Duration) {
	s.timing.poll, s.timing.quietPoll, s.timing.beat, s.timing.rejoin = poll, time.Hour, beat, 10*time.Millisecond
}
