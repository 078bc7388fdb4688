package render

import (
	"slices"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Vacated reports whether the routes deny the topic that owns a ROS name, or give it only other ROS names.
// Nothing less counts, such as a row that is gone or in error: that may be a slip, or a node with other policies.
func Vacated(routes *route.Table, owner owners.Claim, bridge string) bool {
	if routes == nil || owner.Topic == "" {
		return false
	}
	known := routes.Policies.Scopes[owner.Bridge] != nil
	if known {
		bridge = owner.Bridge
	}
	m := &message.Message{Topic: []byte(owner.Topic)}
	winner := routes.Scope(message.Origin{Bridge: bridge, Pool: route.RowsPool}).DecideUnread(m).Route
	if winner.Fate != message.Forwarded || !known || len(winner.Outputs) == 0 {
		return winner.Fate == message.Denied
	}
	name, _, err := new(route.Renamer).Rename(winner, m)
	return err == nil && !slices.ContainsFunc(winner.Outputs, func(output route.Output) bool {
		return output.(*ros2.Output).Wants(m.Topic, name, owner.Source)
	})
}
