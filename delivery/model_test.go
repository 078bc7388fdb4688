package delivery

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

var seeds = flag.Int("seeds", 400, "how many runs of the model")

const stepsInARun = 400

// explore takes seeded steps in any order, with a crash after any of them, and returns the first broken promise.
func explore(seed uint64, plant func(*world)) error {
	random := rand.New(rand.NewPCG(seed, 0))
	w := newWorld(&stream{topic: "plain"}, &stream{topic: "mixed"}, &stream{topic: "slow", maxHz: 0.5}, &stream{topic: "fast", maxHz: 20})
	plant(w)
	lane := func() LaneID { return LaneID(random.IntN(int(lanes))) }
	anyStream := func() *stream { return w.streams[random.IntN(len(w.streams))] }
	moves := []struct {
		weight int
		move   func()
	}{
		{20, func() {
			s, qos, size := anyStream(), byte(random.IntN(2)), 0
			if s.topic == "plain" {
				qos = 1
			}
			if random.IntN(6) == 0 {
				size = random.IntN(largestPayload)
			}
			w.publish(s, qos, size)
		}},
		{15, func() { w.read(1+random.IntN(largestRead), message.Window(random.IntN(3))) }},
		{25, w.step},
		{15, func() { w.carry(lane(), 1+random.IntN(8)) }},
		{10, func() { w.echo(lane()) }},
		{20, w.advanceDisk},
		{5, func() { w.connection.acknowledge() }},
		{10, func() { w.now = w.now.Add(time.Duration(random.IntN(1<<random.IntN(12))) * time.Millisecond) }},
		{3, w.round},
		{3, func() { w.connect(lane()) }},
		// The faults. Each run has only some kinds, so that the checks are strict about the others.
		{2, func() { w.cut(lane()) }},
		{2, w.crash},
		{1, w.stop},
		{1, func() { w.disk.broken = random.IntN(3) == 0 }},
		{1, func() { w.disk.room = random.IntN(6) }},
		{2, func() { anyStream().broken = random.IntN(2) == 0; w.applyRoutes() }},
		{1, func() { w.streams[3].maxHz = []float64{0, 1, 20}[random.IntN(3)]; w.applyRoutes() }},
	}
	const firstFault = 10
	var deck []func()
	for i, m := range moves {
		if i < firstFault || random.IntN(2) == 0 {
			for range m.weight {
				deck = append(deck, m.move)
			}
		}
	}
	for step := range stepsInARun {
		deck[random.IntN(len(deck))]()
		if w.violation != nil {
			return fmt.Errorf("seed %d, step %d: %w", seed, step, w.violation)
		}
	}
	w.heal()
	if w.violation != nil {
		return fmt.Errorf("seed %d, at the end: %w", seed, w.violation)
	}
	return nil
}

func TestTheQueueKeepsItsPromisesInEveryOrder(t *testing.T) {
	failures := 0
	for seed := uint64(0); seed < uint64(*seeds) && failures < 10; seed++ {
		if err := explore(seed, func(*world) {}); err != nil {
			t.Error(err)
			failures++
		}
	}
}

// A test that cannot fail proves nothing.
func TestTheModelCatchesPlantedFaults(t *testing.T) {
	for finding, plant := range map[string]func(*world){
		"was acknowledged and lost": func(w *world) { w.ackEarly = true },
		"slow went from":            func(w *world) { w.forgetSpoolOrder = true },
	} {
		caught := false
		for seed := uint64(0); seed < 400 && !caught; seed++ {
			err := explore(seed, plant)
			caught = err != nil && strings.Contains(err.Error(), finding)
		}
		if !caught {
			t.Errorf("no run says %q", finding)
		}
	}
}
