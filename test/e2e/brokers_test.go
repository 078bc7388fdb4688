package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func metricsOf(s *rig.Sluice) string {
	_, metrics := s.Request(http.MethodGet, "/metrics", "")
	return metrics
}

func awaitLosses(t *testing.T, s *rig.Sluice, kind bridge.LossKind, count int) {
	t.Helper()
	series := fmt.Sprintf("sluice_broker_losses_total{bridge=\"main\",kind=%q} %d\n", kind, count)
	rig.Until(t, series, func() bool { return strings.Contains(metricsOf(s), series) })
	contains(t, "the metrics", metricsOf(s), fmt.Sprintf(`sluice_broker_last_loss_timestamp_seconds{bridge="main",kind=%q}`, kind))
}

func wantNoLoss(t *testing.T, s *rig.Sluice) {
	t.Helper()
	contains(t, "the metrics", metricsOf(s), "sluice_broker_losses_total")
	equal(t, "the kinds of loss reported", strings.Count(metricsOf(s), "sluice_broker_last_loss_timestamp_seconds{"), 0)
}

func TestASessionThatIsGoneIsReported(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"v5", "v4"} {
		s := rig.StartStack(t, options{Bridge: fmt.Sprintf("mqtt_ver = %q", version)}, "n", `{"pattern": "gone", "priority": "high"}`)
		s.Edit("n")
		s.Stop()
		s.Start()
		wantNoLoss(t, s.Sluice)

		s.Broker.Stop()
		s.Broker.Start()
		s.AwaitStatus("n", policy.Active, "has lately lost a session")
		awaitLosses(t, s.Sluice, bridge.SessionGone, 1)
		s.Stop()
		s.Start()
		s.AwaitStatus("n", policy.Active, "has lately lost a session")
	}
}

func TestSessionsThatNodesEndedAreNoLoss(t *testing.T) {
	t.Parallel()
	rows := []string{"ordered", `{"pattern": "shared", "ordered": false}`}
	first := rig.StartStack(t, options{Bridge: "concurrent_client_limit = 1"}, rows...)
	second := first.AddNode(2, options{Bridge: "concurrent_client_limit = 1"}, rows...)
	together := func() {
		second.Start()
		rig.Until(t, "the nodes see each other", func() bool { return first.Peers()["2"] == "running" && second.Peers()["1"] == "running" })
	}
	together()
	second.Stop()
	together()
	wantNoLoss(t, second.Sluice)
	second.Kill()
	rig.Until(t, "the second node is covered", func() bool { return first.Peers()["2"] == "covered" })
	together()
	wantNoLoss(t, first.Sluice)
	wantNoLoss(t, second.Sluice)

	first.Broker.Stop()
	first.Broker.Start()
	first.AwaitStatus("shared", policy.Active, "has lately lost a session")
	second.AwaitStatus("shared", policy.Active, "has lately lost a session")
}

func TestEMQXsDropsAreCounted(t *testing.T) {
	t.Parallel()
	overflow := func(b *scriptedBroker, s *rig.Sluice) {
		s.Start()
		s.Stop()
		b.count("n", 0, 150)
		s.Start()
	}
	t.Run("by its API", func(t *testing.T) {
		t.Parallel()
		b := startScripted(t, likeEMQX())
		var refusing atomic.Bool
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if key, _, _ := r.BasicAuth(); key != "k" || refusing.Load() || r.URL.Path != "/api/v5/clients" {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			rows := []map[string]any{{"clientid": "other-sluice-local:main:ingress:1", "mqueue_dropped": 7}}
			b.with(func() {
				for id, dropped := range b.dropped {
					if strings.Contains(id, r.URL.Query().Get("like_clientid")) {
						rows = append(rows, map[string]any{"clientid": id, "mqueue_dropped": dropped})
					}
				}
			})
			_ = json.NewEncoder(w).Encode(map[string]any{"data": rows})
		}))
		defer api.Close()
		s, _ := newNodeOn(t, b.address, fmt.Sprintf("admin = {kind = 'emqx', url = %q, key = 'k', secret = 's'}", api.URL), "n")
		overflow(b, s)
		s.AwaitStatus("n", policy.Active, "raise its mqtt.max_mqueue_len")
		awaitLosses(t, s, bridge.QueueFull, 50)
		refusing.Store(true)
		s.AwaitStatus("n", policy.Active, "go unseen, because the broker's HTTP API refused the login")
		contains(t, "the metrics", metricsOf(s), `sluice_broker_drops_counted{bridge="main"} 0`)
	})
	t.Run("by $SYS", func(t *testing.T) {
		t.Parallel()
		b := startScripted(t, likeEMQX())
		s, _ := newNodeOn(t, b.address, "", "n")
		overflow(b, s)
		b.publish("$SYS/brokers/emqx@127.0.0.1/metrics/delivery/dropped/queue_full", "50", false)
		awaitLosses(t, s, bridge.QueueFull, 50)
		contains(t, "the metrics", metricsOf(s), `sluice_broker_drops_counted{bridge="main"} 1`)
	})
	t.Run("or said to be unseen", func(t *testing.T) {
		t.Parallel()
		stock := likeEMQX()
		stock.subscribe = func(o packets.SubOptions, _ bool) int {
			return map[bool]int{true: 0x87}[strings.HasPrefix(o.Topic, "$SYS")]
		}
		s, _ := newNodeOn(t, startScripted(t, stock).address, "", "n")
		s.Start()
		s.AwaitStatus("n", policy.Active, `go unseen: set admin.kind = "emqx"`)
		contains(t, "check", s.Run("check").Stdout, "force_shutdown.enable = false", "go unseen")
	})
}

