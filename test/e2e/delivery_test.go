package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func awaitSpool(t *testing.T, s *rig.Sluice, messages int64) {
	t.Helper()
	rig.Until(t, "the spool holds "+strconv.FormatInt(messages, 10), func() bool { return s.Status().Spool.Messages == messages })
}

func TestNothingIsLostAcrossCutsAndAFreezeOfTheRouterLink(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "#")
	samples, device := listen(s), s.Device()
	for sent := 0; sent < 10_000; sent += 250 {
		device.Count("n", 1, sent, sent+250)
		switch sent {
		case 5000:
			s.MeshLink.Silence()
		case 7000:
			time.Sleep(8 * time.Second)
			s.AwaitStatus("#", policy.Active, "the mesh is away")
			s.MeshLink.Restore()
			s.AwaitHealth(report.Mesh, "")
		default:
			if sent < 5000 || sent > 7000 {
				s.MeshLink.Cut()
				time.Sleep(30 * time.Millisecond)
			}
		}
	}
	numbered(t, samples, "n", 10_000)
	equal(t, "forwarded", s.Settled("#", 10_000).Forwarded, 10_000)
}

// A put that waits on a dead link holds up Zenoh's threads, and with them every other session.
func TestAPutThatIsStuckDoesNotHoldUpTheNextLink(t *testing.T) {
	t.Parallel()
	// After Zenoh's lease of 10 s the witness has no router, and its queries end at once, as if they were answered.
	for name, wait := range map[string]time.Duration{"at once": 0, "after the lease": 12 * time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rig.NewStack(t, options{}, "a", `{"pattern": "b", "priority": "high"}`)
			second := rig.StartProxy(t, s.Router.Address)
			s.Configure("%s\nbridges = [{server = %q}]\nzenoh.connect = ['tcp/%s', 'tcp/%s']", quickReplay, s.Broker.Address, s.MeshLink.Address, second.Address)
			s.Start()
			samples, device := listen(s), s.Device()
			second.Break()
			s.MeshLink.Silence()
			for _, topic := range []string{"a", "b"} {
				device.Send(topic, strings.Repeat("x", 15<<20)) // more than the sockets on the way hold
			}
			time.Sleep(wait)
			second.Restore()
			arrived := samples.Await(2)
			equal(t, "what came by the second address", [2]int{countOn(arrived, "a"), countOn(arrived, "b")}, [2]int{1, 1})
		})
	}
}

func TestALargeMessageCrossesALinkTooSlowForTheFirstTry(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "a")
	samples := listen(s)
	s.MeshLink.Delay(20 * time.Millisecond) // for each 64 KiB
	s.Device().Send("a", strings.Repeat("x", 15<<20))
	equal(t, "its size", len(samples.Await(1)[0].Payload), 15<<20)
}

func TestWhatWasAcknowledgedOnASilentLinkSurvivesAKill(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "#")
	samples := listen(s)
	s.MeshLink.Silence()
	s.Device().Count("n", 1, 0, 500)
	awaitSpool(t, s.Sluice, 500)
	s.Kill()
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Start()
	numbered(t, samples, "n", 500)
	awaitSpool(t, s.Sluice, 0)
}

func TestTheSpoolEmptiesInOrderUnderLoadAndHighDoesNotWait(t *testing.T) {
	t.Parallel()
	const spooled, padding = 50_000, 200
	s := rig.StartStack(t, options{Top: `replay_delay = "3s"`, Broker: []string{rig.Roomy}}, `{"pattern": "bulk/#", "qos": "1"}`, `{"pattern": "stop", "priority": "high"}`)
	device := s.Device()
	s.Router.Kill()
	s.AwaitHealth(report.Mesh, "no Zenoh router answers")
	for n := range spooled {
		device.Post(bridge.Publication{Topic: "bulk/" + strings.Repeat("x", padding), Payload: []byte(strconv.Itoa(n))})
	}
	device.Send("stop", "0")
	awaitSpool(t, s.Sluice, spooled+1)
	s.MeshLink.Silence() // until the subscriber is there
	s.Router.Start()
	samples := listen(s)
	s.MeshLink.Restore()
	sent := spooled
	for ; s.Status().Spool.Messages > 0; sent += 10 {
		device.Count("bulk/"+strings.Repeat("x", padding), 0, sent, sent+10)
		time.Sleep(10 * time.Millisecond)
	}
	equal(t, "repeats", numbered(t, samples, "bulk/"+strings.Repeat("x", padding), sent), 0)
	if at := slices.IndexFunc(samples.All(), func(sample rig.Sample) bool { return sample.Key == "stop" }); at < 0 || at >= spooled {
		t.Errorf("the high message, which was sent last, came at position %d: it waited for the replay", at)
	}
}

