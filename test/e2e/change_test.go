package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// keepCounting publishes rising numbers on some topics until the function that it returns is called.
func keepCounting(device *rig.Device, topics ...string) (stop func() (count int)) {
	var stopped atomic.Bool
	counted := make(chan int, 1)
	go func() {
		n := 0
		defer func() { counted <- n }()
		for ; !stopped.Load(); n++ {
			for _, topic := range topics {
				device.Count(topic, 1, n, n+1)
			}
			time.Sleep(time.Millisecond)
		}
	}()
	return func() int {
		stopped.Store(true)
		return <-counted
	}
}

// complete waits until each of the numbers up to count has arrived on a key, in any order.
func complete(t *testing.T, samples *rig.Samples, key string, count int) {
	t.Helper()
	seen, read := map[int]bool{}, 0
	defer func() {
		if len(seen) < count {
			t.Logf("on %s, %d of %d have arrived", key, len(seen), count)
		}
	}()
	rig.Until(t, "every number has arrived on "+key, func() bool {
		all := samples.All()
		for _, sample := range all[read:] {
			if n, err := strconv.Atoi(sample.Payload); err == nil && sample.Key == key && n < count {
				seen[n] = true
			}
		}
		read = len(all)
		return len(seen) == count
	})
}

func TestLiveChangesLoseNothingAndLeaveOtherTopicsAlone(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{"MQTT 5": "", "MQTT 3.1.1": `mqtt_ver = "v4"`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rig.StartStack(t, options{Bridge: keys, Broker: []string{rig.Roomy}}, "f/steady", "f/#")
			samples := listen(s)
			stop := keepCounting(s.Device(), "f/steady", "f/moving/x")
			for _, rows := range [][]string{
				{"f/#", "f/moving/#"},
				{"f/#", `{"pattern": "f/moving/#", "priority": "high"}`},
				{"f/#", `{"pattern": "f/moving/#", "ordered": false}`, "f/moving/x"},
				{"+/moving/+"},
				{"f/#"},
			} {
				s.Edit(append(rows, "f/steady")...)
			}
			count := stop()
			complete(t, samples, "f/moving/x", count)
			equal(t, "repeats on the topic whose row did not change", numbered(t, samples, "f/steady", count), 0)
			if strings.Contains(s.Output(), "away") {
				t.Errorf("an edit cost a connection:\n%s", s.Output())
			}
		})
	}
}

func TestANarrowerRowIsPendingUntilTheBacklogHasDrained(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay, Bridge: "v5.receive_maximum = 5", Broker: []string{rig.Roomy}}, "f/#")
	samples, device := listen(s), s.Device()
	// With neither mesh nor disk nothing is acknowledged, so the rest waits behind the broker's window.
	s.MeshLink.Silence()
	s.FillDisk()
	device.Count("f/x", 1, 0, 300)
	s.SetPolicies("f/#", "f/x")
	s.AwaitStatus("f/x", policy.Pending, "taking its topics over")
	time.Sleep(time.Second)
	s.AwaitStatus("f/x", policy.Pending, "taking its topics over")
	s.FreeDisk()
	s.MeshLink.Restore()
	s.AwaitStatus("f/x", policy.Active, "")
	numbered(t, samples, "f/x", 300)
}

func TestOneEditAmongManyRowsIsOneSubscriptionChange(t *testing.T) {
	t.Parallel()
	rows := make([]string, 500)
	for i := range rows {
		rows[i] = fmt.Sprintf("many/%d/#", i)
	}
	s := rig.StartStack(t, options{Broker: []string{"log_type subscribe", "log_dest stderr"}}, rows...)
	subscribes := func() int { return strings.Count(s.Broker.Output(), " many/") }
	rig.Until(t, "the log has caught up", func() bool { return subscribes() == len(rows) })
	rows[7] = `{"pattern": "many/7/#", "qos": "0/1/2"}`
	s.Edit(rows...)
	rig.Until(t, "the log has the edit", func() bool { return strings.Contains(s.Broker.Output(), " 2 many/7/#") })
	equal(t, "subscriptions made", subscribes(), len(rows)+1)
}

func TestWhatWasRemovedWhileDownIsDrainedAndEnded(t *testing.T) {
	t.Parallel()
	const wide = `{"pattern": "wide", "ordered": false}`
	s := rig.StartStack(t, options{}, wide, "gone")
	samples, device := listen(s), s.Device()
	s.Stop()
	device.Count("wide", 1, 0, 100)
	device.Count("gone", 1, 0, 10)
	s.Configure("%s", s.Configuration(options{Bridge: "concurrent_client_limit = 1"}))
	s.SetPolicies(wide)
	restarted := len(s.Broker.Output())
	s.Start()
	complete(t, samples, "wide", 100)
	rig.Until(t, "the three other sessions are ended", func() bool { return strings.Count(s.Broker.Output(), ":1000:") >= 8+4+3 && ended(s, 2, 3, 4) })

	dropped := func() bool {
		_, metrics := s.Request(http.MethodGet, "/metrics", "")
		return strings.Contains(metrics, `reason="no_policy"} 10`+"\n")
	}
	rig.Until(t, "the removed row's session is drained and ended", func() bool {
		return dropped() && len(regexp.MustCompile(`any:1000:\d \(p5, c1`).FindAllString(s.Broker.Output()[restarted:], -1)) > 0
	})
	device.Count("gone", 1, 0, 10)
	device.Count("wide", 1, 100, 200)
	complete(t, samples, "wide", 200)
	equal(t, "samples of the removed row", countOn(samples.All(), "gone"), 0)
	equal(t, "whether no more came for it", dropped(), true)
	equal(t, "the recent drop", s.Status().Drops[0].Topic, "gone")
}

