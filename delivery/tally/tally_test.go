package tally

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

func plainRoute(direction message.Direction) *route.Route {
	return &route.Route{Spec: route.Spec{Rule: &policy.Rule{Row: new(policy.NewRow("#"))}}, Origin: message.Origin{Bridge: "main", Direction: direction}}
}

func eventOf(by *route.Route, topic string, arrived int64, fate message.Fate) *Event {
	return &Event{Origin: by.Origin, Route: by, Arrived: arrived, Message: message.Message{Topic: []byte(topic), Payload: []byte("x")}, Verdict: Verdict{Fate: fate}}
}

func TestNoFloodOfDropsHidesARareOne(t *testing.T) {
	book, by := NewBook(), plainRoute(message.In)
	counters := book.Open("row", "#", "")
	book.Drop(counters, eventOf(by, "rare", 1, message.InvalidPayload))
	for i := range 5000 {
		book.Drop(counters, eventOf(by, fmt.Sprint("many/", i), 2, message.Denied))
		book.Drop(counters, eventOf(by, "noisy", 2, message.InvalidPayload))
	}
	failed := map[string]int{}
	for _, drop := range book.Drops() {
		if !drop.Intended {
			failed[drop.Topic]++
		}
	}
	if len(failed) != 2 || failed["rare"] != 1 || failed["noisy"] != 1 {
		t.Errorf("the drops that no policy asks for are %v", failed)
	}
}

func TestAnOutcomeIsThatOfTheNewestMessageInEitherDirection(t *testing.T) {
	book, in, out := NewBook(), plainRoute(message.In), plainRoute(message.Out)
	book.KeepOutcomes()
	book.Note(eventOf(out, "a", 30, message.Forwarded))
	book.Note(eventOf(in, "a", 20, message.Expired))
	book.Note(eventOf(in, "a", 40, message.Rate))
	var got string
	book.Outcomes(time.Now(), func(o Outcome) {
		got += fmt.Sprintln(o.Arrived, o.Report.Direction, o.Report.Fate, o.Failure.Report.Direction, o.Failure.Report.Fate, string(o.Failure.Payload))
	})
	if want := "30 out forwarded in expired x\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func recordsOf(topics int) (records []message.Record) {
	for i := range topics {
		m := message.Message{Topic: fmt.Appendf(nil, "fleet/site%d/robot-%05d/state", i%10, i), Payload: make([]byte, 120)}
		records = append(records, m.AppendRecord(nil, 2))
	}
	return records
}

func TestRecordingAllocatesNothing(t *testing.T) {
	book, by, records := NewBook(), plainRoute(message.In), recordsOf(500)
	book.KeepOutcomes()
	counters, failure := book.Open("row", "#", ""), eventOf(by, "bad", 2, message.InvalidPayload)
	failure.Why = errors.New("it does not fit")
	if allocations := testing.AllocsPerRun(100, func() {
		recorder := book.Record()
		for _, record := range records {
			recorder.Forwarded(by, record)
		}
		recorder.Close()
		book.Drop(counters, failure)
	}); allocations != 0 {
		t.Errorf("%v allocations a batch", allocations)
	}
}

// A round can take long, and a flood can end within it.
func TestAMessageThatIsThinnedAfterARoundBeganCountsAsForwarded(t *testing.T) {
	book, by := NewBook(), plainRoute(message.In)
	book.KeepOutcomes()
	began, arrived := time.Now().Add(-time.Second), time.Now().Add(-time.Millisecond).UnixNano()
	recorder := book.Record()
	for _, record := range recordsOf(exactForwards) {
		recorder.Forwarded(by, record)
	}
	thinned := recorder.Thins(arrived)
	recorder.Close()
	if before := book.Outcomes(began, func(Outcome) {}).ForwardedBefore; !thinned || before <= arrived {
		t.Errorf("thinned is %v, and it arrived %v too late to count", thinned, time.Duration(arrived-before))
	}
}
