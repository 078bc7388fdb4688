package bridge

import (
	"bytes"
	"maps"
	"strconv"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
)

// A broker tells a subscriber nothing of what it drops for it. Some count it, under these filters or in an API.
const (
	// DroppedTopic is Mosquitto's count, which covers all its clients.
	DroppedTopic = "$SYS/broker/publish/messages/dropped"
	// EMQXDropped is likewise that of each node of EMQX, which publishes it once a minute.
	EMQXDropped = "$SYS/brokers/+" + emqxCounter
	emqxCounter = "/metrics/delivery/dropped/queue_full"

	maxCounts = 4096
)

// drops follows a broker's counts. The bridge's mutex guards it.
type drops struct {
	filter string            // under which a count is subscribed, or empty
	counts map[string]uint64 // as last seen, by topic or client id
	heard  bool              // a count has been read in this run
	// apiProblem says why the API gave no counts.
	apiProblem string
	// overflowAt is when Mosquitto's count last rose.
	overflowAt time.Time
}

// CounterBrand returns the brand whose count of drops a topic is, or none.
func CounterBrand(name []byte) Brand {
	switch {
	case string(name) == DroppedTopic:
		return Mosquitto
	case bytes.HasPrefix(name, []byte("$SYS/brokers/")) && bytes.HasSuffix(name, []byte(emqxCounter)):
		return EMQX
	}
	return ""
}

// wantCount has the anchor subscribe to the count that this broker may have.
func (b *Bridge) wantCount() {
	m := b.members[b.lockID()]
	if m == nil {
		return
	}
	delete(m.wanted, b.drops.filter)
	switch brand := b.brand(); {
	case b.Settings.Admin.Kind == "emqx", brand == RabbitMQ, m.persistent() && b.Claim == ClaimIdle:
		b.drops.filter = ""
	case brand == EMQX:
		b.drops.filter = EMQXDropped
	default:
		b.drops.filter = DroppedTopic
	}
	b.rowHasCount.Store(m.forwardsCount())
	if b.rowHasCount.Load() {
		b.drops.filter = ""
	}
	if b.drops.filter != "" {
		m.wanted[b.drops.filter] = &Subscription{Member: m.Member, Filter: Filter{Text: b.drops.filter, Replay: true}}
	}
}

// watchDrops reads the counts among a batch's messages.
func (b *Bridge) watchDrops(batch *message.Batch) {
	for i := range batch.Messages {
		m := &batch.Messages[i]
		brand := CounterBrand(m.Topic)
		if brand == "" {
			continue
		}
		count, err := strconv.ParseUint(string(m.Payload), 10, 64)
		if err != nil {
			continue
		}
		b.update(func() {
			b.told = brand
			// A stored count is from before our time. A first one that comes later may include our own drops.
			if _, known := b.drops.counts[string(m.Topic)]; !known && m.Retain {
				b.drops.counts[string(m.Topic)], b.unsaved = count, true
			}
			if b.noteCount(string(m.Topic), count) && brand == Mosquitto {
				b.drops.overflowAt = batch.Arrived
			}
		})
	}
}

// noteCount reports whether a count shows new drops.
func (b *Bridge) noteCount(source string, count uint64) (rose bool) {
	last, known := b.drops.counts[source]
	if !known && len(b.drops.counts) >= maxCounts {
		return false
	}
	b.drops.counts[source], b.drops.heard, b.unsaved = count, true, b.unsaved || count != last
	if count < last { // the broker, or the session, has started afresh
		last = 0
	}
	if count > last {
		b.lose(QueueFull, count-last)
	}
	return count > last
}

// CountDrops takes what the broker's API says it has dropped for each of the bridge's sessions, or why it says nothing.
func (b *Bridge) CountDrops(byClientID map[string]uint64, problem error) {
	b.mutex.Lock()
	before := b.warnings()
	b.drops.apiProblem = ""
	if problem != nil {
		b.drops.apiProblem = problem.Error()
	} else {
		b.drops.heard = true
		maps.DeleteFunc(b.drops.counts, func(source string, _ uint64) bool { return byClientID[source] == 0 })
		for clientID, count := range byClientID {
			b.noteCount(clientID, count)
		}
	}
	changed := len(b.warnings()) != len(before)
	b.mutex.Unlock()
	b.saveRecord()
	if changed {
		b.Changed()
	}
}

func (b *Bridge) dropsCounted() bool { return b.drops.heard && b.countProblem() == "" }

// countProblem warns of a count that should be there and is not. EMQX's stock queue overflows in any burst.
func (b *Bridge) countProblem() string {
	const unseen = "messages that the broker drops go unseen"
	if b.drops.apiProblem != "" {
		return unseen + ", because " + b.drops.apiProblem
	}
	if m := b.members[b.lockID()]; m != nil && b.drops.filter == EMQXDropped && m.answers[EMQXDropped].Refusal != nil {
		return unseen + `: set admin.kind = "emqx" with an API key, or let Sluice subscribe to ` + EMQXDropped
	}
	return ""
}
