package report

import (
	"slices"
	"time"
)

// DropsPerReason is how many topics the recent drops hold for each reason, so that no reason crowds out another.
const DropsPerReason = 20

// Drop is the last message on a topic that was not forwarded for some reason.
type Drop struct {
	At        time.Time `json:"at"`
	PolicyID  string    `json:"policy_id"`
	Bridge    string    `json:"bridge"`
	Topic     string    `json:"topic"`
	Direction string    `json:"direction"`
	Reason    string    `json:"reason"`
	Intended  bool      `json:"intended"` // a policy asks for it
	Detail    string    `json:"detail,omitempty"`
}

// RecentDrops returns, newest first, the last drop of each topic for each reason, up to DropsPerReason.
func RecentDrops(drops []Drop) []Drop {
	recent, seen, counts := []Drop{}, map[[3]string]bool{}, map[string]int{}
	for _, drop := range slices.SortedStableFunc(slices.Values(drops), func(a, b Drop) int { return b.At.Compare(a.At) }) {
		if key := [3]string{drop.Bridge, drop.Topic, drop.Reason}; !seen[key] && counts[drop.Reason] < DropsPerReason {
			seen[key], recent = true, append(recent, drop)
			counts[drop.Reason]++
		}
	}
	return recent
}
