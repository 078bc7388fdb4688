package console

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/traffic"
)

// Overview is how the whole system stands. The Overview screen and "sluice status" both show it.
type Overview struct {
	Verdict  Verdict        `json:"verdict"`
	Status   statusAnswer   `json:"status"`
	Policies policySummary  `json:"policies"`
	Rate     *traffic.Point `json:"rate"` // of the last second; nil if it is not measured
}

// Verdict sums up an Overview. It is Good only if nothing at all is amiss.
type Verdict struct {
	Tone     Tone      `json:"tone"`
	Word     string    `json:"word"`
	Headline string    `json:"headline"`
	Findings []Finding `json:"findings"`
}

// Tone is how well things stand.
type Tone string

// The tones, from best to worst.
const (
	Good    Tone = "good"
	Neutral Tone = "neutral"
	Warn    Tone = "warn"
	Bad     Tone = "bad"
)

// Finding is one reason for a verdict. Link is the view of the console that has more.
type Finding struct {
	Text string `json:"text"`
	Link string `json:"link,omitempty"`
}

func (c *console) overview(call call) (any, error) {
	o := Overview{Status: c.status(call.Context()), Policies: c.summary(call.Context())}
	if points, _ := c.rates(call.Context()); len(points) > 0 { // the status says why there are none
		o.Rate = &points[len(points)-1]
	}
	o.Verdict = o.judge()
	return o, nil
}

var dependencies = map[string]string{report.Broker: "Broker", report.Mesh: "Zenoh mesh", report.Store: "Policy store", report.Disk: "Disk", report.Redis: "Redis"}

func counted(n int, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(int64(n)) + " " + several
}

func (o Overview) judge() Verdict {
	status, counts := o.Status, o.Policies.Counts
	findings, interrupted := o.unhealthy()
	healthy := len(findings) == 0
	findings = append(findings, o.missingNodes()...)
	if failed := counts[string(policy.Error)]; failed > 0 {
		findings = append(findings, Finding{counted(failed, "policy is", "policies are") + " in error.", "/policies?status=error"})
	}
	if o.Policies.Stale > 0 {
		findings = append(findings, Finding{counted(o.Policies.Stale, "topic is", "topics are") + " stale.", "/topics?only=stale"})
	}
	if o.Policies.Warnings > 0 && healthy {
		findings = append(findings, Finding{counted(o.Policies.Warnings, "active policy has", "active policies have") + " a warning.", "/policies?status=active"})
	}
	switch active, pending := counts[string(policy.Active)], counts[string(policy.Pending)]; {
	case len(status.Nodes)+len(status.OtherVersion) == 0:
		return Verdict{Bad, "No node", "No live node is in sight", append(findings, Finding{Text: "Start sluice run, and give it and this console the same Redis."})}
	case interrupted:
		return Verdict{Bad, "Interrupted", "Forwarding is interrupted", findings}
	case len(findings) > 0:
		return Verdict{Warn, "Needs attention", "Something needs attention", findings}
	case pending > 0 || slices.ContainsFunc(status.Nodes, func(node nodeStatus) bool { return !node.Ready }):
		return Verdict{Neutral, "Settling", "Policies are being put in force", []Finding{{humanize.Comma(int64(pending)) + " pending.", "/policies?status=pending"}}}
	case active == 0:
		return Verdict{Neutral, "Idle", "Connected, with nothing to forward", []Finding{{"Nothing is forwarded without an enabled policy.", "/policies"}}}
	default:
		text := fmt.Sprintf("%s active on %s.", counted(active, "policy is", "policies are"), counted(len(status.Nodes)+len(status.Unreported), "node", "nodes"))
		return Verdict{Good, "Healthy", "Everything is connected", []Finding{{Text: text}}}
	}
}

// unhealthy names each dependency that is not well, and reports whether forwarding needs any of them.
func (o Overview) unhealthy() (findings []Finding, interrupted bool) {
	named := map[string]bool{}
	add := func(health report.Health, of string) {
		if !health.OK {
			findings = append(findings, Finding{Text: fmt.Sprintf("%s%s: %s", cmp.Or(dependencies[health.Kind], health.Kind), of, cmp.Or(health.Detail, "away"))})
			named[health.Kind], interrupted = true, interrupted || health.Kind != report.Store && health.Kind != report.Redis
		}
	}
	for _, node := range o.Status.Nodes {
		of := ""
		if len(o.Status.Nodes) > 1 {
			of = fmt.Sprint(" of node ", node.NodeID)
		}
		for _, health := range node.Health {
			add(health, of)
		}
	}
	for _, health := range o.Status.Health {
		if !named[health.Kind] {
			add(health, "")
		}
	}
	return findings, interrupted
}

func (o Overview) missingNodes() (findings []Finding) {
	add := func(nodes []int, text string) {
		for _, node := range nodes {
			findings = append(findings, Finding{Text: fmt.Sprintf("Node %d %s", node, text)})
		}
	}
	add(o.Status.Absent, "is away or cut off from the mesh, and messages may wait for it. Start it again, or end it with sluice retire.")
	add(o.Status.Covered, "is away, and the others cover for it. What it has spooled arrives when it returns. Start it again, or end it with sluice retire.")
	// Without Redis no node sees another's figures, and nothing is amiss in that.
	if slices.ContainsFunc(o.Status.Health, func(health report.Health) bool { return health.Kind == report.Redis }) {
		add(o.Status.Unreported, "is running, but is not reporting, so its figures are left out. Check its link to Redis.")
	}
	add(o.Status.OtherVersion, "is running another version of Sluice, so its figures are left out. Finish the upgrade.")
	return findings
}
