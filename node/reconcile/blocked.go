package reconcile

import (
	"slices"

	"github.com/sluice-bridge/sluice/policy"
)

// Recall gives the compiler the last good set of an earlier process.
func (c *Compiler) Recall(snapshot policy.Snapshot, access *policy.Access, past policy.Past) {
	past.Rows = slices.Concat(snapshot.Rows, forwardRows(c.Config, snapshot.Rows))
	c.LastGood, c.Access, c.past = &snapshot, access, past
}

// Follow is Compile for a node: behind a snapshot that has a blocker, the last good set stays in force.
func (c *Compiler) Follow(snapshot policy.Snapshot) *Compiled {
	compiled := c.Compile(snapshot)
	if compiled.Blocker == nil {
		c.LastGood = &snapshot
	} else if c.LastGood != nil {
		// One from an earlier release or configuration may have a blocker itself.
		compiled.lastGood = c.Compile(*c.LastGood).InForce()
	}
	return compiled
}

// InForce returns the policies that messages go by, or nil if nothing may be forwarded.
func (c *Compiled) InForce() *Compiled {
	if c.Blocker != nil {
		return c.lastGood
	}
	return c
}

// Blocked says why the snapshot is not in force, or is empty.
func (c *Compiled) Blocked() string {
	if c.Blocker == nil {
		return ""
	}
	return c.Blocker.Error() + "; " + c.meanwhile()
}

func (c *Compiled) meanwhile() string {
	if c.lastGood == nil {
		return "until then nothing is forwarded, since there is no last good set"
	}
	return "until then the last good set stays in force"
}

// PlanInForce is the Plan of the policies in force, with the statuses of the latest snapshot. If none are in force it has no
// routes, and must not be applied: the sessions then stay closed, and the broker keeps their messages.
func PlanInForce(in Inputs) Result {
	latest := in.Compiled
	if latest.Blocker == nil {
		return Plan(in)
	}
	var result Result
	in.Compiled = latest.lastGood
	if in.Compiled != nil {
		result = Plan(in)
	}
	result.Statuses = latest.blockedStatuses(result.Statuses)
	return result
}

// blockedStatuses keeps the status of each revision that is in force. The others are pending, or have an error of their own.
func (c *Compiled) blockedStatuses(inForce []policy.Status) []policy.Status {
	revision := func(s policy.Status) policy.Status {
		return policy.Status{Kind: s.Kind, ID: s.ID, Rev: s.Rev, Bridge: s.Bridge}
	}
	known := make(map[policy.Status]policy.Status, len(inForce))
	for _, status := range inForce {
		known[revision(status)] = status
	}
	statuses := c.Statuses()
	waiting := "waiting for " + c.Blocker.Subject() + " to be mended; " + c.meanwhile()
	for i := range statuses {
		status := &statuses[i]
		switch current, found := known[revision(*status)]; {
		case status.Kind == c.Blocker.Kind() && status.ID == c.Blocker.Meta().ID:
			status.Detail = c.Blocker.Cause.Error() + "; it may be a restriction, so it has to be mended, and " + c.meanwhile()
		case found:
			*status = current
		case status.State != policy.Error:
			status.State, status.Detail = policy.Pending, waiting
		}
	}
	return statuses
}
