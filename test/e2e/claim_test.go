package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// intruder is a second process with the stack's settings and a folder of its own.
func intruder(t *testing.T, s *rig.Stack, o options, rows ...string) *rig.Sluice {
	other := rig.NewSluice(t, "%s", s.Configuration(o))
	other.SetPolicies(rows...)
	return other
}

func wantRefusal(t *testing.T, result rig.Result, cause string) {
	t.Helper()
	contains(t, "the error", result.Stderr, cause, "org_id", "node_id", "--adopt")
	equal(t, "the exit code", result.Code, 1)
}

func loseFolder(t *testing.T, s *rig.Sluice) {
	rig.Must(t, os.RemoveAll(filepath.Join(s.Folder, "sluice-state")))
}

func inBothVersions(t *testing.T, test func(*testing.T, options)) {
	t.Parallel()
	for _, version := range []string{"v5", "v4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, options{Top: quickReplay, Bridge: `mqtt_ver = "` + version + `"`, Broker: []string{"log_type all", "log_dest stderr"}})
		})
	}
}

func TestASecondProcessTakesNothingFromARunningNode(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		s := rig.StartStack(t, o, "plant/#", `{"pattern": "robots/+/cmd", "priority": "high"}`)
		samples, device := listen(s), s.Device()
		before := len(s.Broker.Output())
		other := intruder(t, s, o, "robots/#")
		for round := range 3 { // as under a supervisor that starts it again
			device.Count("robots/r1/cmd", 1, 10*round, 10*round+10)
			wantRefusal(t, other.Run("run"), "another process is running as that node")
		}
		contains(t, "retiring it from there", other.Run("retire").Stderr, "stop it first")
		device.Count("robots/r1/cmd", 1, 30, 40)
		equal(t, "repeats", numbered(t, samples, "robots/r1/cmd", 40), 0)
		for line := range strings.Lines(s.Broker.Output()[before:]) {
			if strings.Contains(line, "New client connected") && strings.Contains(line, ":ingress:") && !strings.Contains(line, ":1009:1 ") {
				t.Errorf("a pool's session was touched: %s", line)
			}
		}
	})
}

func TestASecondProcessLeavesAStoppedNodesBacklog(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		s := rig.StartStack(t, o, `{"pattern": "plant/#", "priority": "high"}`)
		samples, device := listen(s), s.Device()
		s.Stop()
		device.Count("plant/a", 1, 0, 50)
		other := intruder(t, s, o, "robots/#")
		for range 2 {
			wantRefusal(t, other.Run("run"), `a message on "plant/a"`)
		}
		s.Start()
		equal(t, "repeats", numbered(t, samples, "plant/a", 50), 0)
		equal(t, "filters of the other process", strings.Count(s.Broker.Output(), "robots/#"), 0)
	})
}

func TestAFolderThatIsPointedAtAnotherBrokerClaimsAfresh(t *testing.T) {
	t.Parallel()
	s, trial := rig.StartStack(t, options{Top: quickReplay}, "plant/#"), rig.StartStack(t, options{}, "robots/#")
	s.Stop()
	trial.Stop()
	s.Device().Count("plant/a", 1, 0, 5)
	wantRefusal(t, trial.Run("run", "--broker", s.Broker.Address), `a message on "plant/a"`)
}

func TestALostFolderCarriesOn(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		s := rig.StartStack(t, o, "n")
		samples, device := listen(s), s.Device()
		s.Kill()
		loseFolder(t, s.Sluice)
		device.Count("n", 1, 0, 50)
		s.Start()
		device.Count("n", 1, 50, 60)
		equal(t, "repeats", numbered(t, samples, "n", 60), 0)
	})
}

func TestAdoptTakesWhatTheRowsDoNotExplain(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "n", "removed")
	samples, device := listen(s), s.Device()
	s.Stop()
	loseFolder(t, s.Sluice)
	s.SetPolicies("n")
	device.Count("n", 1, 0, 20)
	device.Send("removed", "x")
	wantRefusal(t, s.Run("run"), `a message on "removed"`)
	s.Start("run", "--adopt")
	equal(t, "repeats", numbered(t, samples, "n", 20), 0)
	rig.Until(t, "the unexplained message is dropped", func() bool { return len(s.Status().Drops) == 1 })
	s.Stop()
	s.Start()
	device.Count("n", 1, 20, 30)
	numbered(t, samples, "n", 30)
}

// With empty queues, a second process cannot be told from a node whose folder was lost.
func TestAProcessThatCarriedOnStopsAtAMessageThatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	o := options{Top: quickReplay, Bridge: "concurrent_client_limit = 1"}
	s := rig.StartStack(t, o, "plant/#")
	samples, device := listen(s), s.Device()
	s.Stop()
	other := intruder(t, s, o, "robots/#")
	other.Start()
	device.Count("plant/a", 1, 0, 20)
	wantRefusal(t, rig.Result{Code: other.Wait(), Stderr: other.Output()}, `a message on "plant/a"`)
	wantRefusal(t, other.Run("run"), `a message on "plant/a"`)
	s.Start()
	equal(t, "repeats", numbered(t, samples, "plant/a", 20), 0)
}

func TestWhatAnotherProcessLeftIsRemoved(t *testing.T) {
	t.Parallel()
	o := options{Top: quickReplay, Bridge: "concurrent_client_limit = 1", Broker: []string{"log_type all", "log_dest stderr"}}
	s := rig.StartStack(t, o, "plant/#", `{"pattern": "robots/+/cmd", "priority": "high"}`)
	samples, device := listen(s), s.Device()
	s.Stop()
	// It leaves one filter in the node's own session, and a stray session with a share of plant/#.
	other := intruder(t, s, o, "robots/#", `{"pattern": "plant/#", "qos": "0"}`)
	other.Start()
	other.Stop()
	before := len(s.Broker.Output())
	s.Start()
	device.Send("robots/r0/cmd", "the first may repeat")
	rig.Until(t, "the filter and the stray session are gone", func() bool {
		log := s.Broker.Output()[before:]
		return strings.Contains(log, ":1000:1 $share/sluice-local/robots/#") && strings.Contains(log, ":1001:1 (p5, c1")
	})
	s.AwaitStatus("robots/+/cmd", policy.Active, "")
	device.Count("robots/r1/cmd", 1, 0, 20)
	device.Count("plant/a", 1, 0, 20)
	equal(t, "repeats", numbered(t, samples, "robots/r1/cmd", 20)+numbered(t, samples, "plant/a", 20), 0)
	equal(t, "commands", countOn(samples.All(), "robots/r1/cmd"), 20)
}
