package reconcile

import (
	"slices"

	"github.com/sluice-bridge/sluice/policy"
)

// guarded reports whether a rule relies on a router of the user's to enforce its lists.
func (in *Inputs) guarded(rule *policy.Rule) bool {
	return in.Digest != "" && rule.Forwards() && (!rule.Audience.Open() || !rule.Commanders.Open())
}

// unguarded reports whether a rule relies on lists that a router in use has not been shown to have.
// A link is tested before it is used, so while there is none, nothing has to be held back.
func (in *Inputs) unguarded(rule *policy.Rule) bool {
	return in.guarded(rule) && slices.ContainsFunc(in.Mesh.Enforced, func(digest string) bool { return digest != in.Digest })
}

// awaitedRouter says what a rule lacks of the router that enforces its lists, if anything.
func (in *Inputs) awaitedRouter(rule *policy.Rule) string {
	switch {
	case in.unguarded(rule):
		return `waiting for the router to have the current lists: load the output of "sluice acl export" into it, and restart it`
	case in.guarded(rule) && !in.Mesh.Connected:
		return "waiting for the mesh, to test its router's lists"
	}
	return ""
}
