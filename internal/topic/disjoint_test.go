package topic_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/internal/topic"
)

func TestDisjointFiltersMatchEachTopicOnce(t *testing.T) {
	filters := slices.DeleteFunc(paths(3, "a", "$b", "+", "#"), func(filter string) bool { return topic.CheckFilter(filter) != nil })
	names, random := paths(4, "a", "$b", "c"), rand.New(rand.NewPCG(1, 2))
	for range 300 {
		given := []string{filters[random.IntN(len(filters))], filters[random.IntN(len(filters))], filters[random.IntN(len(filters))]}
		disjoint := topic.Disjoint(given)
		for _, name := range names {
			misses := func(filter string) bool { return !matches(filter, name) }
			before, after := slices.DeleteFunc(slices.Clone(given), misses), slices.DeleteFunc(slices.Clone(disjoint), misses)
			if len(after) > 1 || len(before) > 0 && len(after) == 0 {
				t.Fatalf("%q became %q, of which %q match %s", given, disjoint, after, name)
			}
		}
	}
}
