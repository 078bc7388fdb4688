package view

import (
	"math"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestTheChartKeepsThePastOfANodeThatHasGone(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		start := time.Now().Add(-time.Minute).Truncate(time.Second)
		// run has a new process of a node receive 100 messages a second, out of step with the other.
		run := func(node, from, to int) {
			rig.Must(t, backend.Announce(t.Context(), node))
			meter := traffic.NewMeter(backend, node)
			for second := from; second <= to; second++ {
				at := start.Add(time.Duration(second)*time.Second + time.Duration(node)*300*time.Millisecond)
				meter.Advance(at, []report.Account{{PolicyID: "p", Received: uint64(100 * (second - from))}}, 0)
			}
			rig.Must(t, meter.Post(t.Context()))
		}
		received := func() (rates []float64) {
			points, err := New(backend).Rates(t.Context())
			rig.Must(t, err)
			for _, point := range points {
				rates = append(rates, math.Round(point.Received))
			}
			return rates
		}
		newNode(backend, 1).post(t)
		run(1, 0, 8)
		run(2, 0, 3)
		rig.Must(t, backend.Leave(t.Context(), 2))
		check(t, "once it has stopped", received(), []float64{200, 200, 200, 100, 100, 100, 100, 100})
		run(2, 6, 8)
		check(t, "once it is back", received(), []float64{200, 200, 200, 100, 100, 100, 200, 200})
	})
}
