package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// NodeStatus is a Status with the node that reports it.
type NodeStatus struct {
	Node int `json:"node"`
	Status
}

// Merged is the one status that is shown for a revision.
type Merged struct {
	State  State
	Detail string
	// Awaiting is set if the revision is pending only because a live node has not reported it.
	Awaiting bool
}

// Merge turns what the live nodes, given in order, report of one revision into one status. That is
// the worst report, with its node and bridge if the reports differ. The SQL function sluice.merged
// does the same in the database, and testdata/statuses.json holds both to the same cases.
func Merge(live []int, reports []NodeStatus) Merged {
	switch {
	case len(live) == 0:
		return Merged{State: Pending, Detail: "no node is alive: start Sluice with this org_id, or see its log for why it cannot report"}
	case len(reports) == 0:
		return Merged{State: Pending}
	}
	worst := slices.MinFunc(reports, worseFirst)
	silent := slices.IndexFunc(live, func(node int) bool {
		return !slices.ContainsFunc(reports, func(r NodeStatus) bool { return r.Node == node })
	})
	if silent >= 0 && worst.severity() < severityPending { // that node still forwards its share by what it had before
		return Merged{State: Pending, Detail: fmt.Sprintf("waiting for node %d", live[silent]), Awaiting: true}
	}
	var place []string
	if silent >= 0 || slices.ContainsFunc(reports, func(r NodeStatus) bool { return r.severity() != worst.severity() || r.Detail != worst.Detail }) {
		if len(live) > 1 {
			place = append(place, fmt.Sprintf("node %d", worst.Node))
		}
		if slices.ContainsFunc(reports, func(r NodeStatus) bool { return r.Bridge != "" && r.Bridge != worst.Bridge }) {
			place = append(place, "bridge "+worst.Bridge)
		}
	}
	merged := Merged{State: worst.State, Detail: worst.Detail}
	switch {
	case place == nil:
	case worst.Detail != "":
		merged.Detail = strings.Join(place, ", ") + ": " + worst.Detail
	case worst.State == Pending:
		merged.Detail = "waiting for " + strings.Join(place, ", ")
	}
	return merged
}

// worseFirst orders by severity, and among equals puts a report with a detail first.
func worseFirst(a, b NodeStatus) int {
	hasDetail := func(s NodeStatus) int { return min(len(s.Detail), 1) }
	return cmp.Or(b.severity()-a.severity(), hasDetail(b)-hasDetail(a), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Bridge, b.Bridge))
}

const (
	severityNoBridge = iota // counts only if no node has the row's bridge
	severityActive
	severityWarning
	severityPending
	severityError
)

func (s Status) severity() int {
	switch {
	case s.Kind == KindPolicy && s.Bridge == "":
		return severityNoBridge
	case s.State == Error:
		return severityError
	case s.State == Pending:
		return severityPending
	case s.Detail != "":
		return severityWarning
	}
	return severityActive
}
