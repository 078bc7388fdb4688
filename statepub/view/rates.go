package view

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// A node whose last point is lateAfter behind the newest is not waited for.
const lateAfter = 2500 * time.Millisecond

// rateCopies has the rates of every node on the roster, running or not.
type rateCopies struct {
	sync.Mutex
	byNode map[int]*transport.Replica[traffic.Point]
}

// Rates returns the last minutes' rates over all nodes that ran then, oldest first. It is empty if none runs now.
func (v *View) Rates(ctx context.Context) ([]traffic.Point, error) {
	beats, roster, err := v.heartbeats(ctx)
	if err != nil || len(beats) == 0 {
		return []traffic.Point{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, transport.PostTimeout)
	defer cancel()
	v.rates.Lock()
	defer v.rates.Unlock()
	var series [][]traffic.Point
	copies := map[int]*transport.Replica[traffic.Point]{}
	for _, node := range slices.Concat(roster.Alive, roster.Absent) {
		copies[node] = cmp.Or(v.rates.byNode[node], &transport.Replica[traffic.Point]{})
		points, err := copies[node].Read(ctx, v.backend, transport.Feed{Node: node, Name: transport.RatesFeed})
		if err != nil {
			return nil, err
		}
		series = append(series, points)
	}
	v.rates.byNode = copies
	return SumRates(series...), nil
}

// SumRates adds up the points of some nodes, second by second. Nodes post out of step, so it ends where all that are running have got to.
func SumRates(series ...[]traffic.Point) []traffic.Point {
	series = slices.DeleteFunc(slices.Clone(series), func(points []traffic.Point) bool { return len(points) == 0 })
	sums := []traffic.Point{}
	if len(series) == 0 {
		return sums
	}
	var ends []time.Time
	start := series[0][0].At
	for _, points := range series {
		ends = append(ends, points[len(points)-1].At)
		if points[0].At.Before(start) {
			start = points[0].At
		}
	}
	slices.SortFunc(ends, time.Time.Compare)
	first, _ := slices.BinarySearchFunc(ends, ends[len(ends)-1].Add(-lateAfter), time.Time.Compare)
	end := ends[first].Truncate(time.Second)
	for at := end.Add(-(traffic.RatePoints - 1) * time.Second); !at.After(end); at = at.Add(time.Second) {
		if at.Before(start.Truncate(time.Second)) {
			continue
		}
		sum := traffic.Point{At: at}
		for _, points := range series {
			i, _ := slices.BinarySearchFunc(points, at, func(p traffic.Point, at time.Time) int { return p.At.Compare(at) })
			if i < len(points) && points[i].At.Sub(at) <= points[i].Span {
				p := &points[i]
				sum.Received, sum.Forwarded, sum.Dropped = sum.Received+p.Received, sum.Forwarded+p.Forwarded, sum.Dropped+p.Dropped
				sum.Bytes, sum.Spooled = sum.Bytes+p.Bytes, sum.Spooled+p.Spooled
			}
		}
		sums = append(sums, sum)
	}
	return sums
}
