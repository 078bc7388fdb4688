package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

const cachedRobots = `{"pattern": "robots/#", "retained": "cache"}`

func awaitValues(t *testing.T, peer *rig.Peer, expression string, want map[string]string) {
	t.Helper()
	rig.Until(t, fmt.Sprintf("a get on %s gives %.200v", expression, want), func() bool { return maps.Equal(peer.Values(expression), want) })
}

func TestTheCacheServesGetsAndLateSubscribers(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Zenoh: `scope = "fleet"`}, cachedRobots, "robots/+/log", `{"pattern": "robots/+/secret", "action": "deny"}`)
	peer, device := s.Peer(), s.Device()
	for _, topic := range []string{"robots/r1/mode", "robots/r1/log", "robots/r1/secret", "other"} {
		device.Retain(topic, "stored")
	}
	s.Start()
	device.Retain("robots/r2/mode", "live")
	device.Send("robots/r2/mode", "not retained")
	device.Post(bridge.Publication{Topic: "robots/r3/mode", Payload: []byte("brief"), QoS: 1, Retain: true, Expiry: 3 * time.Second})
	awaitValues(t, peer, "fleet/robots/r3/mode", map[string]string{"fleet/robots/r3/mode": "brief"})
	both := map[string]string{"fleet/robots/r1/mode": "stored", "fleet/robots/r2/mode": "live"}
	awaitValues(t, peer, "**", both)
	awaitValues(t, peer, "fleet/robots/*/mode", both)

	equal(t, "a late subscriber's history", s.Peer().Collect("fleet/robots/r1/mode", zenoh.WithHistory).Lines(1), []string{"fleet/robots/r1/mode stored"})
	history := s.Peer().Collect("fleet/**", zenoh.WithHistory).Lines(2)
	equal(t, "the history under a wildcard", slices.Sorted(slices.Values(history)), []string{"fleet/robots/r1/mode stored", "fleet/robots/r2/mode live"})

	live := peer.Collect("**", zenoh.Live)
	device.Retain("robots/r2/mode", "")
	equal(t, "a clear is a delete", live.Await(1)[0].Deleted, true)
	awaitValues(t, peer, "**", map[string]string{"fleet/robots/r1/mode": "stored"})

	s.Edit(cachedRobots, `{"pattern": "robots/+/mode", "action": "deny"}`)
	awaitValues(t, peer, "**", map[string]string{"fleet/robots/r1/log": "stored", "fleet/robots/r1/secret": "stored"})
	s.Edit("robots/#")
	awaitValues(t, peer, "**", map[string]string{})
}

func TestTheCacheCatchesUpAfterAGap(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "robots/#", "retained": "cache", "qos": "0"}`)
	peer, device := s.Peer(), s.Device()
	device.Retain("robots/a", "1")
	device.Retain("robots/b", "1")
	awaitValues(t, peer, "**", map[string]string{"robots/a": "1", "robots/b": "1"})
	s.BrokerLink.Silence()
	device.Retain("robots/a", "")
	device.Retain("robots/b", "2")
	s.BrokerLink.Cut()
	s.BrokerLink.Restore()
	awaitValues(t, peer, "**", map[string]string{"robots/b": "2"})

	s.Router.Kill()
	s.Router.Start()
	awaitValues(t, s.Peer(), "**", map[string]string{"robots/b": "2"})
}

func TestACacheRowOverManyValuesOfAStockBroker(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{})
	device := s.Device()
	for n := range 12_000 {
		device.Post(bridge.Publication{Topic: fmt.Sprintf("robots/%d", n), Payload: []byte("x"), Retain: true})
	}
	device.Send("flush", "")
	s.Edit(cachedRobots)
	row, peer := s.AwaitStatus("robots/#", policy.Active, ""), s.Peer()
	awaitValues(t, peer, "robots/0", map[string]string{"robots/0": "x"})
	if got := len(peer.Values("robots/**")); got != 12_000 && !strings.Contains(row.Detail, "cut short") {
		t.Errorf("a get gives %d of 12000 values, and the row says %q", got, row.Detail)
	}
}

func TestOverMQTT311TheCacheStoresEveryMessage(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Bridge: `mqtt_ver = "v4"`}, cachedRobots)
	peer, device := s.Peer(), s.Device()
	device.Retain("robots/door", "open")
	s.Start()
	awaitValues(t, peer, "robots/door", map[string]string{"robots/door": "open"})
	device.Retain("robots/door", "shut")
	awaitValues(t, peer, "robots/door", map[string]string{"robots/door": "shut"})
}

func TestAFullCacheSaysSoAndServesNothingStale(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Sections: "[cache]\nmax_size = \"2K\""}, cachedRobots)
	peer, device := s.Peer(), s.Device()
	device.Retain("robots/a", "small")
	device.Retain("robots/b", "small")
	awaitValues(t, peer, "**", map[string]string{"robots/a": "small", "robots/b": "small"})
	device.Retain("robots/b", strings.Repeat("x", 4000))
	s.AwaitStatus("robots/#", policy.Active, "the cache is full")
	awaitValues(t, peer, "**", map[string]string{"robots/a": "small"})
}
