package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// With single_connection, one session holds every row, and stands in for the monitor and the feed. There is no lock
// and no meeting, so such a bridge is for one node. Its client id has no node id: a second node then ends the
// first one's connection, and is noticed, where it would otherwise forward everything a second time.

// SingleMember is that session.
var SingleMember = Member{Pool: ConfirmedPool}

// ErrSingleConnection is Connect's answer to any other connection, which could end that session and its queue.
var ErrSingleConnection = errors.New("the bridge has single_connection, and this would be a second one: use another login, without that setting")

// ErrOneConnection says that a broker allows no second connection.
var ErrOneConnection = errors.New("the broker allows this login one connection at a time")

// Connection returns the one connection of a bridge with single_connection. It is nil while there is none,
// and on any other bridge. It stays the bridge's, so the caller must not close it.
func (b *Bridge) Connection() *Conn {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if m := b.members[b.lockID()]; m != nil && b.Settings.SingleConnection {
		return m.conn
	}
	return nil
}

// TryTwo returns an ErrOneConnection if a second connection ends the first, or is refused only beside it.
// Pools on such a broker would take each other's messages and lose them.
func TryTwo(ctx context.Context, settings config.Bridge) error {
	first, err := Visit(ctx, settings, "monitor", nil)
	if err != nil {
		return err
	}
	defer first.Close()
	second, err := Visit(ctx, settings, "monitor", nil)
	if err != nil {
		if first.roundTrip(ctx) != nil {
			return err
		}
		first.Close()
		if alone, failure := Visit(ctx, settings, "monitor", nil); failure == nil {
			alone.Close()
			return oneConnection("refused a second")
		}
		return err
	}
	defer second.Close()
	if first.roundTrip(ctx) != nil && first.Err() != nil && second.roundTrip(ctx) == nil {
		return oneConnection("ended the first for a second")
	}
	return nil
}

func oneConnection(evidence string) error {
	return fmt.Errorf("%w, for it %s: set single_connection = true on the bridge, or raise that limit", ErrOneConnection, evidence)
}

// awaitPlan stands in for the claim. An unknown folder's rows have to explain each message instead.
func (m *member) awaitPlan(ctx context.Context) error {
	b := m.bridge
	if err := b.await(ctx, func() bool { return b.planned }); err != nil {
		return err
	}
	b.update(func() { b.claimed, m.inherited = true, !b.known && b.Claim == ClaimOwn })
	return nil
}

// fanOut wraps the single connection's receiver, so that the counts, a load, the cache's feed and the calls get their part.
func (b *Bridge) fanOut(receive func(*message.Batch)) func(*message.Batch) {
	return func(batch *message.Batch) {
		b.watchDrops(batch)
		if !b.rowHasCount.Load() {
			batch.Messages = slices.DeleteFunc(batch.Messages, func(m message.Message) bool { return CounterBrand(m.Topic) != "" })
		}
		if load := b.loading.Load(); load != nil {
			load.receive(batch)
		}
		pool := batch.Origin.Pool
		for _, batch.Origin.Pool = range [...]int{FeedPool, AnswerPool} {
			b.Receive(batch)
		}
		batch.Origin.Pool = pool
		receive(batch)
	}
}

// countFilters holds the filters of every count of drops.
var countFilters = topic.NewIndex([]string{DroppedTopic, EMQXDropped})

// forwardsCount reports whether a row of the member matches a count of drops.
func (m *member) forwardsCount() bool {
	for text, s := range m.wanted {
		if s.Fence != "" && text[0] == '$' && len(countFilters.Overlapping(text)) > 0 {
			return true
		}
	}
	return false
}

// replayInPlace asks again for the subscriptions that cover some patterns, which makes the broker replay them.
func (b *Bridge) replayInPlace(ctx context.Context, patterns []string, r *replay) (*Conn, error) {
	conn := b.Connection()
	if conn == nil {
		return nil, errors.New("the broker is away")
	}
	wanted := topic.NewIndex(patterns)
	var filters []Filter
	b.mutex.Lock()
	m := b.member(SingleMember)
	for text, s := range m.wanted {
		if slices.ContainsFunc(wanted.Overlapping(text), func(at int) bool { return topic.Covers(text, patterns[at]) }) {
			filters = append(filters, s.Filter)
		}
	}
	b.mutex.Unlock()
	b.loading.Store(r)
	for _, filter := range filters {
		filter.Replay = true
		_, err := conn.Subscribe(ctx, filter)
		b.update(func() { m.held[filter.Text] = true }) // its row may have been removed meanwhile
		if err != nil {
			return nil, err
		}
	}
	return conn, nil
}
