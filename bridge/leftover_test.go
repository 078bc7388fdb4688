package bridge

import (
	"strings"
	"testing"
)

func TestACopyGivesItsFilterAway(t *testing.T) {
	deep := strings.Repeat("x/", 9) + "x"
	for _, c := range [][2]string{
		{"a/b/c", "a/b/c"}, {"#", "a"}, {"a/#", "a"}, {"a/+/c", "a/b/c"}, {"+/+/#", "/b/c/d"}, {"a/+", "a/"},
		{strings.Repeat("+/", 10) + "#", deep}, {"x/#", strings.Repeat(deep, 100)},
	} {
		if got, found := patternOf(SubscriptionID(c[0]), []byte(c[1])); !found || got != c[0] {
			t.Errorf("%.40q: got %q, %t", c, got, found)
		}
	}
	if got, found := patternOf(SubscriptionID("b/#"), []byte(strings.Repeat(deep, 100))); found {
		t.Errorf("a filter that does not match was found as %q", got)
	}
}
