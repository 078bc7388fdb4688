package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestASlowLinkCarriesEachMessageOnce(t *testing.T) {
	t.Parallel()
	const size = 6 << 20 // more than the sockets hold, so the put waits for several seconds
	s := rig.StartStack(t, options{Top: quickReplay}, "#")
	samples, device := listen(s), s.Device()
	s.MeshLink.Throttle(600_000)
	device.Send("large", strings.Repeat("x", size))
	device.Count("n", 1, 0, 50)
	equal(t, "repeats", numbered(t, samples, "n", 50), 0)
	s.Settled("#", 51)
	if carried := s.MeshLink.Carried(); countOn(samples.All(), "large") != 1 || carried > size+size/20 {
		t.Errorf("the large message came %d times, and the link carried %d bytes", countOn(samples.All(), "large"), carried)
	}
}

func TestAFrozenSubscriberCostsNoLinkAndNoRepeat(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Broker: []string{rig.Roomy}}, "n/#")
	samples, device, topic := listen(s), s.Device(), "n/"+strings.Repeat("x", 4000)
	rig.StartSubscriber(t, s.Router.Address, "n/**").Freeze()
	device.Count(topic, 1, 0, 4000)
	equal(t, "repeats", numbered(t, samples, topic, 4000), 0)
	if log := s.Output(); strings.Contains(log, "was cut") || strings.Contains(log, "access_control") {
		t.Errorf("Sluice gave up its link:\n%s", log)
	}
}

func TestADiskThatTheSpoolFilledIsGivenBack(t *testing.T) {
	t.Parallel()
	disk := rig.NewSmallDisk(t, 24<<20)
	s := rig.StartStack(t, options{Top: fmt.Sprintf("%s\nstate_dir = '%s/state'", quickReplay, disk.Path), Broker: []string{rig.Roomy}},
		"bulk/#", `{"pattern": "exact", "qos": "0/1/2"}`, `{"pattern": "capped", "max_hz": 0.001}`)
	samples, device, topic := listen(s), s.Device(), "bulk/"+strings.Repeat("x", 8000)
	device.Count("capped", 1, 0, 2) // so that the spool's file is never quite empty
	s.MeshLink.Silence()
	device.Count(topic, 1, 0, 4000)
	s.AwaitHealth(report.Disk, "is full")
	if spooled, used := s.Status().Spool.Bytes, disk.Used(); spooled < 16<<20 || used > spooled+spooled/10 {
		t.Errorf("the spool counts %d bytes, and the disk holds %d", spooled, used)
	}
	s.MeshLink.Restore()
	numbered(t, samples, topic, 4000)
	rig.Until(t, "the space is free again", func() bool { return disk.Used() < 6<<20 })
	s.AwaitHealth(report.Disk, "")
	device.Count("exact", 2, 0, 20)
	numbered(t, samples, "exact", 20)
}

func TestLargeMessagesStayWithinTheMemoryBudget(t *testing.T) {
	t.Parallel()
	var outputs []string
	for n := range 64 {
		outputs = append(outputs, fmt.Sprintf(`{"type": "std_msgs/msg/String", "format": "text", "topic": "copy%d"}`, n))
	}
	s := rig.NewStack(t, options{Top: quickReplay, Broker: []string{rig.Roomy}})
	s.SetPolicies("a", `{"pattern": "b", "priority": "high"}`, `{"pattern": "ros", "ros2": [`+strings.Join(outputs, ",")+`]}`)
	s.Configure("%s\nbridges = [{server = %q}]\nzenoh.connect = ['tcp/%s']", quickReplay, s.Broker.Address, s.Router.Address)
	s.Program = rig.BuildAsShipped(t, "./cmd/sluice") // the race detector multiplies memory
	s.Start()
	device, payload := s.Device(), strings.Repeat("x", 16<<20)
	device.Send("ros", payload)
	for range 4 {
		for qos := range byte(2) {
			device.Post(bridge.Publication{Topic: "a", Payload: []byte(payload), QoS: qos})
			device.Post(bridge.Publication{Topic: "b", Payload: []byte(payload), QoS: qos})
		}
	}
	equal(t, "what the last output has published", s.Settled("ros", 1).Outputs[63].Published, 1)
	s.Settled("a", 8)
	s.Settled("b", 8)
	if peak := s.Memory("VmHWM"); peak > 512 {
		t.Errorf("Sluice took %.0f MiB", peak)
	}
}
