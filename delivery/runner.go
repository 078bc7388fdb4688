package delivery

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// lastCall is how long a queue that is stopping waits for confirmations, before it spools what is left.
const lastCall = time.Second

// Store is a Disk that can be written.
type Store interface {
	Disk
	Commit(*spool.Change) spool.Result
}

// Runner drives a Queue with the real clock and disk. It is safe for concurrent use.
//
// Whoever adds messages also takes the next step, so a message needs no further thread to be
// sent. Run steps when time passes or a sink reports, and commits on a goroutine of its own.
type Runner struct {
	sinks [lanes]Sink
	store Store

	wake, write nudge.Chan
	wrote       func()

	mutex   sync.Mutex
	queue   *Queue
	room    sync.Cond // there has been a step, so a lane may no longer be full
	wakeAt  time.Time // when Run steps next
	stopped bool
}

// NewRunner returns a runner for a new queue, whose Disk is store. A sink sends to
// wake when it has news. Wrote is called after each write, which may change Problem.
func NewRunner(options Options, store Store, wake nudge.Chan, wrote func()) *Runner {
	options.Disk = store
	r := &Runner{sinks: options.Sinks, store: store, wake: wake, write: nudge.New(), wrote: wrote, queue: NewQueue(options)}
	r.room.L = &r.mutex
	return r
}

// SetRoutes is Queue.SetRoutes.
func (r *Runner) SetRoutes(routes *Routes) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.queue.SetRoutes(routes, time.Now())
	r.wake.Send()
}

// Add is Queue.Add. It then waits while a lane that it used is full, which is the back-pressure on the source.
func (r *Runner) Add(batch *message.Batch, rows []*Row) {
	r.mutex.Lock()
	if r.stopped {
		r.mutex.Unlock()
		batch.Receipt.Hold() // for good, so the source keeps the messages
		return
	}
	used := r.queue.Add(batch, rows, batch.Arrived)
	full := func() bool {
		return !r.stopped && (used[BestEffort] && r.queue.Full(BestEffort) || used[Confirmed] && r.queue.Full(Confirmed))
	}
	r.step()
	wait := full()
	r.mutex.Unlock()
	r.flush()
	if wait {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		for full() {
			r.room.Wait()
		}
	}
}

// WhenIdle calls decide unless a message on a topic is queued, and adds the batch that
// decide returns, if any. Nothing else is added in between.
func (r *Runner) WhenIdle(bridge string, topic []byte, decide func() (*message.Batch, []*Row)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.stopped || r.queue.Full(Confirmed) || r.queue.Has(bridge, topic) {
		return
	}
	if batch, rows := decide(); batch != nil {
		r.queue.Add(batch, rows, time.Now())
		r.wake.Send()
	}
}

// Admit reports whether a message of a row may be sent past the queue now, and counts it against the row's max_hz if so.
// It waits for what its topic has queued.
func (r *Runner) Admit(ctx context.Context, row *Row, m *message.Message) (bool, error) {
	r.mutex.Lock()
	queued := r.queue.Has(row.origin.Bridge, m.Topic)
	r.mutex.Unlock()
	if queued {
		if err := r.Flush(ctx); err != nil {
			return false, err
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return !r.queue.caps(row) || r.queue.lanes[r.queue.laneFor(row, m, slotOf(m.Topic))].limiter.admit(row, m, time.Now()), nil
}

// Empty is Queue.Empty.
func (r *Runner) Empty() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.queue.Empty()
}

// Holds is Queue.Holds.
func (r *Runner) Holds(id LaneID) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.queue.Holds(id)
}

// Stranded reports whether a lane has messages, and no link for them.
func (r *Runner) Stranded() bool {
	for id := range lanes {
		if r.sinks[id].Link() == nil && r.Holds(id) {
			return true
		}
	}
	return false
}

// SetPatient is Queue.SetPatient.
func (r *Runner) SetPatient(patient bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.queue.SetPatient(patient)
}

// Spooled is Queue.Spooled.
func (r *Runner) Spooled() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.queue.Spooled()
}

// CatchUp is Queue.CatchUp.
func (r *Runner) CatchUp(id LaneID, note *Note) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.queue.CatchUp(id, note)
}

// Flush returns once all that the queue has now has been confirmed or shed.
func (r *Runner) Flush(ctx context.Context) error {
	defer context.AfterFunc(ctx, r.wake.Send)()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	barrier := r.queue.Barrier()
	r.wake.Send()
	for !r.queue.Passed(barrier) {
		if r.stopped || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), context.Canceled)
		}
		r.room.Wait()
	}
	return nil
}

// Problem is Queue.Problem.
func (r *Runner) Problem() (problem, damage error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.queue.Problem()
}

// ParkedBytes is how much of the spool holds parked messages.
func (r *Runner) ParkedBytes() int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.queue.backlog.parkedBytes
}

// step needs the mutex. The caller flushes once it has unlocked that.
func (r *Runner) step() {
	if next := r.queue.Step(time.Now()); next.Before(r.wakeAt) {
		r.wakeAt = next
		r.wake.Send()
	}
	r.announce()
}

// announce tells the writer and the sources what a step has changed for them.
func (r *Runner) announce() {
	if r.queue.WriteReady() {
		r.write.Send()
	}
	r.room.Broadcast()
}

func (r *Runner) flush() {
	for _, sink := range r.sinks {
		sink.Flush()
	}
}

// Run delivers until ctx ends, and then until all is confirmed or on the disk. What is neither is never acknowledged.
func (r *Runner) Run(ctx context.Context) {
	var writer sync.WaitGroup
	writer.Go(r.commit)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for stop, done := ctx.Done(), false; !done; {
		select {
		case <-r.wake:
		case <-timer.C:
		case <-stop:
			stop = nil
		}
		r.mutex.Lock()
		if stop == nil && !r.stopped {
			r.stopped = true
			r.queue.Stop(time.Now().Add(lastCall))
		}
		r.wakeAt = r.queue.Step(time.Now())
		done = r.queue.Done(time.Now())
		timer.Reset(time.Until(r.wakeAt))
		r.announce()
		r.mutex.Unlock()
		r.flush()
	}
	close(r.write)
	writer.Wait()
}

// commit writes to the disk, so that a slow sync holds up only what depends on it.
func (r *Runner) commit() {
	for range r.write {
		r.mutex.Lock()
		change := r.queue.TakeWrite()
		r.mutex.Unlock()
		if change == nil {
			continue
		}
		result := r.store.Commit(change)
		r.mutex.Lock()
		r.queue.Written(result, time.Now())
		r.mutex.Unlock()
		r.wake.Send()
		r.wrote()
	}
}
