package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// A broker that does not know $share takes it for a topic level: it grants the filter, and nothing ever matches.
// So a grant is put to a trial. One connection subscribes in a group of its own, which takes nobody's share
// and gets every message, and another to the plain filter. That needs no permission to publish.
const (
	// MaxTried is how many filters a trial takes. Some brokers allow only 50 on a connection.
	MaxTried = 40
	// shareWait is how much later than the plain copy the shared one may come.
	shareWait = 2 * time.Second
	// trialTime is how long some filters are tried before others get their turn.
	trialTime = 30 * time.Second
)

// Verdict is the result of a trial of shared subscriptions.
type Verdict uint8

// The verdicts.
const (
	Untried  Verdict = iota // nothing was published, or the broker's ACL stood in the way
	Served                  // a message came under the share
	Unserved                // one came under the plain filter alone
	Rejected                // the broker takes the plain filter, and hangs up on the share or says that it has none
)

func isShare(text string) bool { return strings.HasPrefix(text, "$share/") }

// A listener is one side of a trial.
type listener struct {
	*Conn
	heard nudge.Chan
}

func listen(ctx context.Context, settings config.Bridge) (*listener, error) {
	l := &listener{heard: nudge.New()}
	var err error
	l.Conn, err = Visit(ctx, settings, "trial", func(batch *message.Batch) {
		if slices.ContainsFunc(batch.Messages, func(m message.Message) bool { return !m.Retain }) {
			l.heard.Send()
		}
	})
	return l, err
}

// TryShares tries whether a broker serves shares of some patterns. It waits for a message until stop is closed.
func TryShares(ctx context.Context, settings config.Bridge, patterns []string, stop <-chan struct{}) (Verdict, error) {
	shared, err := listen(ctx, settings)
	if err != nil {
		return Untried, err
	}
	defer shared.Close()
	plain, err := listen(ctx, settings)
	if err != nil {
		return Untried, err
	}
	defer plain.Close()
	group := "$share/" + settings.Group + "-trial-" + strings.ToLower(rand.Text()[:8]) + "/"
	for _, pattern := range patterns {
		var refusal *Refusal
		_, err := shared.Subscribe(ctx, Filter{Text: group + pattern})
		rejected := shared.endedByBroker() || errors.As(err, &refusal) && refusal.Why == noShares
		if err == nil || rejected {
			_, err = plain.Subscribe(ctx, Filter{Text: pattern})
		}
		switch {
		case err == nil && rejected:
			return Rejected, nil
		case err != nil && (rejected || !errors.As(err, &refusal)):
			return Untried, err
		}
	}
	select {
	case <-shared.heard:
		return Served, nil
	case <-plain.heard:
	case <-shared.Done():
		return Untried, shared.Err()
	case <-plain.Done():
		return Untried, plain.Err()
	case <-stop:
		return Untried, nil
	}
	select {
	case <-shared.heard:
		return Served, nil
	case <-time.After(shareWait):
	case <-ctx.Done():
		return Untried, ctx.Err()
	}
	switch err := shared.roundTrip(ctx); {
	case len(shared.heard) > 0:
		return Served, nil
	case err != nil:
		return Untried, err
	}
	return Unserved, nil
}

// doubted returns the patterns of the shares that are wanted on a broker which is not known to serve them, and their digest.
func (b *Bridge) doubted() (patterns map[string]bool, digest uint64) {
	if !b.claimed || b.features.NoSharing || b.brand().Proven() {
		return nil, 0
	}
	patterns = map[string]bool{}
	for _, m := range b.members {
		for text := range m.wanted {
			if isShare(text) && !patterns[patternIn(text)] {
				patterns[patternIn(text)], digest = true, digest+xxh3.HashString(text)
			}
		}
	}
	return patterns, digest
}

// proveShares tries the wanted shares until there is a verdict.
func (b *Bridge) proveShares(ctx context.Context) {
	retry := nudge.Backoff(quietTime, time.Minute)
	for last := Untried; ctx.Err() == nil; nudge.Sleep(ctx, retry.NextBackOff()) {
		var patterns map[string]bool
		var digest uint64
		if b.await(ctx, func() bool {
			patterns, digest = b.doubted()
			return len(patterns) > 0 && b.problemOfAnchor() == ""
		}) != nil {
			return
		}
		verdict, err := b.tryShares(ctx, slices.Collect(maps.Keys(patterns)), digest)
		switch {
		case verdict == Served:
			return
		case verdict == Unserved, verdict == Rejected && last == Rejected: // a bad link can look like one hang-up
			b.Log.Warn("the broker does not serve shared subscriptions, so each row gets a plain filter and one holder")
			b.update(func() {
				b.stopSharing()
				if verdict == Unserved {
					b.lose(ShareUnserved, 1)
				}
			})
			return
		case err == nil:
			retry.Reset()
		default:
			b.Log.Debug("cannot try the shared subscriptions", zap.Error(err))
		}
		last = verdict
	}
}

// tryShares is one trial, which ends when other shares are wanted.
func (b *Bridge) tryShares(ctx context.Context, patterns []string, digest uint64) (Verdict, error) {
	current, outdate := context.WithCancel(ctx)
	if len(patterns) > MaxTried {
		defer time.AfterFunc(trialTime, outdate).Stop()
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer outdate()
	watcher.Go(func() {
		defer outdate()
		_ = b.await(current, func() bool {
			_, now := b.doubted()
			return now != digest
		})
	})
	return TryShares(ctx, b.Settings, patterns[:min(len(patterns), MaxTried)], current.Done())
}

// stopSharing has rows planned as plain filters. An entry keeps its share, so that is asked for again, and refused.
func (b *Bridge) stopSharing() {
	b.unshared = true
	b.noteFeatures(b.features)
	for _, m := range b.members {
		maps.DeleteFunc(m.answers, func(text string, _ Answer) bool { return isShare(text) })
		maps.DeleteFunc(m.granted, func(text string, _ bool) bool { return isShare(text) })
	}
}
