package outbound

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// A node that stands by keeps each call until the publisher reports that it has answered. So a caller hears back if that node dies.

// The publisher reports a call twice: its id with begunBit set as it begins, and the plain id once it has answered.
const begunBit = 1 << 63

// ask starts a call or, on a node that stands by, keeps it until the publisher has answered.
func (s *Source) ask(o *Outlet, c *call) {
	c.message.ID &^= begunBit
	g := &o.gates[message.Priority(c.row.High)]
	g.Lock()
	begun, doubtful, unsettled := false, false, c.arrived.Before(g.settledAt)
	switch {
	case !g.open:
		o.keepCall(c)
	case unsettled && o.reportedCall(c.message.ID):
		c.query.release()
	case unsettled && g.doubts(c):
		doubtful = true
	default:
		begun = true
		o.Finish(c.message.ID | begunBit) // under the gate, so that it is in the last report of a node that stands down
	}
	g.Unlock()
	if begun {
		s.start(o, c)
	} else if doubtful {
		o.abandon(c)
	}
}

// DoubtCalls notes that another node may have begun on any call from before a time, with no report. This one then fails it.
func (o *Outlet) DoubtCalls(before time.Time) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.doubtUntil = max(o.doubtUntil, before.UnixNano())
}

// DoubtCallsSoFar is DoubtCalls for every call that is in the mesh by now.
func (s *Source) DoubtCallsSoFar(ctx context.Context, o *Outlet) {
	_ = s.sync(ctx) // a link that fails brings nothing more
	o.DoubtCalls(time.Now())
}

func (g *gate) doubts(c *call) bool { return c.came < g.doubtUntil }

// reportedCall reports whether the last publisher has begun on a call, and takes its credits.
func (o *Outlet) reportedCall(id uint64) bool {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.spend(id)
	return o.spend(id | begunBit)
}

// keepCall lets go of a call that the publisher has answered already, or for which there is no room.
func (o *Outlet) keepCall(c *call) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	id := c.message.ID
	if o.spend(id) || !o.keptCalls.add(c) {
		o.spend(id | begunBit)
		c.query.release()
		return
	}
	c.begun = o.spend(id | begunBit)
	o.queries[id] = append(o.queries[id], c)
	c.timer = time.AfterFunc(c.timeout()+time.Second, func() { o.expire(c) })
}

// expire fails a kept call that the publisher has not reported in time. A node that
// still stands by gives the next publisher a second to do that, so that only one replies.
func (o *Outlet) expire(c *call) {
	o.mutex.Lock()
	defers := o.since.IsZero() && !c.overdue && slices.Contains(o.queries[c.message.ID], c)
	if defers {
		c.overdue = true
		c.timer.Reset(time.Second)
	}
	kept := !defers && o.removeQuery(c)
	o.mutex.Unlock()
	if kept {
		o.abandon(c)
	}
}

// abandon fails a call whose publisher has gone, and tells the nodes that keep it too.
func (o *Outlet) abandon(c *call) {
	c.end(nil, errPublisherGone)
	if o.Publishing() {
		o.Finish(c.message.ID)
	}
}

// removeQuery reports whether a call was kept. It needs the mutex.
func (o *Outlet) removeQuery(c *call) bool {
	id := c.message.ID
	at := slices.Index(o.queries[id], c)
	if at < 0 {
		return false
	}
	c.timer.Stop()
	o.keptCalls.remove(c)
	o.queries[id] = slices.Delete(o.queries[id], at, at+1)
	if len(o.queries[id]) == 0 {
		delete(o.queries, id)
	}
	return true
}

// dropQuery lets go of a call that the publisher has answered, and reports whether one was kept. It needs the mutex.
func (o *Outlet) dropQuery(id uint64) bool {
	if len(o.queries[id]) == 0 {
		return false
	}
	c := o.queries[id][0]
	o.removeQuery(c)
	c.query.release()
	return true
}

// markBegun notes that the publisher has begun on a call, and reports whether one was kept. It needs the mutex.
func (o *Outlet) markBegun(id uint64) bool {
	at := slices.IndexFunc(o.queries[id], func(c *call) bool { return !c.begun })
	if at >= 0 {
		o.queries[id][at].begun = true
	}
	return at >= 0
}

// dropUnbegun lets go of the calls from before a time that the publisher has not reported at all. It had
// answered them before it knew of this node. It needs the mutex.
func (o *Outlet) dropUnbegun(before int64) {
	for id, calls := range o.queries {
		if !calls[0].begun && calls[0].arrived.UnixNano() < before {
			o.dropQuery(id)
		}
	}
}

// removeUnbegun removes the calls of a priority that the last publisher had not begun on, and returns them, oldest first.
func (o *Outlet) removeUnbegun(priority int) (calls []*call) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	all := slices.Concat(slices.Collect(maps.Values(o.queries))...)
	slices.SortStableFunc(all, func(a, b *call) int { return a.arrived.Compare(b.arrived) })
	for _, c := range all {
		if !c.begun && message.Priority(c.row.High) == priority {
			o.removeQuery(c)
			calls = append(calls, c)
		}
	}
	return calls
}

// stop lets go of the kept calls, which the publisher still has.
func (o *Outlet) stop() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for _, c := range slices.Concat(slices.Collect(maps.Values(o.queries))...) {
		o.removeQuery(c)
		c.query.release()
	}
}
