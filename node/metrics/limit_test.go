package metrics

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/internal/report"
)

func TestRowsPastTheLimitShareCountersThatNeverFall(t *testing.T) {
	var accounts []report.Account
	for n := range maxPlaces + 3 {
		accounts = append(accounts, report.Account{PolicyID: fmt.Sprintf("%05d", n), Received: 1})
	}
	var limit rowLimit
	want := func(when string, series int, received, expired, refused uint64, stale int) {
		t.Helper()
		shown := limit.apply(slices.Clone(accounts))
		sum := shown[len(shown)-1]
		var outputDrops uint64
		for _, output := range sum.Outputs {
			outputDrops += output.Dropped["invalid_payload"]
		}
		if len(shown) != series || sum.PolicyID != others || len(sum.Outputs) > 1 ||
			sum.Received != received || sum.Dropped["expired"] != expired || outputDrops != refused || sum.Stale != stale {
			t.Errorf("%s: %d are shown, the last being %+v", when, len(shown), sum)
		}
	}
	want("at first", maxPlaces+1, 3, 0, 0, 0)

	output := report.Output{Dropped: map[string]uint64{"invalid_payload": 2}}
	last := &accounts[len(accounts)-1]
	last.Received, last.Dropped, last.Outputs, last.Watched, last.Stale = 6, map[string]uint64{"expired": 5}, []report.Output{output, output}, 1, 1
	want("once the last row is in trouble", maxPlaces+1, 8, 5, 4, 1)

	accounts = accounts[1 : len(accounts)-1]
	want("once that and the first are deleted", maxPlaces, 8, 5, 4, 0)

	accounts = append(accounts, report.Account{PolicyID: "new", Received: 1})
	want("once a new row has the free place", maxPlaces+1, 8, 5, 4, 0)
}
