package zenoh_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

// Each thread remembers which declaration last passed on a key. A new inbox, as after a reconnect, often has the old one's address.
func TestANewInboxTakesNothingForACopyOfWhatAnEarlierOneHad(t *testing.T) {
	session, err := zenoh.OpenRouter("", []string{"tcp/" + rig.FreeAddress(t)})
	rig.Must(t, err)
	defer session.Close()
	runtime.LockOSThread() // a session calls its own subscribers on the thread that sends
	defer runtime.UnlockOSThread()
	for round := range 200 {
		inbox := session.Listen(1024)
		var withdrawals []func()
		for _, expression := range []string{"other/a", "other/b", "cmd"}[round%3:] {
			withdraw, err := inbox.Subscribe(expression)
			rig.Must(t, err)
			withdrawals = append(withdrawals, withdraw)
		}
		rig.Must(t, session.Send(zenoh.Command{Key: "cmd", Payload: []byte("stop")}))
		for _, withdraw := range slices.Backward(withdrawals) {
			withdraw()
		}
		inbox.Close()
		if arrivals, _ := inbox.Take(0); len(arrivals) != 1 {
			t.Fatalf("inbox %d has %d samples", round, len(arrivals))
		}
		inbox.Take(0)
	}
}
