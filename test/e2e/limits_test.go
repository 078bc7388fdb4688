package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/console"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// The limits section of the benchmark has the full sizes.
func TestATenthOfTheMostRowsFitUnderACap(t *testing.T) {
	t.Parallel()
	const count, limit = policy.MaxRows / 10, 160
	rows := rig.DeviceRows(count)
	s := rig.NewStack(t, rig.StackOptions{}, rows[1:]...)
	s.Program = rig.BuildAsShipped(t, "./cmd/sluice") // the race detector multiplies memory
	s.Cap(limit)
	fits := func(when string) {
		t.Helper()
		if peak := s.Memory("VmHWM"); peak > limit {
			t.Errorf("%s the node has taken %.0f MiB, want at most %d", when, peak, limit)
		}
	}
	s.Launch()
	s.AwaitActive(count - 1)
	for range 8 {
		s.Stall("/policies")
	}
	if status, answer := s.Request(http.MethodPost, "/api/v1/policies", `{"pattern": "`+rows[0]+`"}`); status != http.StatusCreated {
		t.Fatalf("adding a row: %d %s", status, answer)
	}
	s.AwaitActive(count)
	fits("across an edit, with stalled readers,")

	s.Kill()
	rig.Write(t, s.Folder, "policies.json", "not JSON")
	s.Launch()
	s.AwaitActive(count)
	listed := s.Rows()
	equal(t, "the rows of the last good set", len(listed), count)
	equal(t, "the last of them", listed[count-1].Pattern, rows[0])
	samples := s.Peer().Collect("**", zenoh.Live)
	s.Device().Send(rig.DeviceTopic(count-1, "pose"), "here")
	samples.Await(1)
	fits("after a restart")
}

func TestTooManyRowsAreRefusedUndecoded(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, rig.StackOptions{}, "a")
	s.Program = rig.BuildAsShipped(t, "./cmd/sluice")
	s.Start()
	rows, before := "["+strings.Repeat("{},", 5*policy.MaxRows)+"{}]", s.Memory("VmHWM")
	const refusal = "more than 200000 rows"
	if status, answer := s.Request(http.MethodPost, "/api/v1/policies", rows); status != http.StatusBadRequest || !strings.Contains(answer, refusal) {
		t.Errorf("the API answered %d %s", status, answer)
	}
	forOneWrite := "[" + strings.Repeat("{},", console.MaxSaves) + "{}]"
	if status, answer := s.Request(http.MethodPost, "/api/v1/policies", forOneWrite); status != http.StatusBadRequest || !strings.Contains(answer, "send them in parts") {
		t.Errorf("the API answered %d %.200s", status, answer)
	}
	if result := s.Run("policy", "apply", rig.Write(t, s.Folder, "many.json", rows)); result.Code == 0 || !strings.Contains(result.Stderr, refusal) {
		t.Errorf("the command gave %+v", result)
	}
	rig.Write(t, s.Folder, "policies.json", rows)
	s.AwaitHealth(report.Store, refusal)
	// Decoding only as many as a store holds would take 73 MiB.
	if grown := s.Memory("VmHWM") - before; grown > 64 {
		t.Errorf("refusing them took %.0f MiB", grown)
	}
}
