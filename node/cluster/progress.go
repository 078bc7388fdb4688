package cluster

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// A publisher reports what it has finished at most every reportGap, and the age from which all is finished every settleEvery.
	reportGap, settleEvery = 2 * time.Millisecond, time.Second
	// maxEarly is how many bytes of ids are kept from a node that is not yet known to share the broker.
	maxEarly = 8 << 20
)

// A progress is the publisher's report to its mates.
type progress struct {
	Number   uint64        `json:"number"`   // one more than the last, whoever got that
	Finished []byte        `json:"finished"` // ids, of eight bytes each
	Settled  time.Duration `json:"settled"`  // the age from which all is finished, or negative
	Yielded  bool          `json:"yielded"`  // it begins on no call until it has said otherwise
}

// reportProgress tells the mates what this node has finished, until ctx ends.
func (s *brokerState) reportProgress(ctx context.Context) {
	for s.publisher.outlet.Reports().Wait(ctx, time.Hour) {
		s.report(ctx, -1)
		nudge.Sleep(ctx, reportGap)
	}
}

// reportSettled lets the mates forget the commands that get no report of their own, such as those that max_hz drops.
func (s *brokerState) reportSettled(ctx context.Context) error {
	began := time.Now()
	settling, cancel := context.WithTimeout(ctx, settleEvery)
	defer cancel()
	if s.cluster.Source.Settle(settling, s.publisher.outlet) == nil {
		s.report(ctx, time.Since(began))
	}
	<-settling.Done()
	return nil
}

// reportDuty tells the mates that this node is about to publish, or has done so for the last time, and waits for their answers.
func (s *brokerState) reportDuty(ctx context.Context, publishing bool) {
	p := &s.publisher
	p.reporting.Lock()
	defer p.reporting.Unlock()
	p.unanswered.Wait()
	p.onDuty = publishing
	s.send(ctx, -1)
	p.unanswered.Wait()
}

func (s *brokerState) report(ctx context.Context, settled time.Duration) {
	s.publisher.reporting.Lock()
	defer s.publisher.reporting.Unlock()
	s.send(ctx, settled)
}

// send reports the ids that have been finished. A mate that misses a report finds that out from the next. It needs the reporting mutex.
func (s *brokerState) send(ctx context.Context, settled time.Duration) {
	c, p := s.cluster, &s.publisher
	p.sent++
	// No other process counts from the same number.
	news := progress{Number: uint64(c.self.started) + p.sent, Settled: settled, Yielded: !p.onDuty}
	for _, id := range p.outlet.Finished() {
		news.Finished = binary.LittleEndian.AppendUint64(news.Finished, id)
	}
	c.mutex.Lock()
	l, mates := c.control, s.audience()
	c.mutex.Unlock()
	for _, mate := range mates {
		// One mate that is frozen must not hold up the others' reports.
		told := make(chan struct{})
		p.unanswered.Add(1)
		c.workers.Go(func() {
			defer p.unanswered.Done()
			defer close(told)
			_, _ = call[bool](ctx, l, mate, verbProgress, request{From: c.self.node, Bridge: s.settings.Name, Progress: news})
		})
		select {
		case <-told:
		case <-time.After(tick):
		}
	}
}

// audience returns the nodes in sight, less those that are known to be on another broker. It needs the mutex.
func (s *brokerState) audience() (all []process) {
	if l := s.cluster.control; l != nil {
		for node, other := range l.peers {
			if same, met := s.cluster.roster[node].SameBroker[s.settings.Name]; !other.vanished && (same || !met) {
				all = append(all, other.process)
			}
		}
	}
	return all
}

// takeEarly takes the reports of the nodes that have turned out to be mates. It needs the mutex.
func (s *brokerState) takeEarly() {
	for node, finished := range s.publisher.early {
		same, met := s.cluster.roster[node].SameBroker[s.settings.Name]
		if same {
			s.publisher.forget(progress{Finished: finished, Settled: -1})
		}
		if met {
			delete(s.publisher.early, node)
		}
	}
}

func (p *publisher) forget(news progress) {
	ids := make([]uint64, len(news.Finished)/8)
	for i := range ids {
		ids[i] = binary.LittleEndian.Uint64(news.Finished[8*i:])
	}
	p.outlet.Forget(ids, news.Settled)
}

// takeProgress is the other side of report.
func (s *brokerState) takeProgress(ctx context.Context, from int, news progress) {
	if s.publisher.taken.Swap(news.Number) != news.Number-1 {
		s.cluster.Source.MissedReports(ctx, s.publisher.outlet)
	}
	s.cluster.mutex.Lock()
	defer s.cluster.mutex.Unlock()
	if !s.cluster.roster[from].SameBroker[s.settings.Name] {
		if len(s.publisher.early[from]) < maxEarly {
			s.publisher.early[from] = append(s.publisher.early[from], news.Finished...)
		}
		return
	}
	s.takeEarly()
	s.publisher.forget(news)
	if news.Yielded {
		s.publisher.yielded = &from
	} else {
		s.publisher.previous, s.publisher.yielded = &from, nil
	}
}
