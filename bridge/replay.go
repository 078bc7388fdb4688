package bridge

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// replayQuiet ends a replay. MQTT has no end mark, and EMQX sends stored values after its SUBACK, in bursts.
const replayQuiet = 300 * time.Millisecond

// Replay passes on the broker's stored retained messages under some filters, once.
// Live messages come too, without the retain flag. A broker may cut a replay
// short without a word, so the caller has to compare two.
func (b *Bridge) Replay(ctx context.Context, filters []string, receive func(*message.Batch)) error {
	var stored atomic.Int64
	session := Session{ClientID: VisitorID(b.Settings, "retained"), Clean: true, MaxPayload: b.MaxPayload}
	conn, err := Connect(ctx, b.Settings, session, func(batch *message.Batch) {
		receive(batch)
		for i := range batch.Messages {
			if batch.Messages[i].Retain {
				stored.Add(1)
				break
			}
		}
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, filter := range filters {
		// At QoS 1 the replay would always be cut at the broker's window and queue.
		if _, err := conn.Subscribe(ctx, Filter{Text: filter, Replay: true}); err != nil {
			return err
		}
	}
	for seen := int64(-1); seen != stored.Load(); {
		seen = stored.Load()
		nudge.Sleep(ctx, replayQuiet)
	}
	// A stall could pass for quiet, but not for an answer.
	return conn.Unsubscribe(ctx, fenceFilter)
}
