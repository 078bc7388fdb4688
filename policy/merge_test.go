package policy_test

import (
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/storetest"
)

func TestMerge(t *testing.T) {
	for _, c := range storetest.StatusCases(t) {
		for range 2 {
			if got := policy.Merge(c.Live, c.Reports); got.State != c.Status || got.Detail != c.Detail {
				t.Errorf("%s: got %+v, want %s %q", c.Name, got, c.Status, c.Detail)
			}
			slices.Reverse(c.Reports) // their order must not matter
		}
	}
}
