package bridge

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// MQTT has no mark for the end of a replay, and silence is no proof of it: EMQX sends 1,000 stored values and
// pauses. But a broker replays for one subscription after another. So Sluice subscribes once more, to a topic
// that it has just been sent, and that value's second coming marks the end.
const (
	// A replay has to be quiet for this long too, for a broker that keeps no such order.
	replayQuiet = 300 * time.Millisecond
	// unmarkedQuiet ends a replay for which there is no mark. It is twice the pause of EMQX 5.
	unmarkedQuiet = 2 * time.Second
	// markQuiet is how long a silent broker may still send the mark. EMQX 6 pauses for up to 10 seconds.
	markQuiet = 12 * time.Second
)

// marks are topics that have marked the end of a replay: the latest, and the latest that a wildcard brought.
type marks struct{ latest, byWildcard string }

// A replay follows the stored values that a broker sends.
type replay struct {
	pass    func(*message.Batch)
	filters []string
	exact   map[string]bool // the filters without a wildcard

	mutex  sync.Mutex
	lastAt time.Time
	mark   string
	copies int // of the mark
}

func newReplay(filters []string, pass func(*message.Batch)) *replay {
	r := &replay{pass: pass, filters: filters, exact: map[string]bool{}}
	for _, filter := range filters {
		if !strings.ContainsAny(filter, "+#") {
			r.exact[filter] = true
		}
	}
	return r
}

func (r *replay) allExact() bool { return len(r.exact) == len(r.filters) }

func (r *replay) receive(batch *message.Batch) {
	r.pass(batch)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if !m.Retain {
			continue
		}
		r.lastAt = time.Now()
		// Some brokers replay only to exact filters, so the mark has to show that this one does to wildcards.
		if r.mark == "" && (!r.exact[string(m.Topic)] || r.allExact()) {
			r.mark = string(m.Topic)
		}
		if r.mark == string(m.Topic) {
			r.copies++
		}
	}
}

// await returns true once a condition holds, or false once no stored value has come for a while.
func (r *replay) await(ctx context.Context, conn *Conn, quiet time.Duration, holds func() bool) (bool, error) {
	for began, answered := time.Now(), false; ; {
		r.mutex.Lock()
		held, silent := holds(), time.Since(began) >= quiet && time.Since(r.lastAt) >= quiet
		r.mutex.Unlock()
		switch {
		case held, silent && answered:
			return held, nil
		case silent: // a stall could pass for quiet, but not for an answer
			if err := conn.roundTrip(ctx); err != nil {
				return false, err
			}
		case !nudge.Sleep(ctx, replayQuiet/10):
			return false, ctx.Err()
		case conn.Err() != nil:
			return false, conn.Err()
		}
		answered = silent
	}
}

func (r *replay) awaitQuiet(ctx context.Context, conn *Conn, quiet time.Duration) error {
	_, err := r.await(ctx, conn, quiet, func() bool { return false })
	return err
}

// awaitMark reports whether the mark has come. If the replay is empty, it falls back on an earlier one's.
func (r *replay) awaitMark(ctx context.Context, conn *Conn, earlier string) (bool, error) {
	if _, err := r.await(ctx, conn, unmarkedQuiet, func() bool { return r.mark != "" }); err != nil {
		return false, err
	}
	r.mutex.Lock()
	r.mark = cmp.Or(r.mark, earlier)
	none := r.mark == ""
	r.mutex.Unlock()
	if none {
		return false, nil
	}
	before := len(topic.NewIndex(r.filters).Overlapping(r.mark)) // each of those brings a copy of its own
	if _, err := conn.Subscribe(ctx, Filter{Text: r.mark, Replay: true}); err != nil {
		return false, err
	}
	if marked, err := r.await(ctx, conn, markQuiet, func() bool { return r.copies > before }); !marked {
		return false, err
	}
	return true, r.awaitQuiet(ctx, conn, replayQuiet)
}

// Replay passes on the broker's stored retained messages under some filters, and reports whether there is proof
// that the broker came to the end of them. Live messages come too, without the retain flag. A broker may
// also drop some on the way silently, so the caller has to compare two replays.
func (b *Bridge) Replay(ctx context.Context, filters []string, receive func(*message.Batch)) (ended bool, err error) {
	r := newReplay(filters, receive)
	var conn *Conn
	if b.Settings.SingleConnection {
		defer b.loading.Store(nil)
		conn, err = b.replayInPlace(ctx, filters, r)
	} else {
		conn, err = Connect(ctx, b.Settings, Session{ClientID: VisitorID(b.Settings, "retained"), Clean: true, MaxPayload: b.MaxPayload}, r.receive)
		if err == nil {
			defer conn.Close()
		}
		for i := 0; i < len(filters) && err == nil; i++ {
			// At QoS 1 the replay would always be cut at the broker's window and queue.
			_, err = conn.Subscribe(ctx, Filter{Text: filters[i], Replay: true})
		}
	}
	b.mutex.Lock()
	brand, earlier := b.brand(), b.marks.byWildcard
	if r.allExact() {
		earlier = b.marks.latest
	}
	b.mutex.Unlock()
	switch {
	case err != nil:
		return false, err
	case brand == Mosquitto: // it sends all before it reads the next request
		return true, r.awaitQuiet(ctx, conn, replayQuiet)
	case b.Settings.SingleConnection: // a mark's subscription would repeat the live messages of its topic
		return false, r.awaitQuiet(ctx, conn, unmarkedQuiet)
	}
	ended, err = r.awaitMark(ctx, conn, earlier)
	conn.Close() // after which the receiver no longer runs
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch {
	case ended && r.allExact():
		b.marks.latest = r.mark
	case ended:
		b.marks = marks{r.mark, r.mark}
	case err == nil && r.mark != "": // it has been cleared
		b.marks = marks{}
	}
	return ended, err
}
