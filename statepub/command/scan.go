package command

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// A scan takes a burst, which is room for the broker's retained values, and then a steady rate.
const (
	scanRate  = 5000
	scanBurst = traffic.MaxTopics
	// Of a larger payload, a scan notes only the size.
	scanPayload = 4 << 20
	// A scan that has left out this many has cost the broker enough, and ends.
	scanMostLeftOut = 1_000_000
	// The broker has sent all its stored values once none has come for storedWithin.
	storedWithin = time.Second
)

// The identifiers of a scan's subscription: as it asks for the stored values, and from then on.
const (
	storedID = iota + 1
	liveID
)

// isStored tells a value that the broker had retained from a live message.
func isStored(m *message.Message) bool { return m.Retain && m.SubscriptionID != liveID }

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
	lastStored        atomic.Int64 // Unix nanoseconds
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

// Scan returns the state of the latest scan, if there has been one.
func (e *Executor) Scan() (state Scan, found bool) {
	if s := e.scan.Load(); s != nil {
		return s.state(), true
	}
	return Scan{}, false
}

// startScan connects within ctx. The scan then lasts while its lease holds and the running context has not ended.
func (e *Executor) startScan(ctx, running context.Context, c command) (Scan, error) {
	e.endScan()
	s := &scan{Scan: Scan{Bridge: e.Bridge.Name, Filter: c.Scan, Started: time.Now(), Running: true}, done: make(chan struct{})}
	allowance := rate.NewLimiter(scanRate, scanBurst)
	session := bridge.Session{ClientID: bridge.VisitorID(e.Bridge, "scan"), Clean: true, MaxPayload: scanPayload}
	conn, err := bridge.Connect(ctx, e.Bridge, session, func(batch *message.Batch) {
		if !allowance.AllowN(batch.Arrived, len(batch.Messages)) {
			s.leftOut.Add(uint64(len(batch.Messages)))
			return
		}
		s.messages.Add(uint64(len(batch.Messages)))
		if slices.ContainsFunc(batch.Messages, func(m message.Message) bool { return isStored(&m) }) {
			s.lastStored.Store(batch.Arrived.UnixNano())
		}
		e.Sampler.ObserveScan(batch, isStored)
	})
	if err != nil {
		return Scan{}, err
	}
	lease := scanLease + e.Bridge.Name + "\x00" + c.ID
	s.Granted, err = e.subscribeScan(ctx, conn, c.Scan)
	s.lastStored.Store(time.Now().UnixNano())
	if err == nil {
		err = e.Backend.Lease(ctx, lease, scanLeaseLife)
	}
	if err != nil {
		conn.Close()
		return Scan{}, err
	}
	running, s.cancel = context.WithCancel(running)
	e.scan.Store(s)
	go func() {
		defer close(s.done)
		why := e.supervise(running, s, conn, lease)
		conn.Close()
		s.ended.Store(&why)
	}()
	return s.state(), nil
}

// subscribeScan asks for QoS 2, so that each message shows the level that it was published with. Live messages
// keep their retain flag only where an identifier can tell them from the stored values.
func (e *Executor) subscribeScan(ctx context.Context, conn *bridge.Conn, filter string) (granted byte, err error) {
	if !e.Bridge.MQTT5() || conn.NoIDs {
		return conn.Subscribe(ctx, bridge.Filter{Text: filter, QoS: 2, Replay: true})
	}
	if _, err := conn.Subscribe(ctx, bridge.Filter{Text: filter, QoS: 2, ID: storedID, Replay: true}); err != nil {
		return 0, err
	}
	return conn.Subscribe(ctx, bridge.Filter{Text: filter, QoS: 2, ID: liveID, KeepFlag: true})
}

// supervise returns when a scan should end, with the reason if that is a fault.
func (e *Executor) supervise(ctx context.Context, s *scan, conn *bridge.Conn, lease string) string {
	for seen, announced := false, false; nudge.Sleep(ctx, transport.PostEvery/4); {
		select {
		case <-conn.Done():
			return "the connection ended: " + conn.Err().Error()
		default:
		}
		if !announced && s.leftOut.Load() == 0 && time.Since(time.Unix(0, s.lastStored.Load())) > storedWithin {
			announced = traffic.AnnounceClearing(ctx, e.Backend, s.Bridge, s.Filter, s.Started) == nil
		}
		// The leases are read once a round, so a new one takes a moment to show.
		leased := e.Leased(lease)
		seen = seen || leased
		if !leased && (seen || time.Since(s.Started) > transport.PostTimeout+transport.PostEvery) {
			break
		}
		if s.leftOut.Load() > scanMostLeftOut {
			return "the broker is too busy for this filter: scan a narrower one"
		}
	}
	return ""
}

func (e *Executor) endScan() {
	if s := e.scan.Load(); s != nil {
		s.cancel()
		<-s.done
	}
}
