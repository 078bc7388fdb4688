package experiment

import (
	"errors"
	"testing"

	"github.com/sluice-bridge/sluice/experiment/watch"
)

// What a full record has left out may be what an expect_none looks for.
func TestAFloodFailsAnExpectationUntilTheNextRound(t *testing.T) {
	r, none := newRecord(map[side][]string{{}: {"a", "b"}}), &step{kind: expectNone, topic: "b"}
	for range maxArrivals {
		r.add(side{}, watch.Observation{Topic: "a"})
		r.add(side{}, watch.Observation{Topic: "unwanted"})
	}
	r.add(side{}, watch.Observation{Topic: "b"})
	if _, err := r.take(none, new(int)); !errors.Is(err, errFlood) || len(r.all()) != maxArrivals+maxOthers {
		t.Errorf("it holds %d messages, and said %v", len(r.all()), err)
	}
	r.restart()
	if found, err := r.take(none, new(int)); found != nil || err != nil {
		t.Errorf("the next round has %v and %v", found, err)
	}
}
