package tally

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
)

const (
	dropsKept     = 100
	dropTopicKept = 512
	floodOfDrops  = 1000
	// warningLife is how long a warning stays on its row after its last cause.
	warningLife = 5 * time.Minute
)

// Drops that the row asked for are no cause for a warning; these are.
var dropWarnings = [message.Fates]string{
	message.ACL:            "messages from publishers that are not listed were dropped lately",
	message.NoIdentity:     "messages that lack the identity which a rewrite rule needs were dropped lately",
	message.TooLarge:       "messages over max_message_size were dropped lately",
	message.Shed:           "QoS 0 messages were shed lately, because the mesh stalled",
	message.InvalidTopic:   "messages whose topic gives no valid name were dropped lately: see the recent drops",
	message.InvalidPayload: "payloads that do not fit a ros2 output were refused lately: see the recent drops",
	message.NameCollision:  "messages whose ROS name another topic has were refused lately: see the recent drops",
	message.TooManyTopics:  "messages beyond the limit on ROS topics were refused lately",
}

// dropLog keeps the last drops, and the warnings that they give rise to.
type dropLog struct {
	lately   atomic.Int64 // entries since the warnings were last read, which is every second
	logging  sync.Mutex
	drops    [dropsKept]drop
	count    int
	warnings map[warning]time.Time
}

type drop struct {
	at    time.Time
	row   string
	topic []byte
	fate  message.Fate
	why   error
}

type warning struct{ row, text string }

// enter takes the lock. In a flood of drops it gives up if the lock is held, so that connections do not queue for it.
func (d *dropLog) enter() bool {
	if d.lately.Load() >= floodOfDrops {
		return d.logging.TryLock()
	}
	d.lately.Add(1)
	d.logging.Lock()
	return true
}

// Drop counts a message that is not forwarded, and notes it.
func (b *Book) Drop(c *Counters, topic []byte, fate message.Fate, why error) {
	c.fates[fate].Add(1)
	b.Note(c, topic, fate, why)
}

// Note adds to the last drops, and counts nothing.
func (b *Book) Note(c *Counters, topic []byte, fate message.Fate, why error) {
	d := &b.drops
	if !d.enter() {
		return
	}
	defer d.logging.Unlock()
	entry := &d.drops[d.count%dropsKept]
	*entry = drop{time.Now(), c.ID, append(entry.topic[:0], topic[:min(len(topic), dropTopicKept)]...), fate, why}
	d.count++
	if text := dropWarnings[fate]; text != "" {
		d.keepWarning(warning{c.ID, text}, entry.at)
	}
}

// Warn puts a warning on a row for a while.
func (b *Book) Warn(c *Counters, text string) {
	d := &b.drops
	if d.enter() {
		defer d.logging.Unlock()
		d.keepWarning(warning{c.ID, text}, time.Now())
	}
}

func (d *dropLog) keepWarning(w warning, at time.Time) {
	if d.warnings == nil {
		d.warnings = map[warning]time.Time{}
	}
	d.warnings[w] = at
}

// Drops returns the last drops, newest first.
func (b *Book) Drops() []report.Drop {
	d := &b.drops
	d.logging.Lock()
	defer d.logging.Unlock()
	all := make([]report.Drop, min(d.count, dropsKept))
	for i := range all {
		entry := d.drops[(d.count-1-i)%dropsKept]
		all[i] = report.Drop{At: entry.at.UTC(), PolicyID: entry.row, Topic: strings.ToValidUTF8(string(entry.topic), "\uFFFD"), Reason: entry.fate.String()}
		if entry.why != nil {
			all[i].Detail = entry.why.Error()
		}
	}
	return all
}

// Warnings returns the warnings that still hold, by row id.
func (b *Book) Warnings() map[string][]string {
	d := &b.drops
	d.logging.Lock()
	defer d.logging.Unlock()
	d.lately.Store(0)
	maps.DeleteFunc(d.warnings, func(_ warning, at time.Time) bool { return time.Since(at) > warningLife })
	all := map[string][]string{}
	for w := range d.warnings {
		all[w.row] = append(all[w.row], w.text)
		slices.Sort(all[w.row])
	}
	return all
}
