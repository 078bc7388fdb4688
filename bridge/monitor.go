package bridge

import (
	"fmt"
	"strconv"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// DroppedTopic is where Mosquitto counts what it drops. It tells a subscriber in no other way.
const DroppedTopic = "$SYS/broker/publish/messages/dropped"

// warningLife is how long an event stays among the warnings.
const warningLife = 10 * time.Minute

type monitor struct {
	dropped   *uint64
	droppedAt time.Time
}

func (b *Bridge) watchDrops(batch *message.Batch) {
	for _, m := range batch.Messages {
		count, err := strconv.ParseUint(string(m.Payload), 10, 64)
		if err != nil {
			continue
		}
		b.update(func() {
			last := b.monitor.dropped
			if last != nil && count > *last {
				b.monitor.droppedAt = batch.Arrived
			}
			b.unsaved = b.unsaved || last == nil || count != *last
			b.monitor.dropped = &count
		})
	}
}

// Warnings lists the problems that do not stop the connections.
func (b *Bridge) Warnings() []string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.warnings()
}

func (b *Bridge) warnings() (all []string) {
	if time.Since(b.monitor.droppedAt) < warningLife {
		all = append(all, "the broker has lately dropped messages for a subscriber, which may be Sluice: raise its max_queued_messages")
	}
	for _, m := range b.members {
		if asked := b.Settings.V5.SessionExpiry.Std(); m.persistent() && m.conn != nil && b.Settings.MQTT5() && m.conn.SessionExpiry < asked {
			all = append(all, fmt.Sprintf("the broker keeps messages for a Sluice that is away for only %v, and not %v: raise its limit on session expiry", m.conn.SessionExpiry, asked))
			break
		}
	}
	for _, m := range b.members {
		if time.Since(m.takenOver) < warningLife && m.problem == "" {
			return append(all, "a while ago, "+m.takeover)
		}
	}
	return all
}
