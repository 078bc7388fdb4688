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
	message.Shed:           "QoS 0 messages were shed lately, because their link stalled",
	message.InvalidTopic:   "messages whose topic gives no valid name were dropped lately: see the recent drops",
	message.InvalidPayload: "payloads that do not fit were refused lately: see the recent drops",
	message.NameCollision:  "messages whose ROS name another topic has were refused lately: see the recent drops",
	message.UnknownName:    "ROS names that give no topic were refused lately: see the recent drops",
	message.TooManyTopics:  "messages beyond the limit on ROS topics were refused lately",
}

// dropLog keeps the recent drops, and the warnings that they give rise to.
type dropLog struct {
	lately   atomic.Int64 // entries since the warnings were last read, which is every second
	logging  sync.Mutex
	byReason [message.Fates]recentDrops
	warnings map[warning]occurrence
}

// recentDrops is the last drop of each of some topics. A new topic takes the place of the one that has been listed longest.
type recentDrops struct {
	keys  [report.DropsPerReason]Key
	drops [report.DropsPerReason]drop
	added int
}

type drop struct {
	at     time.Time
	row    string
	origin message.Origin
	topic  []byte
	why    error
}

type warning struct{ row, text string }

// An occurrence is the last of a warning. Its cause may be nil.
type occurrence struct {
	at    time.Time
	cause error
}

// enter takes the lock. In a flood it gives up on what is expendable if the lock is held, so that connections do not queue for it.
func (d *dropLog) enter(expendable bool) bool {
	if expendable && d.lately.Load() >= floodOfDrops {
		return d.logging.TryLock()
	}
	d.lately.Add(1)
	d.logging.Lock()
	return true
}

// CountDrop counts a message that is not forwarded, and lists it among the recent drops.
func (b *Book) CountDrop(c *Counters, e *Event) {
	c.drop(e.Fate)
	b.ListDrop(c, e, e.Fate, e.Why)
}

// ListDrop adds a message, or what one output made of it, to the recent drops. It counts nothing.
func (b *Book) ListDrop(c *Counters, e *Event, fate message.Fate, why error) {
	d, topic := &b.drops, e.Message.Topic
	if !d.enter(fate.Intended()) {
		return
	}
	defer d.logging.Unlock()
	recent, key := &d.byReason[fate], BridgeKey(e.Origin.Bridge).Topic(topic)
	at := slices.Index(recent.keys[:], key)
	if at < 0 {
		at = recent.added % len(recent.keys)
		recent.keys[at], recent.added = key, recent.added+1
	}
	entry := &recent.drops[at]
	*entry = drop{time.Now(), c.ID, e.Origin, append(entry.topic[:0], topic[:min(len(topic), dropTopicKept)]...), why}
	if text := dropWarnings[fate]; text != "" {
		d.keepWarning(warning{c.ID, text}, occurrence{at: entry.at})
	}
}

// Warn puts a warning on a row for a while. Its text must be one of a few, since each stays.
func (b *Book) Warn(c *Counters, text string) { b.WarnBecause(c, text, nil) }

// WarnBecause is Warn with a cause, of which the row shows only the latest.
func (b *Book) WarnBecause(c *Counters, text string, cause error) {
	d := &b.drops
	if d.enter(true) {
		defer d.logging.Unlock()
		d.keepWarning(warning{c.ID, text}, occurrence{time.Now(), cause})
	}
}

func (d *dropLog) keepWarning(w warning, last occurrence) {
	if d.warnings == nil {
		d.warnings = map[warning]occurrence{}
	}
	d.warnings[w] = last
}

// Drops returns the recent drops, newest first.
func (b *Book) Drops() []report.Drop {
	d := &b.drops
	d.logging.Lock()
	defer d.logging.Unlock()
	var all []report.Drop
	for fate := range message.Fate(message.Fates) {
		recent := &d.byReason[fate]
		for _, entry := range recent.drops[:min(recent.added, len(recent.drops))] {
			all = append(all, report.Drop{
				At: entry.at.UTC(), PolicyID: entry.row, Bridge: entry.origin.Bridge, Topic: strings.ToValidUTF8(string(entry.topic), "\uFFFD"),
				Direction: entry.origin.Direction.String(), Reason: fate.String(), Intended: fate.Intended(), Detail: resultOf(fate, entry.why).Detail,
			})
		}
	}
	return report.RecentDrops(all)
}

// Warnings returns the warnings that still hold, by row id.
func (b *Book) Warnings() map[string][]string {
	d := &b.drops
	d.logging.Lock()
	defer d.logging.Unlock()
	d.lately.Store(0)
	maps.DeleteFunc(d.warnings, func(_ warning, last occurrence) bool { return time.Since(last.at) > warningLife })
	all := map[string][]string{}
	for w, last := range d.warnings {
		if last.cause != nil {
			w.text += ", because " + last.cause.Error()
		}
		all[w.row] = append(all[w.row], w.text)
		slices.Sort(all[w.row])
	}
	for row, found := range b.stalenessByRow() {
		if found.Warning != "" {
			all[row] = slices.Insert(all[row], 0, found.Warning)
		}
	}
	return all
}
