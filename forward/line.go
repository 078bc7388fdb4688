package forward

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// A marker follows this much weight. Less waits for the last marker's echo, so that markers never crowd out data.
	markEvery = 512 << 10
	// lazyMark delays QoS 0's markers, on which only the counters wait.
	lazyMark = 50 * time.Millisecond
	// In a steady trickle, a confirmed lane's markers come markGap or markMessages apart. A lone message's comes at once.
	markGap      = time.Millisecond
	markMessages = 16
	heartbeat    = 2 * time.Second
	// A link is in doubt when its oldest marker is overdue by doubtAfter, plus the
	// time that its data takes at slowestLink. That doubles with each doubt in a row.
	doubtAfter  = 3 * time.Second
	slowestLink = 256 << 10 // bytes a second
	maxDoubts   = 5
)

var errNoEcho = errors.New("the Zenoh router has stopped confirming: check it, the network, and for a subscriber that is frozen")

// line is a lane's way to the mesh: one link at a time, and the markers on it.
type line struct {
	lane    *lane
	dialing bool
	dialed  chan dialed
	dialers sync.WaitGroup
	doubts  int
	slowed  int // how many links a slow put has ended since one was cut; each doubles the next one's patience

	link      mesh.Link
	jobs      chan job
	notBefore time.Time
	marked    uint64
	lastEcho  uint64
	unmarked  int // weight put since the last marker
	messages  int // and how many that is
	markedAt  time.Time
	progress  time.Time // the last echo, or when the link last had nothing to confirm
}

type dialed struct {
	link      mesh.Link
	notBefore time.Time
}

// A job is samples to put or, without them, a marker.
type job struct {
	samples *mesh.Samples
	mark    uint64
}

func (n *line) init(l *lane) { n.lane, n.dialed = l, make(chan dialed, 1) }

// connect starts dialling, or takes up the link that was dialled.
func (n *line) connect(ctx context.Context, now time.Time) {
	select {
	case d := <-n.dialed:
		// The window bounds the parcels, and each has at most one marker.
		n.link, n.notBefore, n.jobs = d.link, d.notBefore, make(chan job, 2*(window/parcelOverhead)+8)
		n.dialing, n.marked, n.lastEcho, n.unmarked, n.markedAt = false, 0, 0, 0, now
		go carry(n.link, n.jobs) // not waited for: nothing can release a put that blocks
		n.lane.forwarder.linkUp(n.lane.id, n.link)
	default:
		if n.link == nil && !n.dialing && ctx.Err() == nil {
			n.dialing = true
			pause := time.Duration(max(n.doubts-1, 0)) * 100 * time.Millisecond
			patience := doubtAfter << n.slowed
			n.dialers.Go(func() { n.dial(ctx, pause, patience) })
		}
	}
}

func (n *line) dial(ctx context.Context, pause, patience time.Duration) {
	f, id := n.lane.forwarder, n.lane.id
	retry := backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.2}
	for failedAt := (time.Time{}); nudge.Sleep(ctx, pause); pause = retry.NextBackOff() {
		began := time.Now()
		link, err := f.Dialer.Dial(ctx, id.class(), patience, n.lane.woken.Send)
		if err == nil {
			d := dialed{link: link}
			if id.class().Reliable {
				d.notBefore = f.subscribersBack(link.Router(), failedAt)
			}
			n.dialed <- d
			n.lane.woken.Send()
			return
		}
		if failedAt = began; ctx.Err() == nil {
			f.linkDown(id, err)
		}
	}
}

func carry(link mesh.Link, jobs <-chan job) {
	yielded := time.Now()
	for j := range jobs {
		// The scheduler takes its slot back from every call of a goroutine that has not
		// yielded for 10 ms, and polls hard for that.
		if time.Since(yielded) > 7*time.Millisecond {
			runtime.Gosched()
			yielded = time.Now()
		}
		switch {
		case link.Doubt() != nil:
		case j.samples != nil:
			link.Put(j.samples, len(jobs) > 0)
		default:
			link.Mark(j.mark)
		}
	}
}

// open reports whether messages may be put.
func (n *line) open(now time.Time) bool { return n.link != nil && !now.Before(n.notBefore) }

func (n *line) outstanding() bool { return n.link != nil && (n.marked > n.lastEcho || n.unmarked > 0) }

func (n *line) busy(now time.Time) bool { return n.outstanding() || n.link != nil && !n.open(now) }

// stalled reports whether the mesh takes nothing, or has confirmed nothing for some time.
func (n *line) stalled(now time.Time, patience time.Duration) bool {
	return !n.open(now) || n.outstanding() && now.Sub(n.progress) > patience
}

func (n *line) put(p *parcel, now time.Time) {
	if !n.outstanding() {
		n.progress = now
	}
	n.jobs <- job{samples: p.samples}
	p.mark, n.messages = n.marked+1, n.messages+len(p.items)
	if n.unmarked += p.weight(); n.unmarked >= markEvery {
		n.markNow(now)
	}
}

// mark sends a marker if one is due, for data or as a heartbeat.
func (n *line) mark(now time.Time) {
	switch waited := now.Sub(n.markedAt); {
	case n.link == nil || n.marked > n.lastEcho:
	case n.unmarked > 0 && (waited >= n.markDelay() || n.lane.id.class().Reliable && n.messages >= markMessages):
		n.markNow(now)
	case n.unmarked == 0 && waited >= heartbeat:
		n.progress = now
		n.markNow(now)
	}
}

func (n *line) markDelay() time.Duration {
	if n.lane.id.class().Reliable {
		return markGap
	}
	return lazyMark
}

// markDue says when a marker that is being put off has to go.
func (n *line) markDue() (time.Time, bool) {
	return n.markedAt.Add(n.markDelay()), n.link != nil && n.unmarked > 0 && n.marked == n.lastEcho
}

func (n *line) markNow(now time.Time) {
	n.marked, n.unmarked, n.messages, n.markedAt = n.marked+1, 0, 0, now
	n.jobs <- job{mark: n.marked}
}

// echoed returns the last marker that has come back.
func (n *line) echoed(now time.Time) uint64 {
	if n.link == nil {
		return 0
	}
	if echo := n.link.Echoed(); echo > n.lastEcho {
		n.lastEcho, n.progress = echo, now
	}
	return n.lastEcho
}

// abandonIfInDoubt gives up a link that may have lost something. Opening another is quicker than waiting for it to heal.
func (n *line) abandonIfInDoubt(sent []*parcel, now time.Time) bool {
	if n.link == nil {
		return false
	}
	cause := n.link.Doubt()
	if errors.Is(cause, mesh.ErrSlowPut) {
		n.slowed = min(n.slowed+1, maxDoubts)
	} else if cause != nil {
		n.slowed = 0
	}
	if waited := now.Sub(n.progress); cause == nil && n.outstanding() && waited > doubtAfter {
		patience := doubtAfter
		for _, p := range sent {
			if p.mark == n.lastEcho+1 {
				patience += time.Duration(len(p.data)) * time.Second / slowestLink
			}
		}
		if waited > patience<<n.doubts {
			cause = errNoEcho
		}
	}
	if cause == nil {
		return false
	}
	if len(sent) > 0 {
		n.doubts = min(n.doubts+1, maxDoubts)
	}
	n.drop()
	n.lane.forwarder.linkDown(n.lane.id, cause)
	return true
}

func (n *line) drop() {
	n.link.Close()
	close(n.jobs)
	n.link = nil
}

func (n *line) close() {
	if n.link != nil {
		n.drop()
	}
	n.dialers.Wait()
	select {
	case d := <-n.dialed:
		d.link.Close()
	default:
	}
}
