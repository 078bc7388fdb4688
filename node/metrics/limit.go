package metrics

import (
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/report"
)

const (
	// maxPlaces bounds the series. A row takes one place, and one more for each of its ROS 2 outputs.
	maxPlaces = 1000
	// others is the policy_id, the pattern and the type under which the rows without a place are summed.
	others = "(other)"
)

// rowLimit chooses the rows that have series of their own. Prometheus takes a counter that falls
// for a restart, so a row that is in the sum stays there, and leaves its counts when it is deleted.
type rowLimit struct {
	placed  map[string]bool
	last    []report.Account // as of the last scrape, by id; those that are not placed were summed
	deleted *report.Account  // nil until a row has had no place
}

func newSum() *report.Account {
	return &report.Account{PolicyID: others, Pattern: others, Dropped: map[string]uint64{}}
}

// addTo adds a row to a sum, in which all outputs count as one.
func addTo(sum *report.Account, row report.Account) {
	outputs := row.Outputs
	row.Outputs = nil
	sum.Add(row)
	for _, output := range outputs {
		output.Type = others
		sum.Add(report.Account{Outputs: []report.Output{output}})
	}
}

func find(accounts []report.Account, id string) (int, bool) {
	return slices.BinarySearchFunc(accounts, id, func(a report.Account, id string) int { return strings.Compare(a.PolicyID, id) })
}

// apply takes the accounts, sorted by id, which it keeps, and returns those to show.
func (l *rowLimit) apply(accounts []report.Account) (shown []report.Account) {
	l.keepDeleted(accounts)
	placed, free := map[string]bool{}, maxPlaces
	place := func(row report.Account) {
		if needed := 1 + len(row.Outputs); needed <= free || row.PolicyID == "" { // the messages that no row covers
			placed[row.PolicyID], free, shown = true, free-needed, append(shown, row)
		}
	}
	for _, row := range accounts {
		if l.placed[row.PolicyID] {
			place(row)
		}
	}
	sum := newSum()
	for _, row := range accounts {
		if _, known := find(l.last, row.PolicyID); !known {
			place(row)
		}
		if !placed[row.PolicyID] {
			addTo(sum, row)
		}
	}
	l.placed, l.last = placed, accounts
	if l.deleted == nil && len(shown) < len(accounts) {
		l.deleted = newSum()
	}
	if l.deleted == nil {
		return shown
	}
	addTo(sum, *l.deleted)
	return append(shown, *sum)
}

// keepDeleted keeps the counts of the summed rows that have gone, or have come back with new counters.
func (l *rowLimit) keepDeleted(accounts []report.Account) {
	for _, last := range l.last {
		if l.placed[last.PolicyID] {
			continue
		}
		if at, found := find(accounts, last.PolicyID); !found || accounts[at].Received < last.Received {
			last.Queued, last.Watched, last.Stale = 0, 0, 0
			addTo(l.deleted, last)
		}
	}
}
