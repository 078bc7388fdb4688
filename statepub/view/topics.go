package view

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// HighRate is the messages a second from which a topic counts as busy.
const HighRate = 10

// Topic is what the live nodes know of a topic.
type Topic struct {
	traffic.TopicName
	Last     *Sample `json:"last"`    // nil for a stale topic that no running node has had a message on
	Sampled  bool    `json:"sampled"` // Last is of the latest second, but may not be its last message
	Count    uint64  `json:"count"`
	Bytes    uint64  `json:"bytes"`
	Rate     float64 `json:"rate"`
	ByteRate float64 `json:"byte_rate"`
	Retained bool    `json:"retained"` // the broker is known to store a value
	Scanned  bool    `json:"scanned"`  // Last was seen by a scan
	// Direction is that of the row which forwards the topic, if there is one.
	Direction string `json:"direction,omitempty"`
	// Fate is how the topic stands now, in one word. Outcome is what became of the last message whose fate is known.
	Fate       string    `json:"fate"`
	Outcome    *Outcome  `json:"outcome,omitempty"`
	StaleSince time.Time `json:"stale_since,omitzero"`
}

// Judge gives the fate that the policies would give a message on a topic, and the direction of its row: "" if none forwards it.
type Judge func(traffic.TopicName) (fate message.Fate, direction string)

// Query selects topics. Its zero value, with a Judge, selects all.
type Query struct {
	Bridge                                 string
	Search                                 string // in the topic or its value, in any letter case
	Filter                                 string // a valid MQTT filter
	Retained, QoS2, HighRate, NotForwarded bool
	Stale, Commands                        bool
	Judge                                  Judge
	Offset, Limit                          int // a Limit of zero is none
}

// Narrows reports whether the query leaves out any of its bridge's topics.
func (q Query) Narrows() bool {
	return q.Search != "" || q.Filter != "" || q.Retained || q.QoS2 || q.HighRate || q.NotForwarded || q.Stale || q.Commands
}

func (q Query) onPage(position int) bool {
	return position >= q.Offset && (q.Limit == 0 || position-q.Offset < q.Limit)
}

// Summary is the totals of a bridge's topics, whatever else a query asks.
type Summary struct {
	Topics   int           `json:"topics"`
	Rate     float64       `json:"rate"`
	ByteRate float64       `json:"byte_rate"`
	Retained int           `json:"retained"`
	Stale    int           `json:"stale"`
	Nodes    int           `json:"nodes"`
	Cap      int           `json:"cap"`
	Full     bool          `json:"full"`     // a node lists no more topics
	LeftOut  uint64        `json:"left_out"` // messages whose topics are not listed
	Scan     *command.Scan `json:"scan"`
	// Unsearched is how many topics a search left out although it could read only the start of their value.
	Unsearched int `json:"unsearched"`
}

func (t *indexed) public(judge Judge, valueLimit int) Topic {
	topic := Topic{
		TopicName: t.name(), Sampled: t.Sampled, Count: t.Count, Bytes: t.Bytes,
		Rate: t.Rate, ByteRate: t.ByteRate, Retained: t.Retained, Scanned: t.Scanned, Fate: t.fate(judge),
	}
	_, topic.Direction = judge(t.name())
	if t.Last.At != 0 {
		topic.Last = new(SampleOf(t.Last, valueLimit))
	}
	if t.StaleSince != 0 {
		topic.StaleSince = time.Unix(0, t.StaleSince)
	}
	if t.Outcome != nil {
		topic.Outcome = &Outcome{*t.Outcome, time.Unix(0, t.OutcomeAt)}
	}
	return topic
}

// withTopics calls use with the index fresh and locked. It also renews the scans, which run only while somebody reads the topics.
func (v *View) withTopics(ctx context.Context, use func([]statepub.Heartbeat)) error {
	beats, _, err := v.heartbeats(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, transport.PostTimeout)
	defer cancel()
	if slices.ContainsFunc(beats, func(beat statepub.Heartbeat) bool { return len(beat.Scans) > 0 }) {
		if err := v.Commands.RenewScans(ctx); err != nil {
			return err
		}
	}
	v.topics.Lock()
	defer v.topics.Unlock()
	if err := v.topics.refresh(ctx, v.backend, beats); err != nil {
		return err
	}
	use(beats)
	return nil
}

func (x *topicIndex) query(q Query, beats []statepub.Heartbeat) (matched []*indexed, summary Summary) {
	summary = Summary{Nodes: len(beats), Cap: traffic.MaxTopics}
	for _, beat := range beats {
		summary.Full, summary.LeftOut = summary.Full || beat.Full, summary.LeftOut+beat.LeftOut
		for _, scan := range beat.Scans {
			if scan.Bridge == q.Bridge && (summary.Scan == nil || scan.Started.After(summary.Scan.Started)) {
				summary.Scan = &scan
			}
		}
	}
	if !q.Narrows() {
		matched = make([]*indexed, 0, len(x.sorted))
	}
	search, filter := newSearch(q.Search), topic.NewIndex([]string{cmp.Or(q.Filter, "#")})
	for _, t := range x.sorted {
		if q.Bridge != "" && t.Bridge != q.Bridge {
			continue
		}
		summary.Topics, summary.Rate, summary.ByteRate = summary.Topics+1, summary.Rate+t.Rate, summary.ByteRate+t.ByteRate
		if t.Retained {
			summary.Retained++
		}
		if t.StaleSince != 0 {
			summary.Stale++
		}
		switch {
		case q.Stale && t.StaleSince == 0, q.Retained && !t.Retained, q.QoS2 && t.Last.QoS != 2, q.HighRate && t.Rate < HighRate:
		case q.Filter != "" && filter.Best([]byte(t.Topic)) < 0:
		case q.NotForwarded && !amiss(t.fate(q.Judge)), q.Commands && !t.isCommand(q.Judge):
		case q.Search != "" && !search.finds(t):
			if len(t.Last.Value) < int(t.Last.Size) {
				summary.Unsearched++
			}
		default:
			matched = append(matched, t)
		}
	}
	return matched, summary
}

// Found stands for a topic until Show gives its state, which takes a hundred times the room.
type Found struct{ topic *indexed }

// Topics returns a page of the topics that a query selects, in the order of the tree, and how many it selects.
func (v *View) Topics(ctx context.Context, q Query) (page []Found, total int, err error) {
	err = v.withTopics(ctx, func(beats []statepub.Heartbeat) {
		matched, _ := v.topics.query(q, beats)
		total = len(matched)
		for i := q.Offset; i < total && q.onPage(i); i++ {
			page = append(page, Found{matched[i]})
		}
	})
	return page, total, err
}

// Show returns what is known of some topics now.
func (v *View) Show(found []Found, judge Judge) []Topic {
	v.topics.Lock()
	defer v.topics.Unlock()
	topics := make([]Topic, len(found))
	for i, f := range found {
		topics[i] = f.topic.public(judge, traffic.PreviewValue)
	}
	return topics
}

// TopicNames returns up to limit of the topics that a filter matches, or of all for "".
func (v *View) TopicNames(ctx context.Context, filter string, limit int) (names []report.Topic, err error) {
	err = v.withTopics(ctx, func(beats []statepub.Heartbeat) {
		matched, _ := v.topics.query(Query{Filter: filter}, beats)
		for _, t := range matched[:min(limit, len(matched))] {
			names = append(names, report.Topic{Bridge: t.Bridge, Topic: t.Topic})
		}
	})
	return names, err
}
