// Package e2e tests the shipped binary between a real Mosquitto and a real Zenoh router.
package e2e

import (
	"flag"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

type options = rig.StackOptions

// quickReplay keeps the wait for subscribers short. The tests' own are back long before Sluice.
const quickReplay = `replay_delay = "200ms"`

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them can run at once than there are cores.
	_ = flag.Set("test.parallel", "6")
	os.Exit(m.Run())
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		t.Fatalf("%s (-want +got):\n%.3000s", what, difference)
	}
}

func contains(t *testing.T, what, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Fatalf("%s lacks %q:\n%.3000s", what, want, got)
		}
	}
}

func listen(s *rig.Stack) *rig.Samples { return s.Peer().Collect("**", zenoh.Live) }

// numbered checks that the numbers up to count arrive on a key with none missing and the first
// sight of each in order, and returns how many were repeats.
func numbered(t *testing.T, samples *rig.Samples, key string, count int) (repeats int) {
	t.Helper()
	next, read := 0, 0
	for next < count {
		all := samples.Await(read + 1)
		for _, sample := range all[read:] {
			switch n, _ := strconv.Atoi(sample.Payload); {
			case sample.Key != key:
			case n > next:
				t.Fatalf("on %s, %d came before %d", key, n, next)
			case n == next:
				next++
			default:
				repeats++
			}
		}
		read = len(all)
	}
	return repeats
}

func countOn(samples []rig.Sample, key string) (count int) {
	for _, sample := range samples {
		if sample.Key == key {
			count++
		}
	}
	return count
}
