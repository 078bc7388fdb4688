package watch

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/node"
)

// Mesh finds what a filter matches in the mesh: the keys of its topics, and the ROS topics, with or without their leading slash.
type Mesh struct {
	Session   mesh.Session
	Workspace node.Workspace
}

// Follow passes on each sample, and with history the last values too. The router has the subscription after the session's next Sync.
func (m Mesh) Follow(filter string, history bool, see func(Observation)) error {
	return m.each(filter, see, func(expression string, receive func(mesh.Received)) error {
		return m.Session.Follow(expression, history, receive)
	})
}

// Stored passes on the values that a get finds. Its context needs a deadline.
func (m Mesh) Stored(ctx context.Context, filter string, see func(Observation)) error {
	return m.each(filter, see, func(expression string, receive func(mesh.Received)) error {
		return m.Session.Call(ctx, mesh.Command{Key: expression}, receive)
	})
}

func (m Mesh) each(filter string, see func(Observation), listen func(expression string, receive func(mesh.Received)) error) error {
	cfg, rosFilter := m.Workspace.Config, strings.TrimPrefix(filter, "/")
	rosKeys := key.Expression(strconv.Itoa(cfg.ROS2.DomainID), rosFilter)
	if !strings.HasSuffix(filter, "#") {
		rosKeys += "/*/*" // the type and its hash
	}
	// One sample can lie in both expressions, so each takes only its own kind.
	receiver := func(forROS bool) func(mesh.Received) {
		return func(sample mesh.Received) {
			if sample.Failed {
				return
			}
			s := OfSample(sample, m.Workspace)
			isROS := s.Type != "" && topic.Covers(rosFilter, s.Topic[1:])
			if isROS == forROS {
				see(s)
			}
		}
	}
	return cmp.Or(listen(key.Expression(cfg.Zenoh.Scope, filter), receiver(false)), listen(rosKeys, receiver(true)))
}