func TestALoadOutlastsThePausesOfAReplay(t *testing.T) {
	t.Parallel()
	slow := likeEMQX()
	slow.replayPause = 2500 * time.Millisecond // longer than any quiet that ends a load
	b, want := startScripted(t, slow), map[string]string{}
	for n := range 150 {
		want[fmt.Sprintf("robots/%d", n)] = "x"
	}
	b.with(func() { b.retained = maps.Clone(want) })
	s, peer := newNodeOn(t, b.address, "", cachedRobots)
	s.Start()
	equal(t, "the row", s.AwaitStatus("robots/#", policy.Active, "").Detail, "")
	awaitValues(t, peer, "**", want)
}

func TestALoadThatProvesNothingDeletesNothing(t *testing.T) {
	t.Parallel()
	b := startScripted(t, script{exactReplayOnly: true})
	b.publish("door", "open", true)
	s, peer := newNodeOn(t, b.address, "", cachedRobots, `{"pattern": "door", "retained": "cache"}`)
	s.Start()
	s.AwaitStatus("robots/#", policy.Active, "replayed no retained value under the wildcard")
	b.publish("robots/a", "learnt", true)
	want := map[string]string{"door": "open", "robots/a": "learnt"}
	awaitValues(t, peer, "**", want)
	s.Stop()
	s.Start()
	s.AwaitStatus("robots/#", policy.Active, "replayed no retained value under the wildcard")
	awaitValues(t, peer, "**", want)
}

func TestAnEmptyReplayIsProvedByAnEarlierOnesMark(t *testing.T) {
	t.Parallel()
	b := startScripted(t, likeEMQX())
	b.publish("robots/a", "stored", true)
	s, _ := newNodeOn(t, b.address, "", cachedRobots)
	s.Start()
	s.Edit(cachedRobots, `{"pattern": "doors/#", "retained": "cache"}`)
	equal(t, "the row with no values", s.AwaitStatus("doors/#", policy.Active, "").Detail, "")
}

func TestACopyThatLostItsIdentifierIsNoRepeat(t *testing.T) {
	t.Parallel()
	b := startScripted(t, likeEMQX())
	s, peer := newNodeOn(t, b.address, "", "r/+/pose", "r/#")
	s.Start()
	samples := peer.Collect("**", zenoh.Live)
	b.count("r/1/pose", 0, 5)
	s.Edit("r/+/pose")
	rig.Until(t, "both copies of the last message are in", func() bool { return s.Rows()[0].Counters.Surplus+s.Rows()[0].Counters.Received == 11 })
	b.count("r/1/pose", 5, 10)
	equal(t, "the repeats", numbered(t, samples, "r/1/pose", 10), 0)
}

func TestARefusalOfAHeldFilterDropsNothing(t *testing.T) {
	t.Parallel()
	b := startScripted(t, script{subscribe: func(_ packets.SubOptions, held bool) int { return map[bool]int{true: 0x91}[held] }})
	s, peer := newNodeOn(t, b.address, "", "n")
	s.Start()
	s.Stop()
	samples := peer.Collect("**", zenoh.Live)
	b.count("n", 0, 50)
	s.Start()
	s.AwaitStatus("n", policy.Pending, "what it still sends is forwarded")
	b.count("n", 50, 100)
	equal(t, "the repeats", numbered(t, samples, "n", 100), 0)
}

