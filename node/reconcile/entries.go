package reconcile

import (
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// entryPools returns the pool of each entry of a bridge.
//
// The broker and the spool keep an entry's messages under its pool. So an entry stays in the pool
// that holds its filter, wherever it has moved to in the file. Only a new one goes by its position.
func entryPools(entries []config.Entry, held []bridge.Place) []int {
	filters := map[int][]string{} // by pool, for those that no entry has yet
	for _, place := range held {
		if place.Pool < config.MaxEntries {
			filters[place.Pool] = append(filters[place.Pool], place.Text)
		}
	}
	const unplaced = -1
	pools, taken := slices.Repeat([]int{unplaced}, len(entries)), map[int]bool{}
	// place gives each entry that has none the first of some pools that is free and suits it.
	place := func(candidates func(position int) []int, suits func(entry config.Entry, pool int) bool) {
		for position, entry := range entries {
			if pools[position] != unplaced {
				continue
			}
			offered := candidates(position)
			if at := slices.IndexFunc(offered, func(pool int) bool { return !taken[pool] && suits(entry, pool) }); at >= 0 {
				pools[position], taken[offered[at]] = offered[at], true
			}
		}
	}
	inUse, every := slices.Sorted(maps.Keys(filters)), make([]int, len(entries))
	for pool := range every {
		every[pool] = pool
	}
	own := func(position int) []int { return every[position:][:1] }
	holdsIt := func(entry config.Entry, pool int) bool { return slices.Contains(filters[pool], entry.Remote.Topic) }
	holdsAnEarlierForm := func(entry config.Entry, pool int) bool {
		_, filter := entry.Filter()
		return slices.ContainsFunc(filters[pool], func(text string) bool {
			_, earlier := topic.SplitPrefix([]byte(text))
			return topic.Covers(filter, string(earlier)) || topic.Covers(string(earlier), filter)
		})
	}
	always := func(config.Entry, int) bool { return true }
	place(own, holdsIt)
	place(func(int) []int { return inUse }, holdsIt)
	place(func(int) []int { return inUse }, holdsAnEarlierForm)
	place(own, always)
	place(func(int) []int { return every }, always)
	return pools
}

func entrySubscriptions(settings config.Bridge, entry config.Entry, pool int) []bridge.Subscription {
	size := 1
	if prefix, _ := entry.Filter(); prefix != "" {
		size = settings.PoolSize
	}
	return onEachMember(bridge.Subscription{
		Member: bridge.Member{Pool: pool},
		Filter: bridge.Filter{Text: entry.Remote.Topic, QoS: byte(entry.Remote.QoS), KeepFlag: true},
	}, size)
}
