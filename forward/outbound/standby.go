package outbound

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Every node takes every command from the mesh, and on each broker one of them publishes. The others stand by: they keep
// each command until that node has reported it finished. So if it dies, the next has all that it had not published.

const (
	// A node that stands by keeps this share of the memory budget for each bridge. Past it the oldest go, which the publisher has in its spool.
	standbyShare = 8
	// reportLag is how much later than here a command may reach the publisher.
	reportLag = 2 * time.Second
	// maxFinished bounds the ids that wait to be reported, and those that were reported and have not come here.
	maxFinished = 1 << 20
)

// keep holds a batch while the outlet stands by.
func (o *Outlet) keep(high bool, batch *message.Batch) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	kept, routes := &o.kept[message.Priority(high)], o.routes.Load()
	for i := range batch.Messages {
		if m := &batch.Messages[i]; routes.Scope(o.origin).Decide(m).Fate != message.Filtered {
			kept.Push(m.AppendRecord(make([]byte, 0, m.RecordSize()), batch.ArrivalOf(i)))
			o.charge(m.RecordSize())
		}
	}
	for int64(o.bytes) > o.memory.Limit()/standbyShare && kept.Len() > 1 {
		o.charge(-len(kept.Pop()))
	}
}

func (o *Outlet) charge(bytes int) {
	o.bytes += bytes
	o.memory.Add(bytes)
}

// Finish notes that this node is done with a message. It never blocks for long.
func (o *Outlet) Finish(id uint64) {
	if !o.accompanied.Load() {
		return
	}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if len(o.finished) < maxFinished {
		o.finished = append(o.finished, id)
	}
	o.reports.Send()
}

// Reports receives when Finished has something.
func (o *Outlet) Reports() nudge.Chan { return o.reports }

// Finished returns the ids that have been finished here since the last call.
func (o *Outlet) Finished() (ids []uint64) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	ids, o.finished = o.finished, nil
	return ids
}

// Forget takes the publisher's report: some ids, and, unless it is negative, an age from which all is finished.
func (o *Outlet) Forget(ids []uint64, age time.Duration) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for _, id := range ids {
		if kept := o.dropQuery(id) || id&begunBit != 0 && o.markBegun(id&^begunBit); !kept && len(o.credits[0]) < maxFinished {
			o.credits[0][id]++
		}
	}
	settled := int64(math.MinInt64)
	if age >= 0 {
		settled = time.Now().Add(-age - reportLag).UnixNano()
		o.dropUnbegun(settled)
	}
	for i := range o.kept {
		for kept := &o.kept[i]; kept.Len() > 0 && (o.spend(kept.Items()[0].ID()) || kept.Items()[0].Arrived() < settled); {
			o.charge(-len(kept.Pop()))
		}
	}
	// What came before the last period began has gone by now, so a credit from then is for a command that never came here.
	if o.periodAt.UnixNano() < settled || o.periodAt.IsZero() {
		o.credits, o.periodAt = [2]map[uint64]int{{}, o.credits[0]}, time.Now()
	}
}

// MissedReports is for when a publisher's report shows that some before it have not come. The puts that were kept
// before a break in listening are let go: that node has them too, and may have published newer ones meanwhile.
func (s *Source) MissedReports(ctx context.Context, o *Outlet) {
	s.DoubtCallsSoFar(ctx, o)
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for i, l := range s.listeners {
		listening := cmp.Or(l.declared.Load().since, time.Now()).UnixNano()
		for kept := &o.kept[i]; kept.Len() > 0 && kept.Items()[0].Arrived() < listening; {
			o.charge(-len(kept.Pop()))
		}
	}
}

// spend takes one credit for an id, and reports whether there was one.
func (o *Outlet) spend(id uint64) bool {
	for _, credits := range o.credits {
		if count := credits[id]; count > 1 {
			credits[id]--
			return true
		} else if count == 1 {
			delete(credits, id)
			return true
		}
	}
	return false
}

// leaveOutReported removes from a batch what the last publisher has finished.
func (o *Outlet) leaveOutReported(batch *message.Batch) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	batch.Messages = slices.DeleteFunc(batch.Messages, func(m message.Message) bool { return o.spend(m.ID) })
}

// StandBy makes the outlet keep what comes from now on.
func (o *Outlet) StandBy() {
	o.mutex.Lock()
	o.since = time.Time{}
	o.mutex.Unlock()
	for i := range o.gates {
		o.gates[i].Lock()
		o.gates[i].open = false
		o.gates[i].Unlock()
	}
}

// Publish makes this node the publisher, first of all that the last one has not reported.
func (s *Source) Publish(o *Outlet) {
	o.mutex.Lock()
	o.since = time.Now()
	doubtUntil := o.doubtUntil
	o.mutex.Unlock()
	o.Counter.Lead()
	var doubtful []*call
	for i := len(o.gates) - 1; i >= 0; i-- { // slices.Backward would copy each gate, outside its lock
		o.gates[i].Lock()
		o.gates[i].doubtUntil = doubtUntil
		for _, record := range o.unfinished(i) {
			batch := message.Batch{Origin: o.origin, Messages: []message.Message{{Repeated: true}}, Arrived: time.Unix(0, record.Arrived())}
			record.Read(&batch.Messages[0])
			o.Intake.Receive(o.routes.Load(), &batch)
			s.Observe(&batch)
		}
		// After the puts, since a call waits only for those that are in the queue.
		for _, c := range o.removeUnbegun(i) {
			if o.gates[i].doubts(c) {
				doubtful = append(doubtful, c)
			} else {
				o.Finish(c.message.ID | begunBit)
				s.start(o, c)
			}
		}
		o.gates[i].open, o.gates[i].settledAt = true, time.Now().Add(reportLag)
		o.gates[i].Unlock()
	}
	for _, c := range doubtful {
		o.abandon(c)
	}
}

// unfinished empties what a priority has kept, and returns what was not reported. A command that a
// later one on its topic has overtaken was dropped by the publisher, under max_hz or in a stall.
func (o *Outlet) unfinished(priority int) (records []message.Record) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	overtakenBefore := map[string]int{}
	for kept := &o.kept[priority]; kept.Len() > 0; {
		record := kept.Pop()
		o.charge(-len(record))
		if o.spend(record.ID()) {
			overtakenBefore[string(record.Topic())] = len(records)
		} else {
			records = append(records, record)
		}
	}
	position := -1
	return slices.DeleteFunc(records, func(record message.Record) bool {
		position++
		return position < overtakenBefore[string(record.Topic())]
	})
}
