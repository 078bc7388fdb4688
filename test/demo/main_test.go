package main

import (
	"net"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

func TestTheDemoShowsTheFleetAndLeavesNothingRunning(t *testing.T) {
	sluice := rig.Build(t, "./cmd/sluice")
	demo := rig.Start(t, exec.Command(rig.Build(t, "./test/demo"), "-sluice", sluice))
	shows := func(text string) {
		t.Helper()
		rig.Until(t, "the demo shows "+text, func() bool { return strings.Contains(demo.Output(), text) })
	}
	shows("/fleet/agv_1/battery sensor_msgs/msg/BatteryState")
	shows("/fleet/agv_3/pose geometry_msgs/msg/PoseStamped")
	file := regexp.MustCompile(`SLUICE_CONFIG=(\S+)`).FindStringSubmatch(demo.Output())[1]
	rig.Must(t, exec.Command(sluice, "pub", "--config", file, "robots/r1/hello", "it works").Run())
	shows("robots/r1/hello it works")
	shows(`robots/agv-1/position {"x": 2, "y": 3}`)
	shows(`, "charge": `) // only the call's answer has it

	demo.Signal(syscall.SIGINT)
	if code := demo.Wait(); code != 0 {
		t.Errorf("the exit code is %d", code)
	}
	for _, address := range regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(demo.Output(), -1) {
		if conn, err := net.Dial("tcp", address); err == nil {
			t.Errorf("%s still answers", conn.RemoteAddr())
			_ = conn.Close()
		}
	}
}
