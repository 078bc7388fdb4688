package topic

import (
	"slices"
	"strings"
)

// Union returns a narrow filter that matches all that two valid ones do, unless only one of them starts with $.
func Union(a, b string) string {
	left, right := strings.Split(a, "/"), strings.Split(b, "/")
	shared := min(len(left), len(right))
	for i := range shared {
		switch {
		case left[i] == "#" || right[i] == "#":
			return strings.Join(append(left[:i], "#"), "/")
		case left[i] != right[i]:
			left[i] = "+"
		}
	}
	if len(left) != len(right) {
		left = append(left[:shared], "#")
	}
	return strings.Join(left, "/")
}

// Disjoint returns filters that match all that some valid ones do, and no topic twice. A subscriber to them gets one copy of each message.
func Disjoint(filters []string) []string {
	for {
		filters = Broadest(filters)
		index, merged := NewIndex(filters), slices.Clone(filters)
		for i, filter := range filters {
			for _, other := range index.Overlapping(filter) {
				merged[i] = Union(merged[i], filters[other])
			}
		}
		if slices.Equal(merged, filters) {
			return filters
		}
		filters = merged
	}
}
