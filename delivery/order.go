package delivery

import "github.com/zeebo/xxh3"

// topicSlots is large enough that few topics in use share a slot. Those that do only keep a stricter order.
const topicSlots = 1 << 17

// order keeps a topic's messages in order across the two lanes, in constant memory. For each
// lane it knows the last batch that had the topic. The topic is queued there until that batch is finished.
type order struct {
	last [lanes][topicSlots]uint64
	// unlisted is the last confirmed batch whose topics are unknown, because it came from the disk.
	unlisted uint64
}

func slotOf(topic []byte) uint64 { return xxh3.Hash(topic) % topicSlots }

// queuedIn returns the last unfinished batch of a lane that may have a topic, or zero.
func (q *Queue) queuedIn(id LaneID, slot uint64) uint64 {
	l := &q.lanes[id]
	if id == Confirmed && q.backlog.rewinding { // any topic may have parked messages that are about to leave
		return l.begun
	}
	if l.finished >= l.begun {
		return 0
	}
	last := q.order.last[id][slot]
	if id == Confirmed {
		last = max(last, q.order.unlisted)
	}
	if last <= l.finished {
		return 0
	}
	return last
}

// noteOrder records that a batch has a topic. A confirmed batch then waits for what best effort still has of it.
func (q *Queue) noteOrder(id LaneID, slot uint64, b *batch) {
	q.order.last[id][slot] = b.number
	if id == Confirmed {
		b.after = max(b.after, q.queuedIn(BestEffort, slot))
	}
}
