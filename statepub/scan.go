package statepub

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// A scan takes a burst, which is room for the broker's retained values, and then a steady rate.
const (
	scanRate  = 5000
	scanBurst = MaxTopics
	// Of a larger payload, a scan notes only the size.
	scanPayload = 4 << 20
	// A scan that has left out this many has cost the broker enough, and ends.
	scanMostLeftOut = 1_000_000
)

// Scan is the state of a broker's latest scan.
type Scan struct {
	Bridge   string    `json:"bridge"`
	Filter   string    `json:"filter"`
	Granted  byte      `json:"granted_qos"`
	Started  time.Time `json:"started"`
	Running  bool      `json:"running"`
	Messages uint64    `json:"messages"`
	LeftOut  uint64    `json:"left_out"`
	Ended    string    `json:"ended,omitempty"` // why, unless it was stopped
}

type scan struct {
	Scan
	messages, leftOut atomic.Uint64
	ended             atomic.Pointer[string]
	cancel            context.CancelFunc
	done              chan struct{}
}

func (s *scan) state() Scan {
	state := s.Scan
	state.Messages, state.LeftOut = s.messages.Load(), s.leftOut.Load()
	if why := s.ended.Load(); why != nil {
		state.Running, state.Ended = false, *why
	}
	return state
}

// startScan connects within ctx. The scan then runs within lasting, for as long as somebody holds its lease.
func (b *broker) startScan(ctx, lasting context.Context, c command) (Scan, error) {
	b.endScan()
	s := &scan{Scan: Scan{Bridge: b.settings.Name, Filter: c.Scan, Started: time.Now(), Running: true}, done: make(chan struct{})}
	allowance := rate.NewLimiter(scanRate, scanBurst)
	session := bridge.Session{ClientID: bridge.VisitorID(b.settings, "scan"), Clean: true, MaxPayload: scanPayload}
	conn, err := bridge.Connect(ctx, b.settings, session, func(batch *message.Batch) {
		if !allowance.AllowN(batch.Arrived, len(batch.Messages)) {
			s.leftOut.Add(uint64(len(batch.Messages)))
			return
		}
		s.messages.Add(uint64(len(batch.Messages)))
		b.tap.observe(source{b.settings.Name, true}, batch)
	})
	if err != nil {
		return Scan{}, err
	}
	interest := scanInterest + b.settings.Name + "\x00" + c.ID
	// QoS 2, so that each message shows the level that it was published with.
	if s.Granted, err = conn.Subscribe(ctx, bridge.Filter{Text: c.Scan, QoS: 2, Replay: true, KeepFlag: true}); err == nil {
		err = b.options.Board.Lease(ctx, interest, scanLease)
	}
	if err != nil {
		conn.Close()
		return Scan{}, err
	}
	lasting, s.cancel = context.WithCancel(lasting)
	b.scan.Store(s)
	go func() {
		defer close(s.done)
		why := b.attend(lasting, s, conn, interest)
		conn.Close()
		s.ended.Store(&why)
	}()
	return s.state(), nil
}

// attend returns when a scan should end, with the reason if that is a fault.
func (b *broker) attend(ctx context.Context, s *scan, conn *bridge.Conn, interest string) string {
	for seen := false; nudge.Sleep(ctx, postEvery/4); {
		select {
		case <-conn.Done():
			return "the connection ended: " + conn.Err().Error()
		default:
		}
		// The leases are read once a round, so a new one takes a moment to show.
		leased := b.leased(interest)
		if seen = seen || leased; !leased && (seen || time.Since(s.Started) > postTimeout+postEvery) {
			break
		}
		if s.leftOut.Load() > scanMostLeftOut {
			return "the broker is too busy for this filter: scan a narrower one"
		}
	}
	return ""
}

func (b *broker) endScan() {
	if s := b.scan.Load(); s != nil {
		s.cancel()
		<-s.done
	}
}
