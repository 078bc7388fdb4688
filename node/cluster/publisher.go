package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward/outbound"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/roster"
)

const (
	// downTime is how long a publisher's broker may be away before a mate that has it takes over.
	downTime = 2 * time.Second
	// yieldTime is how long a publisher that gives way waits for its broker. What is then left, the next one publishes.
	yieldTime = time.Second
	// A publisher reports what it has finished at most every reportGap, and the age from which all is finished every settleEvery.
	reportGap, settleEvery = 2 * time.Millisecond, time.Second
	// vacantTime is how long there may be no publisher before the rows say so.
	vacantTime = time.Second
	maxEarly   = 8 << 20 // bytes
)

// A publisher is a site's part in choosing the one node that publishes commands. The cluster's mutex guards the fields from duty on.
type publisher struct {
	outlet    *outbound.Outlet
	reporting sync.Mutex // keeps reports in order

	duty             roster.Duty
	lastUp, lastHeld time.Time // when the broker was last there, and when some node last published
	// previous is the mate that was last seen to publish, until it has said that it is done.
	previous, yielded *int
	early             map[int][]byte // the ids that nodes have reported before they were met
	problem           string         // why commands do not get through, for the rows
}

// A progress is the publisher's report to its mates.
type progress struct {
	Finished []byte        `json:"finished"` // ids, of eight bytes each
	Settled  time.Duration `json:"settled"`  // the age from which all is finished, or negative
	Final    bool          `json:"final"`
}

// rivals returns the running nodes that may publish on the site's broker. Until this node has its
// broker it cannot tell whether one with the same client ids shares it, and leaves the duty to that one.
func (s *site) rivals() (all []roster.Mate) {
	c, name := s.cluster, s.settings.Name
	for node, entry := range c.roster {
		seat := entry.Seats[name]
		same, met := entry.SameBroker[name]
		if c.presence(node) == roster.Live && (same || !met && seat.Prefix == s.settings.ClientIDPrefix && !s.standing.Load().Up) {
			all = append(all, roster.Mate{Node: node, Presence: roster.Live, Leaving: entry.Leaving, Seat: seat})
		}
	}
	return all
}

// stepPublisher returns the node's part.
func (s *site) stepPublisher(ctx context.Context, leaving bool) roster.Outlet {
	c, p, now, rivals := s.cluster, &s.publisher, time.Now(), s.rivals()
	if s.standing.Load().Up || p.lastUp.IsZero() {
		p.lastUp = now
	}
	self := roster.Mate{Node: c.self.node, Leaving: leaving}
	self.Outlet = roster.Outlet{Rows: p.outlet.Rows(), Down: now.Sub(p.lastUp) > downTime, Duty: p.duty}
	if since := c.Source.Since(); !since.IsZero() && !c.passive.Load() {
		self.Outlet.Since = since.UnixNano()
	}
	p.outlet.SetAccompanied(len(s.mates)+len(s.audience()) > 0)
	s.takeEarly()
	next := roster.NextDuty(self, rivals)
	if c.line == nil && len(s.mates) > 0 || s.meeting && p.duty != roster.Publishing {
		next = roster.StandingBy
	}
	switch job := (task{kind: "duty", bridge: s.settings.Name}); {
	case p.duty == roster.Publishing && (next != roster.Publishing || !p.outlet.Publishing()):
		c.start(ctx, job, s.yield)
	case p.duty == roster.Claiming && next == roster.Publishing:
		c.start(ctx, job, s.assume)
	case p.duty != next:
		p.duty = next
		c.wake.Send()
	}
	if p.duty == roster.Publishing && len(rivals) > 0 {
		c.start(ctx, task{kind: "settle", bridge: s.settings.Name}, s.reportSettled)
	}
	self.Outlet.Duty = p.duty
	p.watch(self, rivals, now)
	return self.Outlet
}

// unsent reports whether the node has queued commands, and is not the one to publish the next.
func (s *site) unsent(leaving bool) bool {
	return (leaving || !s.publisher.outlet.Publishing()) && !s.publisher.outlet.Intake.Empty()
}

// dutyMoves reports whether the node that is to publish does not do so yet. One that stops waits for that, since it may be the one.
func (s *site) dutyMoves(own roster.Seat) bool {
	nodes := append(s.rivals(), roster.Mate{Node: s.cluster.self.node, Leaving: true, Seat: own})
	chosen, found := roster.Publisher(nodes)
	return found && s.cluster.line != nil && slices.ContainsFunc(nodes, func(n roster.Mate) bool {
		return (n.Node == chosen) != (n.Outlet.Duty == roster.Publishing)
	})
}

// watch notes who publishes.
func (p *publisher) watch(self roster.Mate, rivals []roster.Mate, now time.Time) {
	p.problem = ""
	switch at := slices.IndexFunc(rivals, func(rival roster.Mate) bool { return rival.Outlet.Duty == roster.Publishing }); {
	case p.duty == roster.Publishing:
		p.lastHeld = now
	case at >= 0:
		p.lastHeld, p.previous = now, &rivals[at].Node
		if rivals[at].Outlet.Rows != self.Outlet.Rows {
			p.problem = fmt.Sprintf("node %d publishes the commands, and has other rows: give every node the same policies", rivals[at].Node)
		}
	case now.Sub(p.lastHeld) > vacantTime:
		p.problem = "waiting for a node to take on the publishing"
	}
}

