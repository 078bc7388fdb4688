package reconcile

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
)

func TestAnEntryStaysInThePoolThatHoldsItsFilter(t *testing.T) {
	for _, c := range []struct {
		before, after string
		want          []int
	}{
		{"", "a b c", []int{0, 1, 2}},
		{"a b c", "b c", []int{1, 2}},
		{"a b", "b a", []int{1, 0}},
		{"a b", "new a b", []int{2, 0, 1}},
		{"a b", "a other", []int{0, 1}},
		{"a b/+", "b/#", []int{1}},
		{"a a", "a a", []int{0, 1}},
	} {
		var held []bridge.Place
		for pool, filter := range strings.Fields(c.before) {
			held = append(held, bridge.Place{Member: bridge.Member{Pool: pool, Number: 1}, Text: filter})
		}
		entries := make([]config.Entry, len(c.want))
		for i, filter := range strings.Fields(c.after) {
			entries[i].Remote.Topic = filter
		}
		if got := entryPools(entries, held); !slices.Equal(got, c.want) {
			t.Errorf("from %q to %q the pools are %v, want %v", c.before, c.after, got, c.want)
		}
	}
}
