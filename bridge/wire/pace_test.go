package wire

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// gathers reports, for each of some reads, whether the next one may wait.
func gathers(p *pacer, gap time.Duration, prompt bool, opens ...int) (all []bool) {
	now := time.Now().Add(time.Hour) // so that none of the delay has passed
	for _, open := range opens {
		now = now.Add(gap)
		p.window(open, now)
		all = append(all, p.next(&message.Batch{Arrived: now, Messages: make([]message.Message, 4), Prompt: prompt}) > 0)
	}
	return all
}

func TestOnlyASteadyStreamGathers(t *testing.T) {
	const delay = 4 * time.Millisecond
	for name, c := range map[string]struct {
		pacer  pacer
		gap    time.Duration
		prompt bool
		opens  []int
		want   []bool
	}{
		"a steady stream":                      {pacer{delay: delay}, time.Millisecond, false, []int{4, 8, 12, 4}, []bool{false, true, true, true}},
		"lone messages":                        {pacer{delay: delay}, delay, false, []int{1, 1, 1}, []bool{false, false, false}},
		"a row that never waits":               {pacer{delay: delay}, time.Millisecond, true, []int{4, 8, 12}, []bool{false, false, false}},
		"no batch_delay":                       {pacer{}, time.Microsecond, false, []int{4, 8, 12}, []bool{false, false, false}},
		"a broker that stops at 32":            {pacer{delay: delay}, time.Millisecond, false, []int{4, 32, 32, 32, 8}, []bool{false, true, true, false, false}},
		"half of the window that we asked for": {pacer{delay: delay, receiveMaximum: 16}, time.Millisecond, false, []int{4, 6, 8}, []bool{false, true, false}},
	} {
		if got := gathers(&c.pacer, c.gap, c.prompt, c.opens...); !slices.Equal(got, c.want) {
			t.Errorf("%s gathers %v, want %v", name, got, c.want)
		}
	}
}
