package node

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/sluice-bridge/sluice/internal/budget"
)

const (
	// Messages in flight get mostInFlight of memory, or one part in inFlightShare of a smaller cgroup limit.
	mostInFlight  = 64 << 20
	inFlightShare = 8
	// A reader keeps its processor while it waits in the kernel. That takes no CPU, so there are spare ones for the rest.
	spareProcessors = 6
)

// tuneRuntime sets the Go runtime up for the message path, unless its own variables say otherwise.
// It does so once, though a process that runs experiments starts many nodes.
var tuneRuntime = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // the message path makes no garbage, so a tighter heap costs it nothing
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareProcessors)
	}
	limitHeap()
})

// limitHeap has garbage collected sooner near the cgroup's limit. The rest of that is for Zenoh, and for the state files' pages.
func limitHeap() { _, _ = memlimit.Set(memlimit.WithRatio(0.7)) }

func newBudget() *budget.Budget {
	limit, err := memlimit.FromCgroup()
	if err != nil {
		return budget.New(mostInFlight)
	}
	return budget.New(int64(min(mostInFlight, limit/inFlightShare)))
}
