package transport

import (
	"bytes"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"
)

type memory struct {
	mutex  sync.Mutex
	roster map[int]time.Time // until when each node is alive
	feeds  map[Feed]list
	queues map[string]list
	leases map[string]time.Time
	pushed chan struct{} // closed and replaced at each Push
}

type list struct {
	generation string
	items      [][]byte
	expires    time.Time
}

// live returns the list, or an empty one once it has expired.
func (l list) live() list {
	if time.Now().After(l.expires) {
		return list{}
	}
	return l
}

// NewMemory returns a backend that only this process sees.
func NewMemory() Backend {
	return &memory{
		roster: map[int]time.Time{}, feeds: map[Feed]list{}, queues: map[string]list{},
		leases: map[string]time.Time{}, pushed: make(chan struct{}),
	}
}

func (m *memory) Replace(_ context.Context, feed Feed, chunks [][]byte) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.feeds[feed] = list{rand.Text(), slices.Clone(chunks), time.Now().Add(feed.life())}
	return nil
}

func (m *memory) Append(_ context.Context, feed Feed, held int, chunks [][]byte) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	log := m.feeds[feed].live()
	if log.generation == "" || len(log.items) != held {
		return ErrLost
	}
	m.feeds[feed] = list{log.generation, append(log.items, chunks...), time.Now().Add(feed.life())}
	return nil
}

func (m *memory) Read(_ context.Context, feed Feed, after Cursor) ([][]byte, Cursor, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	log := m.feeds[feed].live()
	if log.generation != after.Generation {
		after.Chunks = 0
	}
	return slices.Clone(log.items[after.Chunks:]), Cursor{log.generation, len(log.items)}, nil
}

func (m *memory) Announce(_ context.Context, node int) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.roster[node] = time.Now().Add(feedLife)
	return nil
}

func (m *memory) Roster(context.Context) (roster Roster, err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, node := range slices.Sorted(maps.Keys(m.roster)) {
		if time.Now().Before(m.roster[node]) {
			roster.Alive = append(roster.Alive, node)
		} else {
			roster.Absent = append(roster.Absent, node)
		}
	}
	return roster, nil
}

func (m *memory) Leave(_ context.Context, node int) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	maps.DeleteFunc(m.feeds, func(feed Feed, _ list) bool { return feed.Node == node && slices.Contains(leavingFeeds, feed.Name) })
	if _, listed := m.roster[node]; listed {
		m.roster[node] = time.Time{}
	}
	return nil
}

func (m *memory) Forget(_ context.Context, node int) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	delete(m.roster, node)
	return nil
}

func (m *memory) Push(_ context.Context, queue string, item []byte) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	maps.DeleteFunc(m.queues, func(_ string, l list) bool { return len(l.live().items) == 0 })
	items := m.queues[queue].items
	if len(items) >= MaxQueued {
		return ErrBusy
	}
	m.queues[queue] = list{items: append(items, item), expires: time.Now().Add(QueueLife)}
	close(m.pushed)
	m.pushed = make(chan struct{})
	return nil
}

func (m *memory) Pop(ctx context.Context, queue string) ([]byte, error) {
	for timeout := time.After(time.Second); ; {
		item, pushed := m.take(queue, func([]byte) bool { return true })
		if item != nil {
			return item, nil
		}
		select {
		case <-pushed:
		case <-timeout:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (m *memory) Withdraw(_ context.Context, queue string, item []byte) (bool, error) {
	taken, _ := m.take(queue, func(other []byte) bool { return bytes.Equal(other, item) })
	return taken != nil, nil
}

// take removes the first wanted item. Without one, it returns the channel that tells of the next Push.
func (m *memory) take(queue string, wanted func([]byte) bool) ([]byte, <-chan struct{}) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	waiting := m.queues[queue].live()
	at := slices.IndexFunc(waiting.items, wanted)
	if at < 0 {
		return nil, m.pushed
	}
	item := waiting.items[at]
	waiting.items = slices.Delete(waiting.items, at, at+1)
	m.queues[queue] = waiting
	return item, nil
}

func (m *memory) Lease(_ context.Context, name string, life time.Duration) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.leases[name] = time.Now().Add(life)
	m.endLeases()
	return nil
}

func (m *memory) Leases(context.Context) ([]string, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.endLeases()
	return slices.Sorted(maps.Keys(m.leases)), nil
}

func (m *memory) endLeases() {
	now := time.Now()
	maps.DeleteFunc(m.leases, func(_ string, end time.Time) bool { return !end.After(now) })
}

func (*memory) Now(context.Context) (time.Time, error) { return time.Now(), nil }

func (*memory) Shared() bool               { return false }
func (*memory) Ping(context.Context) error { return nil }
func (*memory) Close() error               { return nil }