func TestDeliveryWaitsForSubscribersAfterARouterRestart(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "#")
	s.Router.Kill()
	s.Device().Count("n", 1, 0, 10)
	awaitSpool(t, s.Sluice, 10)
	s.Router.Start()
	s.AwaitHealth(report.Mesh, "")
	numbered(t, listen(s), "n", 10) // it subscribes only after Sluice is back
}

func TestSpooledMessagesAreJudgedAgain(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "kept", "denied", "broken", `{"pattern": "aged", "max_age_ms": 300}`, "expiring")
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	s.AwaitHealth(report.Mesh, "router")
	for _, topic := range []string{"kept", "denied", "aged"} {
		device.Send(topic, "0")
	}
	device.Count("broken", 1, 0, 3)
	device.Post(bridge.Publication{Topic: "expiring", QoS: 1, Expiry: time.Second})
	awaitSpool(t, s.Sluice, 7)
	others := []string{"kept", `{"pattern": "denied", "action": "deny"}`, `{"pattern": "aged", "max_age_ms": 300}`, "expiring"}
	s.Edit(append(others, `{"pattern": "broken", "qos": "x"}`)...)
	time.Sleep(time.Second)
	s.MeshLink.Restore()

	awaitSpool(t, s.Sluice, 3)
	equal(t, "the samples", samples.Lines(1), []string{"kept 0"})
	for pattern, reason := range map[string]string{"denied": "denied", "aged": "expired", "expiring": "expired"} {
		equal(t, "the drops of "+pattern, s.Settled(pattern, 1).Dropped, map[string]uint64{reason: 1})
	}
	s.Stop()
	s.Start()
	s.AwaitRow("broken", "keeps its spool", func(row rig.Row) bool { return row.Counters.Queued == 3 })
	s.Edit(append(others, "broken")...)
	device.Count("broken", 1, 3, 5)
	equal(t, "repeats", numbered(t, samples, "broken", 5), 0)
	awaitSpool(t, s.Sluice, 0)
}

func TestAFullSpoolStopsTheAcks(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay, Bridge: `keepalive = "1s"`, Sections: "[spool]\nmax_size = \"1M\"", Broker: []string{rig.Roomy}}, "#")
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	topic := strings.Repeat("x", 4000)
	device.Count(topic, 1, 0, 4000) // more than the spool and every queue before it
	s.AwaitStatus("#", policy.Active, "the spool is full")
	time.Sleep(3 * time.Second)
	if spool := s.Status().Spool; spool.Bytes > spool.Limit {
		t.Errorf("the spool holds %d bytes, over its limit of %d", spool.Bytes, spool.Limit)
	}
	if strings.Contains(s.Output(), "the broker is away") {
		t.Error("keepalive did not outlast the stall")
	}
	equal(t, "the exit code", s.Stop(), 0)
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Start()
	numbered(t, samples, topic, 4000)
	s.AwaitHealth(report.Disk, "")
}

func TestAFullDiskStopsTheAcks(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "#")
	samples := listen(s)
	s.MeshLink.Silence()
	s.FillDisk()
	s.Device().Count("n", 1, 0, 200)
	s.AwaitHealth(report.Disk, "is full")
	s.Kill()
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Start()
	numbered(t, samples, "n", 200)
}

