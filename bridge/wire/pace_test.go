package wire

import (
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

func TestOnlyASteadyStreamWithRoomInItsWindowGathers(t *testing.T) {
	const delay = 4 * time.Millisecond
	// In want, each read is g if the next one gathers, and otherwise the window: o(pen), f(illing) or F(ull).
	for name, c := range map[string]struct {
		delay, gap  time.Duration
		asked, hint int
		prompt      bool
		opens       []int
		want        string
	}{
		"a steady stream":               {delay: delay, gap: time.Millisecond, opens: []int{4, 8, 12, 4}, want: "oggg"},
		"lone messages":                 {delay: delay, gap: delay, opens: []int{1, 1, 1}, want: "ooo"},
		"a row that never waits":        {delay: delay, gap: time.Millisecond, prompt: true, opens: []int{4, 8, 12}, want: "ooo"},
		"no batch_delay":                {gap: time.Microsecond, opens: []int{4, 8, 12}, want: "ooo"},
		"the window that we asked for":  {delay: delay, gap: time.Millisecond, asked: 16, opens: []int{4, 6, 8, 16, 1}, want: "ogfFF"},
		"a broker that stops as hinted": {delay: delay, gap: time.Millisecond, hint: 32, opens: []int{16, 32, 4, 16, 32}, want: "oggfF"},
		"a broker that goes past it":    {delay: delay, gap: time.Millisecond, hint: 20, opens: []int{10, 20, 24, 12, 20}, want: "ogggg"},
		"a broker that stops unhinted":  {delay: delay, gap: time.Millisecond, opens: []int{4, 50, 50, 8}, want: "ogFF"},
	} {
		p, got := &pacer{delay: c.delay, asked: c.asked}, ""
		p.hint.Store(int64(c.hint))
		now := time.Now().Add(time.Hour) // so that none of the delay has passed
		for _, open := range c.opens {
			now = now.Add(c.gap)
			batch := &message.Batch{Arrived: now, Messages: make([]message.Message, 4), Prompt: c.prompt, Window: p.window(open, now)}
			if p.next(batch) > 0 {
				got += "g"
			} else {
				got += "ofF"[batch.Window:][:1]
			}
		}
		if got != c.want {
			t.Errorf("%s gives %s, want %s", name, got, c.want)
		}
	}
}
