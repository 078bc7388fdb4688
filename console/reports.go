package console

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// A reportSet is the whole reports of the live nodes. While Redis is away, that is this process's alone.
type reportSet struct {
	nodes []statepub.Report
	local *statepub.Report
	rates map[string]float64
}

// recentReports is the last reading, if it was large.
type recentReports struct {
	mutex sync.Mutex
	until time.Time
	large *reportSet
}

// reports returns the parts of a reportSet, which the caller must not change.
func (c *console) reports(ctx context.Context) (nodes []statepub.Report, local *statepub.Report, rates map[string]float64) {
	recent := &c.recent
	recent.mutex.Lock()
	r := recent.large
	if r == nil { // small readings do not wait for each other
		recent.mutex.Unlock()
		r = c.read(ctx)
		recent.mutex.Lock()
	} else if time.Now().After(recent.until) {
		r = c.read(context.WithoutCancel(ctx))
	}
	defer recent.mutex.Unlock()
	if r != recent.large {
		recent.large, recent.until = nil, time.Now().Add(transport.PostEvery)
		if slices.ContainsFunc(r.nodes, func(node statepub.Report) bool {
			return len(node.Accounts) >= report.ManyAccounts && (r.local == nil || node.NodeID != r.local.NodeID) // its own are shared already
		}) {
			recent.large = r
		}
	}
	return r.nodes, r.local, r.rates
}

func (c *console) read(ctx context.Context) *reportSet {
	r := reportSet{local: c.local()}
	var own []statepub.Report
	if r.local != nil {
		own = append(own, *r.local)
	}
	r.nodes, r.rates, _ = c.view.Reports(ctx, own...) // the status says why
	alone := len(r.nodes) == 0
	r.nodes = withLocal(r.nodes, r.local)
	switch {
	case !alone:
	case r.local != nil && r.local.Rates != nil:
		r.rates = r.local.Rates.ByRow
	default:
		r.rates = nil
	}
	return &r
}

// local returns this process's own report, or nil.
func (c *console) local() *statepub.Report {
	if c.Local == nil {
		return nil
	}
	return new(c.Local())
}

// withLocal puts this process's own report, if it has one, in place of its copy in the live state.
func withLocal(nodes []statepub.Report, local *statepub.Report) []statepub.Report {
	if local == nil {
		return nodes
	}
	nodes = append(slices.DeleteFunc(nodes, func(node statepub.Report) bool { return node.NodeID == local.NodeID }), *local)
	slices.SortFunc(nodes, func(a, b statepub.Report) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return nodes
}
