package zenoh_test

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

// growStack uses about a kilobyte of stack for each level.
func growStack(levels int) byte {
	var frame [1024]byte
	if levels > 0 {
		frame[levels%len(frame)] = growStack(levels - 1)
	}
	return frame[0]
}

// Rust gives an empty slice the address 1. Go ends the process if it finds that on a stack which it moves.
func TestAStackCanGrowWhileItHoldsAnEmptySample(t *testing.T) {
	session, err := zenoh.OpenRouter("", []string{"tcp/" + rig.FreeAddress(t)})
	rig.Must(t, err)
	defer session.Close()
	sizes := make(chan int, 1)
	rig.Must(t, session.Subscribe("empty", zenoh.Live, func(sample zenoh.Received) {
		payload := bytes.TrimRight(sample.Payload, "\n") // a result is kept in the frame, where the runtime checks it
		growStack(1000)
		sizes <- len(hex.Dump(payload))
	}))
	rig.Must(t, session.Send(zenoh.Command{Key: "empty"}))
	if size := <-sizes; size != 0 {
		t.Errorf("its dump has %d bytes", size)
	}
}