func TestASharedRowThatGetsNothingFallsBack(t *testing.T) {
	t.Parallel()
	b := startScripted(t, script{grantsSharesOnly: true})
	s, peer := newNodeOn(t, b.address, "[[bridges.entries]]\nremote.topic = '$share/g/entry'", `{"pattern": "n", "ordered": false}`)
	stop := make(chan struct{})
	defer close(stop)
	go func() {
		for tick := time.Tick(20 * time.Millisecond); ; {
			select {
			case <-stop:
				return
			case <-tick:
				b.publish("n", "x", false)
			}
		}
	}()
	exitsWith(t, s, 1, argv("check"), "grants shared subscriptions and sends nothing under them", "set shared = false")
	samples := peer.Collect("**", zenoh.Live)
	s.Start()
	samples.Await(1)
	s.AwaitStatus("n", policy.Active, "sent nothing under them")
	s.AwaitStatus("entry", policy.Error, "serves no shared subscriptions")
	awaitLosses(t, s, bridge.ShareUnserved, 1)
	rig.Until(t, "the share is gone", func() bool { return !b.holds("sluice-local/n") })
	s.Stop()
	s.Start()
	equal(t, "a share after a restart", b.holds("sluice-local/n"), false)
}

func TestABrokerThatHangsUpOnDollarFiltersAndLacksQoS2(t *testing.T) {
	t.Parallel()
	b := startScripted(t, script{connack: packets.Properties{MaximumQOS: new(byte(1))}, subscribe: func(o packets.SubOptions, _ bool) int {
		switch {
		case o.Topic[0] == '$':
			return hangUp
		case o.QoS > 1:
			return ignore
		}
		return 0
	}})
	address := startFront(t, b.address, tampering(func(p *mqttPacket) bool {
		return p.kind != kindUnsubscribe || !strings.Contains(string(p.body), "$sluice")
	}))
	s, peer := newNodeOn(t, address, "reconnect_interval = '100ms'", `{"pattern": "a/n", "qos": "0/1/2"}`, "a/#")
	checked := s.Run("check")
	contains(t, "check", checked.Stdout, "takes our login", "no shared subscriptions", "grants a lower QoS than is asked for on a/n", "go unseen")
	equal(t, "the exit code", checked.Code, 0)
	s.Launch()
	s.AwaitStatus("a/n", policy.Active, "granted only QoS 1")
	s.AwaitStatus("a/#", policy.Active, "")
	samples := peer.Collect("**", zenoh.Live)
	b.count("a/n", 0, 20)
	numbered(t, samples, "a/n", 20)
}

func TestRepeatsBehindNewerMessagesAreReported(t *testing.T) {
	t.Parallel()
	b := startScripted(t, script{})
	s, _ := newNodeOn(t, startFront(t, b.address, tampering(func(p *mqttPacket) bool {
		if p.kind&0xF0 == kindPublish && strings.HasSuffix(string(p.body), "late") {
			p.kind |= 8
		}
		return true
	})), "shared = false", "n")
	s.Start()
	b.publish("n", "late", false) // a repeat that comes first is in order
	b.publish("n", "fresh", false)
	b.publish("n", "late", false)
	s.AwaitStatus("n", policy.Active, "behind newer ones")
	awaitLosses(t, s, bridge.Reordered, 1)
}

func TestASilentBrokerIsNamedWhateverKeepaliveItAsksFor(t *testing.T) {
	t.Parallel()
	link := rig.StartProxy(t, startScripted(t, script{connack: packets.Properties{ServerKeepAlive: new(uint16(600))}}).address)
	s, _ := newNodeOn(t, link.Address, "keepalive = '2s'", "n")
	s.Start()
	link.Silence()
	s.AwaitHealth(report.Broker, "fell silent")
}

func TestOneBrokerThatIsAwayDoesNotHoldUpReadiness(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: fmt.Sprintf("[[bridges]]\nname = 'away'\nserver = %q", rig.FreeAddress(t))}, "n")
	s.AwaitStatus("n", policy.Pending, "nothing is listening")
	samples := listen(s)
	s.Device().Count("n", 1, 0, 5)
	numbered(t, samples, "n", 5)
}
