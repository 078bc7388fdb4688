package traffic

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// RatePoints is how many rounds of rates a node keeps.
const RatePoints = 300

// Point is the rates, per second, and the spool's depth during one round.
type Point struct {
	At        time.Time `json:"at"`
	Received  float64   `json:"received"`
	Forwarded float64   `json:"forwarded"`
	Dropped   float64   `json:"dropped"`
	Bytes     float64   `json:"bytes"`
	Spooled   int64     `json:"spooled"`
	// Span is how long before At the round began.
	Span time.Duration `json:"-"`
}

// AccountRecord is a row's counters, with its messages a second.
type AccountRecord struct {
	Account report.Account
	Rate    float64
}

// Rates is what one node has measured.
type Rates struct {
	Points []Point
	ByRow  map[string]float64 // messages a second, of the rows that have any
}

// Meter turns a node's counters into rates.
type Meter struct {
	// RatesOnly posts no accounts.
	RatesOnly bool

	at       time.Time
	accounts []report.Account   // of the last round, by id
	rates    map[string]float64 // see Rates.ByRow
	changed  map[string]bool    // since the last post, by id
	points   []Point
	unposted int // of the points
	// skew is how far the backend's clock is ahead. Points go by that one, so that those of all nodes line up.
	skew    time.Duration
	resumed bool // the points of this node's last process have been taken up
	latest  atomic.Pointer[Rates]

	backend transport.Backend
	feed    transport.Feed

	accountFeed *transport.Writer[AccountRecord]
	rateFeed    *transport.Writer[Point]
}

// NewMeter returns a meter that posts to the feeds of a node.
func NewMeter(backend transport.Backend, node int) *Meter {
	feed := transport.Feed{Node: node, Name: transport.RatesFeed}
	return &Meter{
		backend: backend, feed: feed,
		changed:     map[string]bool{},
		accountFeed: transport.NewWriter[AccountRecord](backend, transport.Feed{Node: node, Name: transport.AccountsFeed}),
		rateFeed:    transport.NewWriter[Point](backend, feed),
	}
}

func dropped(account report.Account) (sum uint64) {
	for _, count := range account.Dropped {
		sum += count
	}
	return sum
}

// Advance ends a round with the counters as they are now, sorted by id. It keeps them, and changes nothing.
func (m *Meter) Advance(now time.Time, accounts []report.Account, spooled int64) {
	seconds := max(now.Sub(m.at), transport.PostEvery/2).Seconds()
	perSecond := func(now, before uint64) float64 { return float64(now-min(now, before)) / seconds }
	point, byRow := Point{At: now.Add(m.skew), Span: now.Sub(m.at), Spooled: spooled}, map[string]float64{}
	earlier, kept := m.accounts, 0
	for _, account := range accounts {
		for len(earlier) > 0 && earlier[0].PolicyID < account.PolicyID {
			earlier = earlier[1:]
		}
		var was report.Account
		known := len(earlier) > 0 && earlier[0].PolicyID == account.PolicyID
		if known {
			was, kept = earlier[0], kept+1
		}
		rate, dropRate := perSecond(account.Received, was.Received), perSecond(dropped(account), dropped(was))
		point.Received, point.Dropped = point.Received+rate, point.Dropped+dropRate
		if rate > 0 {
			byRow[account.PolicyID] = rate
		}
		point.Forwarded += perSecond(account.Forwarded, was.Forwarded)
		point.Bytes += perSecond(account.Bytes, was.Bytes)
		if !known || rate+dropRate+m.rates[account.PolicyID] > 0 || account.Forwarded != was.Forwarded || account.Surplus != was.Surplus ||
			account.Watched != was.Watched || account.Stale != was.Stale {
			m.changed[account.PolicyID] = true
		}
	}
	if kept < len(m.accounts) { // some policies were deleted
		m.accountFeed.Invalidate()
		clear(m.changed)
	}
	if !m.at.IsZero() {
		m.points = append(m.points[max(0, len(m.points)-RatePoints+1):], point)
		m.unposted = min(m.unposted+1, len(m.points))
	}
	m.at, m.accounts, m.rates = now, accounts, byRow
	m.latest.Store(&Rates{m.points, byRow})
}

// Rates returns those of the last round, or nil before the first. It may be called from any goroutine.
func (m *Meter) Rates() *Rates { return m.latest.Load() }

// synchronize reads the backend's clock and, once, what this node posted before its restart.
func (m *Meter) synchronize(ctx context.Context) error {
	asked := time.Now()
	now, err := m.backend.Now(ctx)
	if err != nil {
		return err
	}
	if took := time.Since(asked); took < transport.PostEvery {
		m.skew = now.Sub(asked.Add(took / 2)).Round(transport.PostEvery)
	}
	if m.resumed {
		return nil
	}
	earlier, _, err := transport.Follow[Point](ctx, m.backend, m.feed, &transport.Cursor{})
	if err == nil {
		m.points, m.resumed = slices.Concat(earlier, m.points), true
	}
	return err
}

// records returns those of some rows or, for nil, of all.
func (m *Meter) records(of map[string]bool) transport.Records[AccountRecord] {
	count := len(m.accounts)
	if of != nil {
		count = len(of)
	}
	return transport.Records[AccountRecord]{Count: count, Each: func(yield func(AccountRecord) bool) {
		for _, account := range m.accounts {
			if (of == nil || of[account.PolicyID]) && !yield(AccountRecord{account, m.rates[account.PolicyID]}) {
				return
			}
		}
	}}
}

// Post brings the feeds of accounts and rates up to date.
func (m *Meter) Post(ctx context.Context) error {
	defer clear(m.changed)
	if !m.RatesOnly {
		if err := m.accountFeed.Post(ctx, m.records(m.changed), m.records(nil)); err != nil {
			return err
		}
	}
	if err := m.synchronize(ctx); err != nil {
		return err
	}
	latest := m.points[len(m.points)-m.unposted:]
	m.unposted = 0
	return m.rateFeed.Post(ctx, transport.Listed(latest), transport.Listed(m.points))
}
