package bridge

import (
	"bytes"
	"hash/fnv"
	"slices"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// MaxSubscriptionID is the largest that MQTT allows.
	MaxSubscriptionID = 1<<28 - 1
	// maxGuesses bounds the search for one id's pattern. It covers every filter of a topic with 10 levels.
	maxGuesses = 4096
	// A connection remembers this many ids as looked into, and then starts afresh.
	maxSeenIDs = 1 << 18
)

// PatternHash must never change: brokers keep sessions and queued messages under what is derived from it.
func PatternHash(pattern string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(pattern))
	return h.Sum64()
}

// SubscriptionID is the identifier under which a row's pattern is subscribed.
func SubscriptionID(pattern string) uint32 { return uint32(PatternHash(pattern)%MaxSubscriptionID) + 1 }

// watchForLeftovers wraps a receiver, to find the filters that another process, or this one before
// its folder was lost or restored, left in the session. MQTT cannot list them, and their copies
// would be dropped or forwarded twice for ever. A copy's topic and identifier give its filter away.
func (m *member) watchForLeftovers(receive func(*message.Batch)) func(*message.Batch) {
	var last uint32
	seen := map[uint32]bool{}
	return func(batch *message.Batch) {
		for i := range batch.Messages {
			id := batch.Messages[i].SubscriptionID
			if id != last && id != 0 && !seen[id] {
				if len(seen) == maxSeenIDs {
					clear(seen)
				}
				seen[id] = true
				if pattern, found := patternOf(id, batch.Messages[i].Topic); found {
					m.noteFilter(pattern)
				}
			}
			last = id
		}
		receive(batch)
	}
}

// noteFilter adds a pattern to what the member holds, unless it is known. It is then removed as any unwanted filter is.
func (m *member) noteFilter(pattern string) {
	b := m.bridge
	forms := []string{pattern, "$share/" + b.Settings.Group + "/" + pattern}
	b.mutex.Lock()
	known := slices.ContainsFunc(forms, func(text string) bool {
		_, held := m.held[text]
		return held || m.wants(text)
	})
	b.mutex.Unlock()
	if known {
		return
	}
	b.Log.Warn("removing a filter that no row asks for and the state folder has no record of", zap.String("pattern", pattern), zap.String("client_id", m.clientID))
	b.update(func() {
		for _, text := range forms {
			m.held[text] = true
		}
		b.unsaved = true
	})
}

// patternOf finds, among the filters that match a topic, the one with an identifier.
func patternOf(id uint32, name []byte) (pattern string, found bool) {
	guesses := 0
	guess := func(candidate string) bool {
		guesses++
		pattern = candidate
		return SubscriptionID(candidate) == id
	}
	var search func(prefix string, rest []byte) bool
	search = func(prefix string, rest []byte) bool {
		if guesses >= maxGuesses {
			return false
		}
		level, rest, more := bytes.Cut(rest, []byte("/"))
		return guess(prefix+"#") || slices.ContainsFunc([]string{prefix + string(level), prefix + "+"}, func(head string) bool {
			if more {
				return search(head+"/", rest)
			}
			return guess(head) || guess(head+"/#")
		})
	}
	found = search("", name)
	return pattern, found
}
