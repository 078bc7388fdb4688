package tally

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
)

// CallResult is how a call ended.
type CallResult uint8

// The results.
const (
	Answered CallResult = iota
	TimedOut
	Failed
)

// callCounts is made at a row's first call, since few rows have any.
type callCounts struct {
	results [Failed + 1]atomic.Uint64
	buckets [len(report.CallBuckets)]atomic.Uint64
	waited  atomic.Int64
}

// CountCall counts a call of a row, with the time that an answer took.
func (b *Book) CountCall(c *Counters, result CallResult, took time.Duration) {
	if c.calls.Load() == nil {
		c.calls.CompareAndSwap(nil, new(callCounts))
	}
	calls := c.calls.Load()
	calls.results[result].Add(1)
	switch result {
	case TimedOut:
		b.Warn(c, "a call got no answer in time lately")
	case Answered:
		calls.waited.Add(int64(took))
		if at, _ := slices.BinarySearch(report.CallBuckets[:], took.Seconds()); at < len(calls.buckets) {
			calls.buckets[at].Add(1)
		}
	default: // its message is among the drops
	}
}

func (c *callCounts) report() *report.Calls {
	if c == nil {
		return nil
	}
	r := &report.Calls{Seconds: time.Duration(c.waited.Load()).Seconds()}
	var within uint64
	for i := range c.buckets {
		within += c.buckets[i].Load()
		r.Within = append(r.Within, within)
	}
	r.Answered, r.TimedOut, r.Failed = c.results[Answered].Load(), c.results[TimedOut].Load(), c.results[Failed].Load() // last, so that it covers the buckets
	return r
}