func ended(s *rig.Stack, members ...int) bool {
	for _, number := range members {
		if !strings.Contains(s.Broker.Output(), fmt.Sprintf(":1:1000:%d (p5, c1", number)) {
			return false
		}
	}
	return true
}

func TestABrokenPolicyFileKeepsTheLastGoodSetEvenAcrossARestart(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "n")
	samples, device := listen(s), s.Device()
	rig.Write(t, s.Folder, "policies.json", "[\n{\"pattern\": \"oth")
	s.AwaitHealth(report.Store, "policies.json:2: not valid JSON")
	device.Count("n", 1, 0, 1)
	s.Stop()
	s.Start()
	device.Count("n", 1, 1, 2)
	numbered(t, samples, "n", 2)
	s.Edit("other")
	s.AwaitHealth(report.Store, "")
}

func TestASecondProcessWithTheSameNodeIDIsToldSo(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "n")
	result := s.Run("run", "--http", rig.FreeAddress(t))
	equal(t, "the exit code on the same folder", result.Code, 1)
	contains(t, "the error", result.Stderr, "is in use by another process")

	twin := rig.NewSluice(t, "%s", s.Configuration(options{}))
	twin.SetPolicies("n")
	twin.Launch("run", "--adopt")
	before := len(s.Broker.Output())
	s.AwaitStatus("n", policy.Active, "give each Sluice process its own node_id")
	time.Sleep(2 * time.Second)
	if connects := strings.Count(s.Broker.Output()[before:], "New client connected"); connects > 300 { // with no back-off there would be thousands
		t.Errorf("the two made %d connections, so they did not back off", connects)
	}
}

func TestABadStateFolderStopsTheStartAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "n")
	s.Stop()
	contains(t, "another node's folder", s.Run("run", "--node-id", "2").Stderr, "belongs to node 1")
	for _, name := range []string{"state.db", "spool.db"} {
		path := filepath.Join(s.Folder, "sluice-state", name)
		good, err := os.ReadFile(path)
		rig.Must(t, err)
		for content, message := range map[string]string{
			"":                         "is damaged",
			"not a database":           "is damaged",
			string(good[:len(good)/4]): "is damaged",
			strings.ReplaceAll(string(good), "version1", "version9"): "from a newer Sluice",
		} {
			rig.Write(t, filepath.Dir(path), name, content)
			result := s.Run("run")
			contains(t, "the error", result.Stderr, name, message)
			after, _ := os.ReadFile(path)
			equal(t, "the exit code, and whether the file is as it was", [2]any{result.Code, string(after) == content}, [2]any{1, true})
		}
		rig.Write(t, filepath.Dir(path), name, string(good))
	}
	s.Start()
}

func TestABrokerWithNeitherSharingNorIdentifiers(t *testing.T) {
	t.Parallel()
	broker, router := rig.StartMosquitto(t, "log_type subscribe", "log_dest stderr"), rig.StartRouter(t)
	front := startFront(t, broker.Address, func() tamperer {
		return func(p *mqttPacket) bool {
			if p.kind == kindConnack {
				p.body = append(p.body[:2], 4, 0x2A, 0, 0x29, 0)
			}
			return true
		}
	})
	sluice := rig.NewSluice(t, "bridges = [{server = %q}]\nzenoh.connect = [\"tcp/%s\"]", front, router.Address)
	sluice.SetPolicies(`{"pattern": "a/#", "ordered": false}`, "a/b")
	sluice.Start()
	samples, device := rig.Join(t, router.Address).Collect("**", zenoh.Live), rig.NewDevice(t, broker.Address)
	device.Count("a/b", 1, 0, 50)
	device.Count("a/c", 1, 0, 50)
	equal(t, "repeats", numbered(t, samples, "a/b", 50)+numbered(t, samples, "a/c", 50), 0)
	equal(t, "forwarded under a/b", sluice.Settled("a/b", 50).Forwarded, 50)
	equal(t, "shared subscriptions", strings.Count(broker.Output(), "$share"), 0)
	if strings.Contains(sluice.Output(), "not in force") {
		t.Errorf("a row was in error on the way:\n%s", sluice.Output())
	}
}
