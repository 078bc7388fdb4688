package node_test

import (
	"context"
	"io"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/test/rig"
)

// The node runs in this process, through every lane and a loss of both links.
func TestANodeLeavesNoGoroutineBehind(t *testing.T) {
	s := rig.NewStack(t, rig.StackOptions{Top: `replay_delay = "0s"`},
		"plain", `{"pattern": "high", "priority": "high"}`, `{"pattern": "capped", "max_hz": 20}`,
		`{"pattern": "cached", "retained": "cache", "ros2": [{"type": "std_msgs/msg/String", "format": "text"}]}`)
	cfg, err := config.Load(filepath.Join(s.Folder, "sluice.toml"), []string{"SLUICE_HTTP_LISTEN=" + s.Address, "SLUICE_HTTP_TOKEN=" + rig.Token})
	rig.Must(t, err)
	samples, device := s.Peer().Collect("**", zenoh.Live), s.Device()
	before := goleak.IgnoreCurrent()

	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- node.Run(ctx, cfg, zap.NewNop(), io.Discard) }()
	rig.Until(t, "the node is ready", s.Ready)
	send := func() {
		for qos := range byte(2) {
			device.Count("plain", qos, 0, 10)
			device.Count("high", qos, 0, 10)
		}
		device.Count("capped", 1, 0, 10)
		device.Retain("cached", "x")
	}
	send()
	samples.Await(44)
	s.MeshLink.Silence()
	send()
	rig.Until(t, "messages are spooled", func() bool { return s.Status().Spool.Messages > 0 })
	s.MeshLink.Cut()
	s.BrokerLink.Cut()
	s.MeshLink.Restore()
	s.Settled("plain", 40)
	s.AwaitHealth(report.Broker, "")

	stop()
	rig.Must(t, <-ended)
	goleak.VerifyNone(t, before)
}
