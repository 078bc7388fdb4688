// Package status writes a node's view of each policy back to the store.
package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
)

const (
	// heartbeat lets three reports be missed before the database counts the node as dead.
	heartbeat = 5 * time.Second
	// gap merges a burst of changes into few reports. The first change does not wait.
	gap = 50 * time.Millisecond
	// farewell is how long a stop waits for the store.
	farewell = 2 * time.Second
	// batchSize keeps a report well inside the database's statement timeout.
	batchSize = 5000
)

// Sink takes reports. *supabase.Store is one.
type Sink interface {
	Report(ctx context.Context, node int, report supabase.Report) (accepted bool, err error)
}

// Reporter keeps a Sink up to date with one node's statuses.
type Reporter struct {
	sink Sink
	node int
	log  *zap.Logger

	latest  atomic.Pointer[[]policy.Status]
	changed nudge.Chan
	failure atomic.Pointer[error]

	// Only Run uses the rest.
	run    string
	serial int64
	// stored is what the sink holds, by id. A nil entry is in doubt, and a nil map starts afresh.
	stored map[string][]policy.Status
}

// NewReporter returns a reporter with nothing to say yet.
func NewReporter(store Sink, node int, log *zap.Logger) *Reporter {
	r := &Reporter{sink: store, node: node, log: log, changed: nudge.New(), run: uuid.NewString()}
	r.latest.Store(new([]policy.Status))
	r.failure.Store(new(error))
	return r
}

// Set replaces the node's whole list. It never blocks.
func (r *Reporter) Set(statuses []policy.Status) {
	statuses = slices.Clone(statuses)
	r.latest.Store(&statuses)
	r.changed.Send()
}

// Err says why reports fail now, or is nil.
func (r *Reporter) Err() error { return *r.failure.Load() }

// Run reports until the context ends, and then tells the store that the node has stopped.
func (r *Reporter) Run(ctx context.Context) {
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = heartbeat/20, heartbeat
	for ctx.Err() == nil {
		done, err := r.step(ctx)
		if ctx.Err() != nil {
			break
		}
		r.note(err)
		if err != nil {
			nudge.Sleep(ctx, retry.NextBackOff())
			continue
		}
		retry.Reset()
		if done {
			nudge.Sleep(ctx, gap)
			r.changed.Wait(ctx, heartbeat)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if _, err := r.send(ctx, supabase.Report{Stopping: true}); err != nil {
		r.log.Warn("Supabase was not told that this node stops, so its rows keep their status until its heartbeat is missed", zap.Error(err))
	}
}

var errDropped = errors.New("the store had dropped this node's reports")

// step sends one report, and says whether that left nothing to send.
func (r *Reporter) step(ctx context.Context) (done bool, err error) {
	wanted := byID(*r.latest.Load())
	report, done := r.difference(wanted)
	accepted, err := r.send(ctx, report)
	switch {
	case err == nil && !accepted:
		r.stored = nil
		return false, fmt.Errorf("%w, so they are sent again: if this repeats, another process has node_id %d", errDropped, r.node)
	case report.Fresh && err != nil:
		return false, err
	case report.Fresh:
		r.stored = map[string][]policy.Status{}
	}
	if err != nil {
		wanted = nil // the report may have been stored all the same
	}
	for _, status := range report.Changed {
		r.stored[status.ID] = wanted[status.ID]
	}
	for _, id := range report.Gone {
		r.stored[id] = nil
		if err == nil {
			delete(r.stored, id)
		}
	}
	return done, err
}

// difference returns the next batch of what the sink lacks. An id's statuses are never
// split, or a row could be green by one bridge's status alone.
func (r *Reporter) difference(wanted map[string][]policy.Status) (report supabase.Report, whole bool) {
	report.Fresh = r.stored == nil
	full := func() bool { return len(report.Changed)+len(report.Gone) >= batchSize }
	for id := range r.stored {
		if wanted[id] == nil {
			if full() {
				return report, false
			}
			report.Gone = append(report.Gone, id)
		}
	}
	for id, statuses := range wanted {
		if !slices.Equal(statuses, r.stored[id]) {
			if full() {
				return report, false
			}
			report.Changed = append(report.Changed, statuses...)
		}
	}
	return report, true
}

func (r *Reporter) send(ctx context.Context, report supabase.Report) (accepted bool, err error) {
	r.serial++
	report.Run, report.Serial = r.run, r.serial
	return r.sink.Report(ctx, r.node, report)
}

// note keeps the outcome for Err, and logs it if it differs from the last.
func (r *Reporter) note(err error) {
	switch last := *r.failure.Swap(&err); {
	case err == nil && last != nil:
		r.log.Info("Status reaches Supabase again")
	case err != nil && (last == nil || last.Error() != err.Error()):
		r.log.Warn("Status does not reach Supabase; forwarding goes on", zap.Error(err))
	}
}

// byID groups statuses, each group in the order of its bridges.
func byID(statuses []policy.Status) map[string][]policy.Status {
	groups := make(map[string][]policy.Status, len(statuses))
	for _, status := range statuses {
		// PostgreSQL refuses a NUL, and would refuse the whole report with it.
		status.Detail = strings.ReplaceAll(status.Detail, "\x00", "\uFFFD")
		groups[status.ID] = append(groups[status.ID], status)
	}
	for _, group := range groups {
		slices.SortStableFunc(group, func(a, b policy.Status) int { return strings.Compare(a.Bridge, b.Bridge) })
	}
	return groups
}
