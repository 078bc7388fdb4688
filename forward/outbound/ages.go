package outbound

import (
	"math"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

const (
	// A delay under leastDelay is taken for none.
	leastDelay = 100 * time.Millisecond
	// A delay that holds steady for steadyTime is a clock that was set, and no queue.
	steadyTime = 5 * time.Second
	// drift is by how much two clocks may run apart: one part in a thousand.
	drift     = 1000
	maxClocks = 4096
)

// ages tells how long a sample has been on its way, as it is after a stalled link or a pause of this process.
//
// Its timestamp is by another machine's clock, which may be wrong by any amount. So what counts is
// how much later a sample is than the promptest one from that clock.
type ages struct {
	start  time.Time
	clocks map[uint64]*clock
	last   *clock // most samples have the same as the one before
}

// A lag is the difference between a sample's arrival and its timestamp, at some time.
type lag struct{ length, at time.Duration }

type clock struct {
	id          uint64
	least, late lag
}

func (a *ages) delay(arrival *mesh.Arrival, now time.Time) time.Duration {
	if arrival.Time == 0 {
		return 0
	}
	c := a.last
	if c == nil || c.id != arrival.Clock {
		c = a.clocks[arrival.Clock]
	}
	if a.clocks == nil || c == nil && len(a.clocks) == maxClocks {
		a.start, a.clocks = now, map[uint64]*clock{}
	}
	at := now.Sub(a.start)
	this := lag{at - time.Duration(arrival.Time>>32)*time.Second - time.Duration(arrival.Time&math.MaxUint32*1e9>>32), at}
	if c == nil {
		c = &clock{id: arrival.Clock, least: this}
		a.clocks[arrival.Clock] = c
	}
	a.last = c
	delay := this.length - c.least.length - (at-c.least.at)/drift
	switch {
	case delay < leastDelay:
		c.late = lag{}
		if delay < 0 {
			c.least = this
		}
		return 0
	case (this.length - c.late.length).Abs() > leastDelay:
		c.late = this
	case at-c.late.at >= steadyTime:
		c.least = this
		return 0
	}
	return delay.Truncate(leastDelay)
}
