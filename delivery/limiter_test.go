package delivery

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/message"
)

func TestPastTheMostCappedTopicsNewOnesPassAndStoredValuesReturn(t *testing.T) {
	book, now := tally.NewBook(), time.Now()
	r, row := newLimiter(book, budget.New(64<<20), true), &Row{Counters: book.Find("row")}
	on := func(n int) *message.Message { return &message.Message{Topic: []byte(strconv.Itoa(n))} }
	for n := range maxCappedTopics + 1 {
		r.restore(row, on(n).AppendRecord(nil, 1), 0)
	}
	if r.restored != maxCappedTopics+1 {
		t.Errorf("%d values are restored, want all %d", r.restored, maxCappedTopics+1)
	}
	for range 2 {
		if r.hold(row, time.Hour, on(-1), 1, 0, now) {
			t.Error("a further topic is held")
		}
	}
}
