package view

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/test/rig"
)

func check[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func openRedis(t *testing.T, url, org string) transport.Backend {
	t.Helper()
	backend, err := transport.NewRedis(func() (string, error) { return url, nil }, org)
	rig.Must(t, err)
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

// onBothBackends runs a test in memory and on Redis.
func onBothBackends(t *testing.T, test func(*testing.T, transport.Backend)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, transport.NewMemory())
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, openRedis(t, rig.StartRedis(t).URL, "org"))
	})
}
