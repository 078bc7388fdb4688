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
	reported map[revision][]policy.NodeStatus
	probed   probe
	awaiting string // the advice while a node lacks a revision

	// The rows of the nodes' configurations, which need not be every node's.
	configuredRows []policy.Row
	configuredOn   map[string][]int // the nodes that have each
}

type revision struct {
	kind policy.Kind
	id   string
	rev  int64
}

func (c *console) livePolicies(ctx context.Context) livePolicies {
	s := livePolicies{Snapshot: c.catalog.snapshot(ctx), probed: c.catalog.probe(), configuredOn: map[string][]int{}}
	if c.Supabase == nil {
		s.awaiting = ": if that lasts, give it the same policy file and settings"
	}
	var local *statepub.Report
	s.nodes, local, s.rates = c.reports(ctx)
	s.reported = make(map[revision][]policy.NodeStatus, len(s.Rows))
	for _, node := range s.nodes {
		s.nodeIDs = append(s.nodeIDs, node.NodeID)
		for _, row := range node.Configured {
			if s.configuredOn[row.ID] == nil {
				s.configuredRows = append(s.configuredRows, row)
			}
			s.configuredOn[row.ID] = append(s.configuredOn[row.ID], node.NodeID)
		}
		for _, status := range node.Statuses {
			key := revision{status.Kind, status.ID, status.Rev}
			s.reported[key] = append(s.reported[key], policy.NodeStatus{Node: node.NodeID, Status: status})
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
func (s livePolicies) stamp(kind policy.Kind, stored *policy.Stored, enabled bool, last policy.Status) {
	reports, concerned := s.reported[revision{kind, stored.ID, stored.Rev}], s.configuredOn[stored.ID]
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

// policies returns the rows of the store, then those of the nodes' configuration, without their counters.
func (c *console) policies(s livePolicies) []shownRow {
	rows := make([]shownRow, 0, len(s.Rows))
	for _, row := range s.Rows {
		rows = append(rows, shownRow{Row: row})
	}
	for _, row := range s.configuredRows {
		rows = append(rows, shownRow{Row: row, ReadOnly: true})
	}
	c.lastStatusMutex.Lock()
	defer c.lastStatusMutex.Unlock()
	lastStatus := make(map[string]policy.Status, len(rows))
	for i := range rows {
		row := &rows[i]
		row.Position = i
		last := c.lastStatus[row.ID]
		s.stamp(policy.KindPolicy, &row.Stored, row.Enabled, last)
		if row.Status != policy.Pending {
			last = policy.Status{State: row.Status, Detail: row.StatusDetail}
		}
		lastStatus[row.ID] = last
	}
	c.lastStatus = lastStatus
	return rows
}

// count gives rows their counters and rates.
func (s livePolicies) count(rows []shownRow) {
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
				addAccount(sum, account)
			}
		}
	}
}

func addAccount(sum *report.Account, account report.Account) {
	sum.Received, sum.Bytes, sum.Forwarded = sum.Received+account.Received, sum.Bytes+account.Bytes, sum.Forwarded+account.Forwarded
	sum.Queued, sum.Surplus = sum.Queued+account.Queued, sum.Surplus+account.Surplus
	sum.Watched, sum.Stale = max(sum.Watched, account.Watched), max(sum.Stale, account.Stale) // nodes watch the same topics
	if account.LastMessage.After(sum.LastMessage) {
		sum.LastMessage = account.LastMessage
	}
	sum.Calls = sum.Calls.Plus(account.Calls)
	addDrops(sum.Dropped, account.Dropped)
	for i, output := range account.Outputs {
		if i == len(sum.Outputs) {
			sum.Outputs = append(sum.Outputs, report.Output{Type: output.Type, Dropped: map[string]uint64{}})
		}
		sum.Outputs[i].Published += output.Published
		addDrops(sum.Outputs[i].Dropped, output.Dropped)
	}
}

func addDrops(sum, more map[string]uint64) {
	for reason, count := range more {
		sum[reason] += count
	}
}