func TestQoS0IsShedUnderAStallAndKeepaliveHolds(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: `keepalive = "1s"`, Broker: []string{rig.Roomy}}, "#")
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	const count = 20_000
	device.Count(strings.Repeat("x", 2000), 0, 0, count)
	account := s.Settled("#", count)
	equal(t, "the account", account.Dropped, map[string]uint64{"shed": count})
	s.AwaitStatus("#", policy.Active, "shed")
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.AwaitHealth(report.Mesh, "")
	device.Post(bridge.Publication{Topic: "after", Payload: []byte("x")})
	equal(t, "the samples", samples.Lines(1), []string{"after x"})
	if strings.Contains(s.Output(), "the broker is away") {
		t.Error("keepalive did not outlast the stall")
	}
}

func TestQoS2IsNotForwardedTwice(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{"MQTT 5": "", "MQTT 3.1.1": `mqtt_ver = "v4"`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rig.StartStack(t, options{Bridge: keys}, `{"pattern": "#", "qos": "0/1/2"}`)
			samples, device := listen(s), s.Device()
			for n, fault := range []func(){func() {}, s.Kill} {
				s.BrokerLink.Deafen() // so that the broker never hears the PUBREC
				device.Count("n", 2, n, n+1)
				samples.Await(n + 1)
				s.AwaitRow("#", "has nothing queued", func(row rig.Row) bool { return row.Counters.Queued == 0 })
				time.Sleep(300 * time.Millisecond) // for the journal
				fault()
				s.BrokerLink.Cut()
				s.BrokerLink.Restore()
				if n == 1 {
					s.Start()
				}
				s.AwaitRow("#", "has seen the redelivery", func(row rig.Row) bool { return row.Counters.Surplus > 0 })
			}
			// With its session gone, the broker uses the same packet ids again.
			s.Broker.Kill()
			s.AwaitStatus("#", policy.Active, "the broker is away")
			s.Broker.Start()
			s.AwaitHealth(report.Broker, "")
			s.Device().Count("n", 2, 0, 2)
			equal(t, "the samples", samples.Lines(4), []string{"n 0", "n 1", "n 0", "n 1"})
			ids := map[string]bool{}
			for _, sample := range samples.All() {
				pair := render.ReadAttachment([]byte(sample.Attachment))[0]
				ids[pair[1]] = pair[0] == "mqtt.message_id"
			}
			equal(t, "the number of message ids", len(ids), 4)
		})
	}
}

func TestARateCapEndsOnTheNewestValueEvenAfterAKill(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: "v5.receive_maximum = 5\nconcurrent_client_limit = 1"}, `{"pattern": "fast/#", "max_hz": 5}`, `{"pattern": "slow", "max_hz": 0.001}`, "free")
	samples, device := listen(s), s.Device()
	device.Count("fast/a", 1, 0, 200)
	device.Count("fast/b", 0, 0, 200)
	account := s.Settled("fast/#", 400)
	last := map[string]string{}
	for _, sample := range samples.Await(int(account.Forwarded)) {
		last[sample.Key] = sample.Payload
	}
	equal(t, "the last values", last, map[string]string{"fast/a": "199", "fast/b": "199"})
	if account.Dropped["rate"] == 0 || account.Forwarded+account.Dropped["rate"] != 400 {
		t.Errorf("the account is %+v", account)
	}

	// The window is 5, so "free" arrives only if the held values were acknowledged.
	seen := len(samples.All())
	device.Count("slow", 1, 0, 50)
	device.Count("free", 1, 0, 10)
	numbered(t, samples, "free", 10)
	equal(t, "the values of slow so far", countOn(samples.All()[seen:], "slow"), 1)
	s.Settled("free", 10)
	time.Sleep(500 * time.Millisecond) // for the last acks, on a Mosquitto that overruns the window
	s.Kill()
	s.Start()
	rig.Until(t, "the held value arrives", func() bool { return slices.Contains(samples.Lines(0), "slow 49") })
}

