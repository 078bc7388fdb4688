package traffic

import (
	"context"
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
}

// AccountRecord is a row's counters, with its messages a second.
type AccountRecord struct {
	Account report.Account
	Rate    float64
}

// Meter turns a node's counters into rates.
type Meter struct {
	at       time.Time
	accounts map[string]AccountRecord
	changed  map[string]AccountRecord
	points   []Point
	unposted int // of the points

	accountFeed *transport.Writer[AccountRecord]
	rateFeed    *transport.Writer[Point]
}

// NewMeter returns a meter that posts to the feeds of a node.
func NewMeter(backend transport.Backend, node int) *Meter {
	return &Meter{
		accounts: map[string]AccountRecord{}, changed: map[string]AccountRecord{},
		accountFeed: transport.NewWriter[AccountRecord](backend, transport.Feed{Node: node, Name: transport.AccountsFeed}),
		rateFeed:    transport.NewWriter[Point](backend, transport.Feed{Node: node, Name: transport.RatesFeed}),
	}
}

func dropped(account report.Account) (sum uint64) {
	for _, count := range account.Dropped {
		sum += count
	}
	return sum
}

// Advance ends a round with the counters as they are now.
func (m *Meter) Advance(now time.Time, accounts []report.Account, spooled int64) {
	seconds := max(now.Sub(m.at), transport.PostEvery/2).Seconds()
	perSecond := func(now, before uint64) float64 { return float64(now-min(now, before)) / seconds }
	point := Point{At: now, Spooled: spooled}
	for _, account := range accounts {
		before, known := m.accounts[account.PolicyID]
		was := before.Account
		rate, dropRate := perSecond(account.Received, was.Received), perSecond(dropped(account), dropped(was))
		point.Received, point.Dropped = point.Received+rate, point.Dropped+dropRate
		point.Forwarded += perSecond(account.Forwarded, was.Forwarded)
		point.Bytes += perSecond(account.Bytes, was.Bytes)
		if !known || rate+dropRate+before.Rate > 0 || account.Forwarded != was.Forwarded || account.Surplus != was.Surplus ||
			account.Watched != was.Watched || account.Stale != was.Stale {
			record := AccountRecord{account, rate}
			m.accounts[account.PolicyID], m.changed[account.PolicyID] = record, record
		}
	}
	if len(m.accounts) > len(accounts) { // some policies were deleted
		kept := make(map[string]AccountRecord, len(accounts))
		for _, account := range accounts {
			kept[account.PolicyID] = m.accounts[account.PolicyID]
		}
		m.accounts = kept
		m.accountFeed.Invalidate()
		clear(m.changed)
	}
	if !m.at.IsZero() {
		m.points = append(m.points[max(0, len(m.points)-RatePoints+1):], point)
		m.unposted = min(m.unposted+1, len(m.points))
	}
	m.at = now
}

// Post brings the feeds of accounts and rates up to date.
func (m *Meter) Post(ctx context.Context) error {
	defer clear(m.changed)
	if err := m.accountFeed.Post(ctx, transport.ValuesOf(m.changed), transport.ValuesOf(m.accounts)); err != nil {
		return err
	}
	latest := m.points[len(m.points)-m.unposted:]
	m.unposted = 0
	return m.rateFeed.Post(ctx, transport.Listed(latest), transport.Listed(m.points))
}
