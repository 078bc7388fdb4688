package status

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
)

type sinkFunc func(context.Context, supabase.Report) (bool, error)

func (f sinkFunc) Report(ctx context.Context, _ int, report supabase.Report) (bool, error) {
	return f(ctx, report)
}

// run returns a function that stops the reporter, which the test's end also does.
func run(t testing.TB, reporter *Reporter) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { reporter.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func active(number int, bridge string) policy.Status {
	id := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, number)).String()
	return policy.Status{Kind: policy.KindPolicy, ID: id, Rev: 1, Bridge: bridge, State: policy.Active}
}

func TestOnlyChangesAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := make(chan supabase.Report, 100)
		reporter := NewReporter(sinkFunc(func(_ context.Context, report supabase.Report) (bool, error) {
			report.Run, report.Serial = "", 0
			reports <- report
			return true, nil
		}), 1, zap.NewNop())
		want := func(want supabase.Report, within time.Duration) {
			t.Helper()
			asked := time.Now()
			if diff := cmp.Diff(want, <-reports); diff != "" || time.Since(asked) > within {
				t.Errorf("after %v: %s", time.Since(asked), diff)
			}
		}
		stop := run(t, reporter)
		want(supabase.Report{Fresh: true}, 0)
		main, yard, other := active(1, "main"), active(1, "yard"), active(2, "main")
		reporter.Set([]policy.Status{yard, main})
		want(supabase.Report{Changed: []policy.Status{main, yard}}, gap)
		reporter.Set([]policy.Status{main, other, yard})
		want(supabase.Report{Changed: []policy.Status{other}}, gap)
		want(supabase.Report{}, gap+heartbeat)
		reporter.Set([]policy.Status{yard})
		want(supabase.Report{Changed: []policy.Status{yard}, Gone: []string{other.ID}}, gap)
		stop()
		want(supabase.Report{Stopping: true}, 0)
	})
}

func TestBatchesKeepARowsBridgesTogether(t *testing.T) {
	var all []policy.Status
	for i := range batchSize {
		all = append(all, active(i, "a"), active(i, "b"), active(i, "c"))
	}
	sent := 0
	reporter := NewReporter(sinkFunc(func(_ context.Context, report supabase.Report) (bool, error) {
		if size := len(report.Changed); size > batchSize+2 || size != 3*len(byID(report.Changed)) || report.Fresh != (sent == 0) {
			t.Errorf("a batch has %d statuses of %d rows, and fresh is %v", size, len(byID(report.Changed)), report.Fresh)
		}
		sent += len(report.Changed)
		return true, nil
	}), 1, zap.NewNop())
	reporter.Set(all)
	for done := false; !done; {
		done, _ = reporter.step(t.Context())
	}
	if sent != len(all) {
		t.Errorf("sent %d statuses, want %d", sent, len(all))
	}
}

// The sink loses requests, answers and its whole memory at random. Each good step must leave it right.
func TestTheSinkEndsUpRightWhateverIsLost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var held map[string][]policy.Status
	var fate int
	reporter := NewReporter(sinkFunc(func(_ context.Context, report supabase.Report) (bool, error) {
		switch {
		case fate == 0:
			return false, errors.New("the request was lost")
		case report.Fresh:
			held = map[string][]policy.Status{}
		case fate == 1 || held == nil:
			held = nil
			return false, nil
		}
		for _, id := range report.Gone {
			delete(held, id)
		}
		for id, statuses := range byID(report.Changed) {
			held[id] = statuses
		}
		if fate == 2 {
			return false, errors.New("the answer was lost")
		}
		return true, nil
	}), 1, zap.NewNop())
	for range 2000 {
		list := slices.DeleteFunc([]policy.Status{active(1, "a"), active(1, "b"), active(2, "a")}, func(policy.Status) bool { return random.IntN(2) == 0 })
		reporter.Set(list)
		fate = random.IntN(5)
		if _, err := reporter.step(t.Context()); err == nil && !cmp.Equal(byID(list), held) {
			t.Fatalf("the sink holds %v, want %v", held, list)
		}
	}
}

func TestAnOutageIsToldOnceAndOutlasted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(time.Minute)
		core, logs := observer.New(zap.InfoLevel)
		reporter := NewReporter(sinkFunc(func(context.Context, supabase.Report) (bool, error) {
			if time.Now().Before(back) {
				return false, errors.New("out of service")
			}
			return true, nil
		}), 1, zap.New(core))
		run(t, reporter)
		time.Sleep(time.Minute - time.Second)
		if err := reporter.Err(); err == nil || !strings.Contains(err.Error(), "out of service") {
			t.Errorf("during the outage Err is %v", err)
		}
		time.Sleep(2 * heartbeat)
		if err := reporter.Err(); err != nil || logs.Len() != 2 {
			t.Errorf("after it Err is %v, and the log has %v", err, logs.All())
		}
	})
}

func TestAHangHoldsUpNeitherSetNorTheStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reporter := NewReporter(sinkFunc(func(ctx context.Context, _ supabase.Report) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		}), 1, zap.NewNop())
		stop := run(t, reporter)
		synctest.Wait()
		started := time.Now()
		for i := range 3 {
			reporter.Set([]policy.Status{active(i, "main")})
		}
		stop()
		if time.Since(started) != farewell {
			t.Errorf("it took %v, want %v", time.Since(started), farewell)
		}
	})
}