func TestAHeldValueFollowsAnEditOfItsCap(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "lifted", "max_hz": 0.001}`, `{"pattern": "raised", "max_hz": 0.001}`)
	samples, device := listen(s), s.Device()
	for _, topic := range []string{"lifted", "raised"} {
		device.Count(topic, 1, 0, 3)
		s.AwaitRow(topic, "holds the last value", func(row rig.Row) bool { return row.Counters.Dropped["rate"] == 1 })
	}
	s.Edit("lifted", `{"pattern": "raised", "max_hz": 100}`)
	device.Send("lifted", "3")
	lines := samples.Lines(5)
	equal(t, "the last value of raised has come", slices.Contains(lines, "raised 2"), true)
	equal(t, "the values of lifted", slices.DeleteFunc(lines, func(line string) bool { return line[0] != 'l' }), []string{"lifted 0", "lifted 2", "lifted 3"})
}

func TestAShortenedSessionExpiryShowsOnTheRow(t *testing.T) {
	t.Parallel()
	sluice, _ := newNodeOn(t, startFront(t, rig.StartMosquitto(t).Address, tampering(func(p *mqttPacket) bool {
		if p.kind == kindConnack {
			p.body = append(p.body[:2], 5, 0x11, 0, 0, 0, 60)
		}
		return true
	})), "", "a")
	sluice.Start()
	sluice.AwaitStatus("a", policy.Active, "away for only 1m0s, and not 24h0m0s")
}

func TestTheBrokerRestarts(t *testing.T) {
	t.Parallel()
	for _, persistence := range []string{"persistence true", "persistence false"} {
		s := rig.StartStack(t, options{Broker: []string{persistence}}, "a/#", "a/b")
		samples := listen(s)
		s.Broker.Stop()
		s.AwaitStatus("a/#", policy.Active, "the broker is away")
		s.Broker.Start(persistence)
		s.AwaitHealth(report.Broker, "")
		device := s.Device()
		device.Count("a/b", 1, 0, 50)
		device.Count("a/c", 1, 0, 50)
		equal(t, "repeats with "+persistence, numbered(t, samples, "a/b", 50)+numbered(t, samples, "a/c", 50), 0)
	}
}

func TestASilentBrokerLinkIsNoticedAndTheWarningClears(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: "keepalive = \"2s\"\nconnect_timeout = \"2s\""}, "#")
	samples := listen(s)
	s.BrokerLink.Silence()
	s.Device().Count("n", 1, 0, 20)
	s.AwaitStatus("#", policy.Active, "the broker fell silent")
	equal(t, "readiness", s.Ready(), true)
	s.BrokerLink.Restore()
	s.AwaitRow("#", "has no warning", func(row rig.Row) bool { return row.Detail == "" })
	numbered(t, samples, "n", 20)
}

func TestAStopUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Broker: []string{rig.Roomy}}, "n/#", "n/a")
	samples, device := listen(s), s.Device()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		device.Count("n/a", 1, 0, 6000)
	}()
	samples.Await(1000)
	equal(t, "the exit code", s.Stop(), 0)
	s.Start()
	<-sent
	equal(t, "repeats", numbered(t, samples, "n/a", 6000), 0)
}

func TestWhatTheBrokerWithholdsShowsOnTheRow(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Broker: []string{"max_queued_messages 5", "sys_interval 1"}}, "n")
	s.Run("wait", "$SYS/broker/uptime") // by which time the counter of drops has been published too
	s.Stop()
	s.Device().Count("n", 1, 0, 50)
	s.Start()
	s.AwaitStatus("n", policy.Active, "raise its max_queued_messages")

	limited := rig.StartStack(t, options{Broker: []string{"max_qos 1"}}, `{"pattern": "n", "qos": "0/1/2"}`)
	limited.AwaitStatus("n", policy.Active, "granted only QoS 1")
}

// A stock Mosquitto discards packets once 1,000 wait for a full socket, and sends those again only to a new connection.
func TestWhatMosquittoDiscardedOnAFullSocketIsFetchedAgain(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Broker: []string{"sys_interval 1"}, Bridge: `keepalive = "60s"`}, "#") // which has to outlast the freeze
	samples, topic := listen(s), strings.Repeat("x", 8000)
	s.Run("wait", "$SYS/broker/uptime")
	s.Freeze()
	s.Device().Count(topic, 1, 0, 4000)
	s.Thaw()
	complete(t, samples, topic, 4000)
	contains(t, "the broker's log", s.Broker.Output(), "are being dropped")
}
