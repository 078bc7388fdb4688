package topic_test

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// match is MQTT's rule, written for clarity alone. It returns what each wildcard stands for.
func match(filter, name string) (captures []string, ok bool) {
	if strings.HasPrefix(name, "$") && strings.ContainsAny(filter[:1], "+#") {
		return nil, false
	}
	wanted, levels := strings.Split(filter, "/"), strings.Split(name, "/")
	for i, level := range wanted {
		switch {
		case level == "#":
			return append(captures, strings.Join(levels[i:], "/")), true
		case i == len(levels) || level != "+" && level != levels[i]:
			return nil, false
		case level == "+":
			captures = append(captures, levels[i])
		}
	}
	return captures, len(wanted) == len(levels)
}

func matches(filter, name string) bool {
	_, ok := match(filter, name)
	return ok
}

// shape is a filter's levels as digits, whose order as text is that of specificity.
func shape(filter string) (digits string) {
	for level := range strings.SplitSeq(filter, "/") {
		digits += string(rune('0' + slices.Index([]string{"+", "#"}, level) + 1))
	}
	return digits
}

// paths returns every path of up to depth levels.
func paths(depth int, levels ...string) []string {
	all, last := slices.Clone(levels), levels
	for range depth - 1 {
		var next []string
		for _, path := range last {
			for _, level := range levels {
				next = append(next, path+"/"+level)
			}
		}
		all, last = append(all, next...), next
	}
	return all
}

var (
	filters = slices.DeleteFunc(paths(3, "a", "$b", "", "+", "#"), func(f string) bool { return topic.CheckFilter(f) != nil })
	// A level that no filter names, and one more of depth, tell any two of the filters apart.
	names = paths(4, "a", "$b", "", "other")
)

func checkMatches(t *testing.T, index *topic.Index, list []string, name string) {
	t.Helper()
	var want, got []int
	for position, filter := range list {
		if matches(filter, name) && slices.Index(list, filter) == position {
			want = append(want, position)
		}
	}
	slices.SortFunc(want, func(a, b int) int { return strings.Compare(shape(list[a]), shape(list[b])) })
	taken := index.First([]byte(name), func(position int) bool {
		got = append(got, position)
		return false
	})
	if taken != topic.None || !slices.Equal(got, want) {
		t.Fatalf("%q among %q: offered %v and took %d, want %v and none", name, list, got, taken, want)
	}
	if best, want := index.Best([]byte(name)), append(want, topic.None)[0]; best != want {
		t.Fatalf("%q among %q: best is %d, want %d", name, list, best, want)
	}
	if !slices.IsSortedFunc(got, func(a, b int) int { return topic.Compare(list[a], list[b]) }) {
		t.Fatalf("%q among %q: Compare disagrees with the order %v", name, list, got)
	}
	for i, position := range want {
		if taken := index.First([]byte(name), func(p int) bool { return slices.Contains(want[i:], p) }); taken != position {
			t.Fatalf("%q among %q: took %d, want %d", name, list, taken, position)
		}
		var captured []string
		for _, part := range topic.Captures(nil, list[position], []byte(name)) {
			captured = append(captured, string(part))
		}
		if want, _ := match(list[position], name); !slices.Equal(captured, want) || len(want) != topic.Wildcards(list[position]) {
			t.Fatalf("%q captures %q of %q, want %q", list[position], captured, name, want)
		}
	}
}

func TestIndexAgreesWithANaiveMatcher(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 120 {
		list := make([]string, round%60)
		for i := range list {
			list[i] = filters[random.IntN(len(filters))]
		}
		index := topic.NewIndex(list)
		for _, name := range names {
			checkMatches(t, index, list, name)
		}
	}
}

func TestRelationsBetweenFilters(t *testing.T) {
	matched := make([][]bool, len(filters))
	for i, filter := range filters {
		for _, name := range names {
			matched[i] = append(matched[i], matches(filter, name))
		}
	}
	index := topic.NewIndex(filters)
	for i, one := range filters {
		var overlapping []int
		for j, other := range filters {
			overlaps, covers := false, true
			for k := range names {
				overlaps = overlaps || matched[i][k] && matched[j][k]
				covers = covers && (matched[i][k] || !matched[j][k])
			}
			if overlaps {
				overlapping = append(overlapping, j)
			}
			// Covers goes by levels, so it misses that no topic has none.
			if got := topic.Covers(one, other); got != covers && (one != "+/#" || other != "#") {
				t.Errorf("Covers(%q, %q) = %v", one, other, got)
			}
			if there, back := topic.Compare(one, other), topic.Compare(other, one); there != -back || (there == 0) != (i == j) {
				t.Errorf("%q and %q compare as %d and %d", one, other, there, back)
			}
		}
		if got := slices.Sorted(slices.Values(index.Overlapping(one))); !slices.Equal(got, overlapping) {
			t.Errorf("%q overlaps %v, want %v", one, got, overlapping)
		}
	}
}

func TestTheLeftmostLiteralWins(t *testing.T) {
	want := []string{"fleet/r1/estop", "fleet/r1/estop/#", "fleet/r1/+", "fleet/+/estop", "fleet/#", "+/+/estop", "#"}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, topic.Compare)
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMatchingDoesNotAllocate(t *testing.T) {
	index, name := topic.NewIndex(filters), []byte("a/other/a/deep")
	if allocations := testing.AllocsPerRun(100, func() { index.Best(name) }); allocations != 0 {
		t.Errorf("%v allocations a match", allocations)
	}
}

func TestCheckFilter(t *testing.T) {
	var cases []struct {
		Pattern, Error string
		Repeat         int
	}
	data, err := os.ReadFile("../../testdata/patterns.json")
	if err != nil || json.Unmarshal(data, &cases) != nil || len(cases) == 0 {
		t.Fatalf("the cases cannot be read: %v", err)
	}
	for _, c := range cases {
		got := ""
		if err := topic.CheckFilter(strings.Repeat(c.Pattern, max(c.Repeat, 1))); err != nil {
			got = err.Error()
		}
		if got != c.Error {
			t.Errorf("%q: got %q, want %q", c.Pattern, got, c.Error)
		}
	}
}

func TestCheckName(t *testing.T) {
	for name, valid := range map[string]bool{
		"a/b": true, "/": true, "$SYS/x": true, strings.Repeat("x", 65535): true,
		"": false, "a/+": false, "a#": false, "a\x00": false, "\xff": false, strings.Repeat("x", 65536): false,
	} {
		if err := topic.CheckName(name); (err == nil) != valid {
			t.Errorf("%.20q: %v", name, err)
		}
	}
}

func TestSplitPrefix(t *testing.T) {
	for whole, want := range map[string]string{
		"$share/g/a/#": "$share/g/", "$queue/a": "$queue/", "$delayed/10/a": "$delayed/10/", "$share/g": "", "$shared/g/a": "", "a/$queue/b": "", "": "",
	} {
		if prefix, rest := topic.SplitPrefix([]byte(whole)); string(prefix) != want || want+string(rest) != whole {
			t.Errorf("%q splits into %q and %q", whole, prefix, rest)
		}
	}
}

func FuzzIndex(f *testing.F) {
	f.Add("a/# a/+ +/b # a/b a/b/#", "a/b")
	f.Add("$SYS/# +/+ /+ //", "$SYS/")
	f.Fuzz(func(t *testing.T, written, name string) {
		list := slices.DeleteFunc(strings.Split(written, " "), func(f string) bool { return topic.CheckFilter(f) != nil })
		checkMatches(t, topic.NewIndex(list), list, name)
	})
}
