package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestASingleConnectionIsSuggestedAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"v5", "v4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			login := fmt.Sprintf("mqtt_ver = %q\nusername = 'sluice'\n", version)
			s := rig.NewStack(t, options{Top: quickReplay, Broker: []string{"use_username_as_clientid true"}, Bridge: login},
				cachedRobots, `{"pattern": "robots/+/estop", "priority": "high", "qos": "0/1/2"}`, `{"pattern": "other", "ordered": false}`)
			device, peer, samples := s.Device("username", "device"), s.Peer(), listen(s)
			device.Retain("robots/a", "stored")
			device.Retain("robots/b", "stored")
			exitsWith(t, s.Sluice, 1, argv("check"), "set single_connection = true")
			s.Launch()
			s.AwaitStatus("other", policy.Pending, "set single_connection = true")
			s.Stop()

			s.Configure("%s", s.Configuration(options{Top: quickReplay, Bridge: login + "single_connection = true"}))
			s.Start()
			awaitValues(t, peer, "**", map[string]string{"robots/a": "stored", "robots/b": "stored"})
			device.Count("robots/1/estop", 2, 0, 50)
			exitsWith(t, s.Sluice, 0, argv("check"), "not tried")
			contains(t, "sub", s.Run("sub", "other").Stderr, "this would be a second one")
			s.Stop()
			device.Count("robots/1/estop", 2, 50, 100)
			device.Count("other", 1, 0, 100)
			device.Retain("robots/a", "")
			exitsWith(t, s.Sluice, 0, argv("check"), "takes our login")
			s.Start()
			device.Retain("robots/b", "live")
			equal(t, "the repeats", numbered(t, samples, "robots/1/estop", 100)+numbered(t, samples, "other", 100), 0)
			awaitValues(t, peer, "robots/*", map[string]string{"robots/b": "live"})
			equal(t, "the samples of a value that was stored, and then live", countOn(samples.All(), "robots/b"), 1)
			wantNoLoss(t, s.Sluice)
			equal(t, "messages without a row", strings.Count(metricsOf(s.Sluice), `reason="no_policy"`), 0)
			s.Stop()
			exitsWith(t, s.Sluice, 0, argv("retire"))
		})
	}
}

func TestABrokerThatRefusesASecondConnection(t *testing.T) {
	t.Parallel()
	b := startScripted(t, script{oneConnection: true})
	pooled, _ := newNodeOn(t, b.address, "", "n")
	exitsWith(t, pooled, 1, argv("check"), "refused a second", "set single_connection = true")
	single, peer := newNodeOn(t, b.address, "single_connection = true\nclient_id = 'thing-7'", "n")
	single.Start()
	samples := peer.Collect("**", zenoh.Live)
	b.count("n", 0, 10)
	numbered(t, samples, "n", 10)
	b.with(func() { equal(t, "a session under the client id", b.sessions["thing-7"] != nil, true) })
}

func TestASecondProcessOnASingleConnection(t *testing.T) {
	t.Parallel()
	single := options{Top: quickReplay, Bridge: "single_connection = true"}
	s := rig.StartStack(t, single, "n")
	samples := listen(s)
	s.Stop()
	s.Device().Count("n", 1, 0, 20)
	stranger := s.AddNode(2, single, "other")
	contains(t, "a node with other rows", stranger.Run("run").Stderr, "no row here forwards")
	s.Start()
	equal(t, "the repeats", numbered(t, samples, "n", 20), 0)

	s.AddNode(3, single, "n").Launch()
	rig.Until(t, "the first node says what is wrong", func() bool {
		health := s.Status().Health[0]
		return health.Kind == report.Broker && strings.Contains(health.Detail, "single_connection is for one node")
	})
	s.Device().Count("n", 1, 20, 40)
	rig.Until(t, "every message has come through one of the two", func() bool {
		seen := map[string]bool{}
		for _, sample := range samples.All() {
			seen[sample.Payload] = true
		}
		return len(seen) == 40
	})
}
