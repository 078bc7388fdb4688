package stale

import (
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/statepub/traffic"
)

// The note is written whole, so the rest between two writes grows by restPerTopic with each topic.
const restPerTopic = 300 * time.Microsecond

// noted is a topic as the state folder keeps it.
type noted struct {
	traffic.TopicName
	Seen      int64 `json:"seen"` // Unix nanoseconds
	QuietMS   int64 `json:"quiet_ms,omitempty"`
	Dismissed bool  `json:"dismissed,omitempty"`
}

func (w *Watch) restore() error {
	all, err := w.note.Read()
	if err != nil {
		return fmt.Errorf("the topics that stale_after_ms watched cannot be read, so each is watched again from its next message: %w", err)
	}
	for _, n := range all {
		w.topics[n.TopicName] = &watched{seen: n.Seen, quiet: time.Duration(n.QuietMS) * time.Millisecond, dismissed: n.Dismissed}
	}
	return nil
}

// Save writes the topics to the state folder if that is due or, at the end, if there are any.
func (w *Watch) Save(ending bool) error {
	w.mutex.Lock()
	rested := w.at.Sub(w.savedAt)
	due := w.unsaved && (ending || rested >= time.Duration(len(w.topics))*restPerTopic) || len(w.topics) > 0 && (ending || rested >= refreshEvery)
	if !due {
		w.mutex.Unlock()
		return nil
	}
	all := make([]noted, 0, len(w.topics))
	for name, t := range w.topics {
		n := noted{name, t.seen, t.quiet.Milliseconds(), t.dismissed}
		if w.peerSays(name, Heard) { // that node may be gone by the next start
			n.QuietMS = 0
		}
		all = append(all, n)
	}
	w.unsaved, w.savedAt = false, w.at
	w.mutex.Unlock()
	return w.note.Write(all)
}
