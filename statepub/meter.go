package statepub

import (
	"context"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
)

// ratePoints is how many rounds of rates a node keeps.
const ratePoints = 300

// Point is the rates, per second, and the spool's depth during one round.
type Point struct {
	At        time.Time `json:"at"`
	Received  float64   `json:"received"`
	Forwarded float64   `json:"forwarded"`
	Dropped   float64   `json:"dropped"`
	Bytes     float64   `json:"bytes"`
	Spooled   int64     `json:"spooled"`
}

type accountRecord struct {
	Account report.Account
	Rate    float64
}

// A meter turns a node's counters into rates.
type meter struct {
	at       time.Time
	accounts map[string]accountRecord
	changed  map[string]accountRecord
	points   []Point
	unposted int // of the points

	accountLog journal[accountRecord]
	rateLog    journal[Point]
}

func newMeter(board Board, node int) *meter {
	return &meter{
		accounts: map[string]accountRecord{}, changed: map[string]accountRecord{},
		accountLog: journal[accountRecord]{board: board, feed: Feed{node, accountsFeed}},
		rateLog:    journal[Point]{board: board, feed: Feed{node, ratesFeed}},
	}
}

func dropped(account report.Account) (sum uint64) {
	for _, count := range account.Dropped {
		sum += count
	}
	return sum
}

func (m *meter) advance(now time.Time, node Report) {
	seconds := max(now.Sub(m.at), postEvery/2).Seconds()
	perSecond := func(now, before uint64) float64 { return float64(now-min(now, before)) / seconds }
	point := Point{At: now, Spooled: node.Spool.Messages}
	for _, account := range node.Accounts {
		before, known := m.accounts[account.PolicyID]
		was := before.Account
		rate, dropRate := perSecond(account.Received, was.Received), perSecond(dropped(account), dropped(was))
		point.Received, point.Dropped = point.Received+rate, point.Dropped+dropRate
		point.Forwarded += perSecond(account.Forwarded, was.Forwarded)
		point.Bytes += perSecond(account.Bytes, was.Bytes)
		if !known || rate+dropRate+before.Rate > 0 || account.Forwarded != was.Forwarded || account.Surplus != was.Surplus {
			record := accountRecord{account, rate}
			m.accounts[account.PolicyID], m.changed[account.PolicyID] = record, record
		}
	}
	if len(m.accounts) > len(node.Accounts) { // some policies were deleted
		kept := make(map[string]accountRecord, len(node.Accounts))
		for _, account := range node.Accounts {
			kept[account.PolicyID] = m.accounts[account.PolicyID]
		}
		m.accounts, m.accountLog.intact = kept, false
		clear(m.changed)
	}
	if !m.at.IsZero() {
		m.points = append(m.points[max(0, len(m.points)-ratePoints+1):], point)
		m.unposted = min(m.unposted+1, len(m.points))
	}
	m.at = now
}

func (m *meter) postAccounts(ctx context.Context) error {
	defer clear(m.changed)
	return m.accountLog.post(ctx, valuesOf(m.changed), valuesOf(m.accounts))
}

func (m *meter) postRates(ctx context.Context) error {
	latest := m.points[len(m.points)-m.unposted:]
	m.unposted = 0
	return m.rateLog.post(ctx, listed(latest), listed(m.points))
}
