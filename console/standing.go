package console

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub"
)

const noNodeAlive = "no node is alive, so nothing is being forwarded: start sluice run, and give it and this console the same Redis"

// A standing is the store's content with what the live nodes say of it.
type standing struct {
	policy.Snapshot
	nodes    []statepub.Report
	rates    map[string]float64 // nil if they are not being measured
	problem  string             // why the store cannot be read
	reported map[revision]verdict
	probed   probe
	awaiting string // the advice while a node lacks a revision

	// The rows of the nodes' configurations, which need not be every node's.
	configuredRows []policy.Row
	configured     map[string]bool
}

type revision struct {
	kind policy.Kind
	id   string
	rev  int64
}

// A verdict is the worst that nodes say of a revision.
type verdict struct {
	policy.Status
	heard int // how many of the nodes, in order, have spoken before the first that has not
}

func (c *console) standing(ctx context.Context) standing {
	s := standing{Snapshot: c.catalog.snapshot(ctx), probed: c.catalog.probe(), configured: map[string]bool{}}
	if c.Supabase == nil {
		s.awaiting = ": if that lasts, give it the same policy file and settings"
	}
	var local *statepub.Report
	s.nodes, local, s.rates = c.reports(ctx)
	s.reported = make(map[revision]verdict, len(s.Rows))
	for i, node := range s.nodes {
		for _, row := range node.Configured {
			if !s.configured[row.ID] {
				s.configured[row.ID], s.configuredRows = true, append(s.configuredRows, row)
			}
		}
		for _, status := range node.Statuses {
			if len(s.nodes) > 1 && status.Detail != "" {
				status.Detail = fmt.Sprintf("node %d: %s", node.NodeID, status.Detail)
			}
			key := revision{status.Kind, status.ID, status.Rev}
			v := s.reported[key]
			if v.Status = policy.Worse(v.Status, status); v.heard == i {
				v.heard++
			}
			s.reported[key] = v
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
func (s standing) stamp(kind policy.Kind, stored *policy.Stored, enabled bool, last policy.Status) {
	said := s.reported[revision{kind, stored.ID, stored.Rev}]
	status, inStore := said.Status, s.probed.statuses[stored.ID]
	switch {
	case status.State == policy.Active && said.heard < len(s.nodes) && !s.configured[stored.ID]:
		// That node still forwards its share by what it had before.
		status = policy.Status{State: policy.Pending, Detail: fmt.Sprintf("waiting for node %d%s", s.nodes[said.heard].NodeID, s.awaiting)}
	case status.State != "":
	case inStore.Status != "" && inStore.Rev == stored.Rev && (!enabled || len(s.nodes) == 0):
		status = policy.Status{State: inStore.Status, Detail: inStore.StatusDetail}
	case !enabled && last.State != "":
		status = last
	case enabled && len(s.nodes) == 0:
		status = policy.Status{State: policy.Pending, Detail: noNodeAlive}
	default:
		status.State = policy.Pending
	}
	stored.Status, stored.StatusDetail = status.State, status.Detail
}

// A shownRow is a policy as the API gives it.
type shownRow struct {
	policy.Row
	ReadOnly bool            `json:"read_only"`
	Counters *report.Account `json:"counters"` // nil if no node is alive
	Rate     *float64        `json:"rate"`
}

// shownKeys are the keys that a shownRow adds to a row.
var shownKeys = []string{"read_only", "counters", "rate"}

// policies returns the rows of the store, then those of the nodes' configuration, without their counters.
func (c *console) policies(s standing) []shownRow {
	rows := make([]shownRow, 0, len(s.Rows))
	for _, row := range s.Rows {
		rows = append(rows, shownRow{Row: row})
	}
	for _, row := range s.configuredRows {
		rows = append(rows, shownRow{Row: row, ReadOnly: true})
	}
	c.settledMutex.Lock()
	defer c.settledMutex.Unlock()
	settled := make(map[string]policy.Status, len(rows))
	for i := range rows {
		row := &rows[i]
		last := c.settled[row.ID]
		if s.stamp(policy.KindPolicy, &row.Stored, row.Enabled, last); row.Status != policy.Pending {
			last = policy.Status{State: row.Status, Detail: row.StatusDetail}
		}
		settled[row.ID] = last
	}
	c.settled = settled
	return rows
}

// count gives rows their counters and rates.
func (s standing) count(rows []shownRow) {
	if len(s.nodes) == 0 {
		return
	}
	sums := make(map[string]*report.Account, len(rows))
	for i := range rows {
		row := &rows[i]
		row.Counters = &report.Account{PolicyID: row.ID, Pattern: row.Pattern, Dropped: map[string]uint64{}}
		if sums[row.ID] = row.Counters; s.rates != nil {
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
	if account.LastMessage.After(sum.LastMessage) {
		sum.LastMessage = account.LastMessage
	}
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
