package supabase

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

// nudgeGap merges a burst of edits into few loads. The first edit does not wait.
const nudgeGap = 50 * time.Millisecond

// Watch implements policy.Store. It calls changed at its start, when Realtime tells of an
// edit, and on a timer: every 5 seconds while Realtime is away or Load fails, else every 30.
func (s *Store) Watch(ctx context.Context, changed func()) error {
	nudges := nudge.New()
	var subscribed atomic.Bool
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() { s.keepListening(ctx, &subscribed, nudges.Send) })

	poll := time.NewTicker(s.timing.poll)
	defer poll.Stop()
	changed()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-nudges:
		case <-poll.C:
			if subscribed.Load() && !s.failing.Load() && time.Since(last) < s.timing.quietPoll {
				continue
			}
		}
		changed()
		last = time.Now()
		nudge.Sleep(ctx, nudgeGap)
	}
}

func (s *Store) keepListening(ctx context.Context, subscribed *atomic.Bool, edited func()) {
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = s.timing.rejoin, 30*s.timing.rejoin
	away := false
	for ctx.Err() == nil {
		started := time.Now()
		err := s.listen(ctx, edited, func() {
			subscribed.Store(true)
			if away {
				s.log.Info("Supabase Realtime is back")
			}
			away = false
			edited() // for the edits made while nobody listened
		})
		if subscribed.Swap(false) && time.Since(started) > s.timing.beat {
			retry.Reset()
		}
		if !away && ctx.Err() == nil {
			s.log.Warn("Supabase Realtime is away, so edits are found by polling", zap.Duration("every", s.timing.poll), zap.Error(err))
		}
		away = true
		nudge.Sleep(ctx, retry.NextBackOff())
	}
}
