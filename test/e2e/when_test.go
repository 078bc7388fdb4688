package e2e

import (
	"net/http"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

func TestARowsWhenComesBeforeItsCap(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "pose/+", "max_hz": 2, "when": {"fix": true}}`, "#")
	samples, device := listen(s), s.Device()
	// The cap ends a burst on its newest value, which must be the newest that passed.
	for _, payload := range []string{`{"fix": false}`, `{"fix": true, "x": 1}`, `{"fix": true, "x": 2}`, `{"x": 3}`, "offline", `{"fix": tr`} {
		device.Send("pose/r1", payload)
	}
	equal(t, "the drops", s.Settled("pose/+", 6).Dropped, map[string]uint64{"filtered": 3, "invalid_payload": 1})
	equal(t, "the samples", samples.Lines(2), []string{`pose/r1 {"fix": true, "x": 1}`, `pose/r1 {"fix": true, "x": 2}`})

	contains(t, "explain with a payload", s.Run("explain", "pose/r1", `{"fix": 0}`).Stdout, "not forwarded", `"fix" must be true`, "filtered")
	contains(t, "explain without one", s.Run("explain", "pose/r1").Stdout, `forwarded under pose/+, when {"fix":true}`)
	for row, want := range map[string]string{
		`{"pattern": "a", "when": {"fix": {"exist": true}}}`:     "cannot be compared",
		`{"pattern": "a", "when": "fix"}`:                        "an object of paths",
		`{"pattern": "a", "when": {"fix": 1}, "action": "deny"}`: "cannot stand on a deny",
	} {
		_, answer := s.Request(http.MethodPost, "/api/v1/policies", row)
		contains(t, "the refusal", answer, want, `"field":"when"`)
	}
	_, answer := s.Request(http.MethodPatch, "/api/v1/policies/"+s.Rows()[0].ID, `{"max_hz": 3}`)
	contains(t, "the row after an edit of another field", answer, `"when":{"fix":true}`)
}

func TestAFilteredMessageLeavesTheCachedValue(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, `{"pattern": "mode/+", "retained": "cache", "when": {".": ["AUTO", "MANUAL"]}}`)
	peer, device := s.Peer(), s.Device()
	device.Retain("mode/r1", "AUTO")
	device.Retain("mode/r1", "booting")
	device.Retain("mode/r2", "AUTO")
	device.Retain("mode/r2", "")
	s.Settled("mode/+", 4)
	s.Stop()
	s.Start()
	s.AwaitStatus("mode/+", "active", "")
	rig.Until(t, "the cache answers", func() bool { return len(peer.Values("mode/*")) > 0 })
	equal(t, "the values after a reload", peer.Values("mode/*"), map[string]string{"mode/r1": "AUTO"})
}