var errContested = errors.New("another node claims to publish")

// assume makes good a claim. Each claimant reads the others' words after it has given its own, so of two at least one sees the other.
func (s *site) assume(ctx context.Context) error {
	c, p := s.cluster, &s.publisher
	c.mutex.Lock()
	l := c.line
	c.mutex.Unlock()
	if l != nil {
		// A node that joined at the same moment comes in sight meanwhile.
		if !l.Answers(callTime) || !nudge.Sleep(ctx, 10*time.Millisecond) {
			return errNoRouter
		}
		if err := c.hearAll(ctx, l); err != nil {
			return err
		}
	}
	c.mutex.Lock()
	won := p.duty == roster.Claiming && c.line == l && !s.meeting && !roster.Contested(s.rivals())
	handedOver := p.previous == nil || p.yielded != nil && *p.yielded == *p.previous
	if won {
		p.duty, p.previous, p.yielded = roster.Publishing, nil, nil
	}
	c.mutex.Unlock()
	if !won {
		return errContested
	}
	c.Log.Debug("publishing the commands", zap.String("bridge", s.settings.Name))
	c.Source.Publish(p.outlet, handedOver)
	return nil
}

// hearAll reads the word of every node in sight.
func (c *Cluster) hearAll(ctx context.Context, l *line) error {
	var sightings []*sighting
	if err := c.await(ctx, func() bool { return true }); err != nil {
		return err
	}
	c.mutex.Lock()
	for node, s := range l.sightings {
		if !s.vanished && (!s.heard || isMate(c.roster[node]) || len(s.met) < len(c.sites)) {
			sightings = append(sightings, s)
		}
	}
	c.mutex.Unlock()
	failures := make([]error, len(sightings))
	var calls sync.WaitGroup
	for i, s := range sightings {
		calls.Go(func() {
			// A node that does not answer is frozen, or about to vanish. Its last word stands.
			if err := c.hear(ctx, l, s); ctx.Err() != nil {
				failures[i] = err
			}
		})
	}
	calls.Wait()
	return cmp.Or(errors.Join(failures...), c.await(ctx, func() bool { return true }))
}

// yield gives the duty up, once the mates know what has been published.
func (s *site) yield(ctx context.Context) error {
	c, p := s.cluster, &s.publisher
	p.outlet.StandBy()
	if p.outlet.Problem(false) == nil || p.outlet.Problem(true) == nil {
		flushing, cancel := context.WithTimeout(ctx, yieldTime)
		defer cancel()
		_ = p.outlet.Intake.Flush(flushing)
	}
	s.report(ctx, progress{Settled: -1, Final: true})
	c.mutex.Lock()
	defer c.mutex.Unlock()
	p.duty = roster.StandingBy
	return nil
}

// reportProgress tells the mates what this node has finished, until ctx ends.
func (s *site) reportProgress(ctx context.Context) {
	for s.publisher.outlet.Reports().Wait(ctx, time.Hour) {
		s.report(ctx, progress{Settled: -1})
		nudge.Sleep(ctx, reportGap)
	}
}

// reportSettled lets the mates forget the commands that get no report of their own, such as those that max_hz drops.
func (s *site) reportSettled(ctx context.Context) error {
	began := time.Now()
	settling, cancel := context.WithTimeout(ctx, settleEvery)
	defer cancel()
	if s.cluster.Source.Settle(settling, s.publisher.outlet) == nil {
		s.report(ctx, progress{Settled: time.Since(began)})
	}
	<-settling.Done()
	return nil
}

// report adds the ids that have been finished to a report, and sends it. A mate that misses one may repeat them.
func (s *site) report(ctx context.Context, news progress) {
	c, p := s.cluster, &s.publisher
	p.reporting.Lock()
	defer p.reporting.Unlock()
	for _, id := range p.outlet.Finished() {
		news.Finished = binary.LittleEndian.AppendUint64(news.Finished, id)
	}
	c.mutex.Lock()
	l, mates := c.line, s.audience()
	c.mutex.Unlock()
	for _, mate := range mates {
		// One mate that is frozen must not hold up the others' reports.
		told := make(chan struct{})
		c.workers.Go(func() {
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
func (s *site) audience() (all []process) {
	if l := s.cluster.line; l != nil {
		for node, sighted := range l.sightings {
			if same, met := s.cluster.roster[node].SameBroker[s.settings.Name]; !sighted.vanished && (same || !met) {
				all = append(all, sighted.process)
			}
		}
	}
	return all
}

// takeEarly takes the reports of the nodes that have turned out to be mates. It needs the mutex.
func (s *site) takeEarly() {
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
func (s *site) takeProgress(from int, news progress) {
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
	if news.Final {
		s.publisher.yielded = &from
	} else if news.Settled >= 0 { // only a publisher says so
		s.publisher.yielded = nil
	}
}

// CatchUpCommands is CatchUp for the commands of a bridge. It waits until the mates can be asked, since a stale command is worse than a late one.
func (c *Cluster) CatchUpCommands(ctx context.Context, bridge string) *delivery.Note {
	note, err := c.askForNotes(ctx)
	for err != nil && nudge.Sleep(ctx, retryTime) {
		note, err = c.askForNotes(ctx)
	}
	if note == nil || len(note.Topics)+len(note.Repeats) == 0 {
		return nil
	}
	note.Before = cmp.Or(c.Outlets[bridge].Since(), time.Now())
	return note
}
