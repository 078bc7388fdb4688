package console

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub"
)

const noNodeAlive = "no node is alive, so nothing is being forwarded: start sluice run, and give it and this console the same Redis"

// livePolicies is the store's content with what the live nodes say of it.
type livePolicies struct {
	policy.Snapshot
	nodes    []statepub.Report
	rates    map[string]float64 // nil if they are not being measured
	problem  string             // why the store cannot be read
	nodeIDs  []int
	reported []*statusIndex
	last     *lastStatuses
	probed   probe
	awaiting string // the advice while a node lacks a revision

	// The rows of the nodes' configurations, which need not be every node's.
	configuredRows []*policy.Row
	configuredOn   map[string][]int // the nodes that have each
}

func (c *console) livePolicies(ctx context.Context) *livePolicies {
	s := &livePolicies{Snapshot: c.catalog.snapshot(ctx), probed: c.catalog.probe(), configuredOn: map[string][]int{}}
	if c.Supabase == nil {
		s.awaiting = ": if that lasts, give it the same policy file and settings"
	}
	var local *statepub.Report
	s.nodes, local, s.rates = c.reports(ctx)
	s.reported, s.last = c.statuses.of(s.nodes), &c.last
	for _, node := range s.nodes {
		s.nodeIDs = append(s.nodeIDs, node.NodeID)
		for _, row := range node.Configured {
			if s.configuredOn[row.ID] == nil {
				s.configuredRows = append(s.configuredRows, row)
			}
			s.configuredOn[row.ID] = append(s.configuredOn[row.ID], node.NodeID)
		}
	}
	if local != nil {
		if at := slices.IndexFunc(local.Health, func(h report.Health) bool { return h.Kind == report.Store && !h.OK }); at >= 0 {
			s.problem = local.Health[at].Detail
		}
	} else if s.probed.problem != nil {
		s.problem = s.probed.problem.Error()
	}
	return s
}

// stamp sets the status of a row, a rule or the lists. One that is disabled keeps what it last had.
func (s *livePolicies) stamp(kind policy.Kind, stored *policy.Stored, enabled bool) {
	reports, concerned := make([]policy.NodeStatus, 0, 4), s.configuredOn[stored.ID]
	for _, node := range s.reported {
		reports = node.appendReports(reports, kind, stored)
	}
	if concerned == nil {
		concerned = s.nodeIDs
	}
	status, inStore := policy.Merge(concerned, reports), s.probed.statuses[stored.ID]
	switch {
	case status.Awaiting:
		status.Detail += s.awaiting
	case len(reports) > 0:
	case inStore.Status != "" && inStore.Rev == stored.Rev && (!enabled || len(s.nodes) == 0):
		status.State, status.Detail = inStore.Status, inStore.StatusDetail
	case !enabled:
		last := s.last.get(stored.ID)
		status.State, status.Detail = cmp.Or(last.State, policy.Pending), last.Detail
	case len(s.nodes) == 0:
		status.Detail = noNodeAlive
	}
	stored.Status, stored.StatusDetail = status.State, status.Detail
}

// A shownRow is a policy as the API gives it.
type shownRow struct {
	policy.Row
	ReadOnly bool            `json:"read_only"`
	Counters *report.Account `json:"counters"` // nil if no node is alive
	Rate     *float64        `json:"rate"`
	Position int             `json:"list_position"` // in the whole list
}

// shownKeys are the keys that a shownRow adds to a row.
var shownKeys = []string{"read_only", "counters", "rate", "list_position"}

// A placedRow is a row with its place in the whole list. It is all that a long answer holds of a row that is yet to be sent.
type placedRow struct {
	row      *policy.Row
	position int32
	readOnly bool
}

// listed returns the rows of the store, then those of the nodes' configuration.
func (s *livePolicies) listed(yield func(placedRow) bool) {
	s.last.keep(s.Rows, s.configuredRows)
	for i, row := range s.Rows {
		if !yield(placedRow{row, int32(i), false}) {
			return
		}
	}
	for i, row := range s.configuredRows {
		if !yield(placedRow{row, int32(len(s.Rows) + i), true}) {
			return
		}
	}
}

// show gives a row its status, and no counters.
func (s *livePolicies) show(listed placedRow) shownRow {
	row := shownRow{Row: *listed.row, ReadOnly: listed.readOnly, Position: int(listed.position)}
	s.stamp(policy.KindPolicy, &row.Stored, row.Enabled)
	s.last.note(&row.Stored)
	return row
}

// showCounted gives rows their status, counters and rates.
func (s *livePolicies) showCounted(listed ...placedRow) []shownRow {
	rows := make([]shownRow, len(listed))
	for i := range rows {
		rows[i] = s.show(listed[i])
	}
	s.count(rows)
	return rows
}

// count gives rows their counters and rates.
func (s *livePolicies) count(rows []shownRow) {
	if len(s.nodes) == 0 {
		return
	}
	sums := make(map[string]*report.Account, len(rows))
	for i := range rows {
		row := &rows[i]
		row.Counters = &report.Account{PolicyID: row.ID, Pattern: row.Pattern, Dropped: map[string]uint64{}}
		sums[row.ID] = row.Counters
		if s.rates != nil {
			row.Rate = new(s.rates[row.ID])
		}
	}
	for _, node := range s.nodes {
		for _, account := range node.Accounts {
			if sum := sums[account.PolicyID]; sum != nil {
				watched, stale := max(sum.Watched, account.Watched), max(sum.Stale, account.Stale) // nodes watch the same topics
				sum.Add(account)
				sum.Watched, sum.Stale = watched, stale
			}
		}
	}
}
