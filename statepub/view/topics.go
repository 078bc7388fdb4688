package view

import (
	"cmp"
	"context"
	"encoding/base64"
	"slices"
	"time"
	"unicode/utf8"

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

// Unseen is the fate of a topic that a policy covers, and that only a scan has seen a message on.
const Unseen = "unseen"

// Sample is one message.
type Sample struct {
	At       time.Time `json:"at"`
	Value    string    `json:"value"`
	Encoding string    `json:"encoding"` // "text" or "base64"
	Size     uint32    `json:"size"`     // of the whole payload
	Cut      bool      `json:"cut"`
	QoS      byte      `json:"qos"`
	Retain   bool      `json:"retain"`
}

// Topic is what the live nodes know of a topic.
type Topic struct {
	traffic.TopicName
	Last     Sample  `json:"last"`
	Sampled  bool    `json:"sampled"` // Last is of the latest second, but may not be its last message
	Count    uint64  `json:"count"`
	Bytes    uint64  `json:"bytes"`
	Rate     float64 `json:"rate"`
	ByteRate float64 `json:"byte_rate"`
	Retained bool    `json:"retained"` // the broker is known to store a value
	Scanned  bool    `json:"scanned"`  // Last was seen by a scan
	Fate     string  `json:"fate"`
}

// Judge gives the fate that the policies would give a message on a topic.
type Judge func(traffic.TopicName) message.Fate

// Query selects topics. Its zero value, with a Judge, selects all.
type Query struct {
	Bridge                                 string
	Search                                 string // in the topic or its value, in any letter case
	Filter                                 string // a valid MQTT filter
	Retained, QoS2, HighRate, NotForwarded bool
	Judge                                  Judge
	Offset, Limit                          int // a Limit of zero is none
}

// Narrows reports whether the query leaves out any of its bridge's topics.
func (q Query) Narrows() bool {
	return q.Search != "" || q.Filter != "" || q.Retained || q.QoS2 || q.HighRate || q.NotForwarded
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
	Nodes    int           `json:"nodes"`
	Cap      int           `json:"cap"`
	Full     bool          `json:"full"`     // a node lists no more topics
	LeftOut  uint64        `json:"left_out"` // messages whose topics are not listed
	Scan     *command.Scan `json:"scan"`
}

// sampleOf cuts the value to a limit.
func sampleOf(s traffic.SampleRecord, limit int) Sample {
	s.Value = s.Value[:min(len(s.Value), limit)]
	sample := Sample{At: time.Unix(0, s.At), Encoding: "text", Size: s.Size, Cut: len(s.Value) < int(s.Size), QoS: s.QoS, Retain: s.Retain}
	if text, ok := asText(s.Value, sample.Cut); ok {
		sample.Value = string(text)
	} else {
		sample.Value, sample.Encoding = base64.StdEncoding.EncodeToString(s.Value), "base64"
	}
	return sample
}

// asText reports whether a payload is text. Of one that was cut, it leaves off a character that was cut in two.
func asText(value []byte, cut bool) ([]byte, bool) {
	text := value
	for cut && !utf8.Valid(text) && len(value)-len(text) < utf8.UTFMax-1 {
		text = text[:len(text)-1]
	}
	if !utf8.Valid(text) || slices.ContainsFunc(text, func(b byte) bool { return b < ' ' && b != '\t' && b != '\n' && b != '\r' }) {
		return value, false
	}
	return text, true
}

func (t *indexed) fate(judge Judge) string {
	if t.Scanned || t.Rate == 0 { // the bridge has not judged it lately
		if fate := judge(traffic.TopicName{Bridge: t.Bridge, Topic: t.Topic}); fate != message.Forwarded {
			return fate.String()
		}
		if !t.bridged {
			return Unseen
		}
	}
	if t.Last.Fate >= message.Fates { // from a later version
		return "dropped"
	}
	return t.Last.Fate.String()
}

// forwarded counts a rate cap as forwarding, since the newest value still goes through.
func forwarded(fate string) bool {
	return fate == message.Forwarded.String() || fate == message.Rate.String() || fate == Unseen
}

func (t *indexed) public(judge Judge, valueLimit int) Topic {
	return Topic{
		TopicName: traffic.TopicName{Bridge: t.Bridge, Topic: t.Topic}, Last: sampleOf(t.Last, valueLimit), Sampled: t.Sampled, Count: t.Count, Bytes: t.Bytes,
		Rate: t.Rate, ByteRate: t.ByteRate, Retained: t.Retained, Scanned: t.Scanned, Fate: t.fate(judge),
	}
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
	search, filter := newSearch(q.Search), topic.NewIndex([]string{cmp.Or(q.Filter, "#")})
	for _, t := range x.sorted {
		if q.Bridge != "" && t.Bridge != q.Bridge {
			continue
		}
		summary.Topics, summary.Rate, summary.ByteRate = summary.Topics+1, summary.Rate+t.Rate, summary.ByteRate+t.ByteRate
		if t.Retained {
			summary.Retained++
		}
		switch {
		case q.Retained && !t.Retained, q.QoS2 && t.Last.QoS != 2, q.HighRate && t.Rate < HighRate:
		case q.Filter != "" && filter.Best([]byte(t.Topic)) < 0:
		case q.Search != "" && !search.finds(t):
		case q.NotForwarded && forwarded(t.fate(q.Judge)):
		default:
			matched = append(matched, t)
		}
	}
	return matched, summary
}

// Topics returns a page of the topics that a query selects, in the order of the tree, and how many it selects.
func (v *View) Topics(ctx context.Context, q Query) (page []Topic, total int, err error) {
	page = []Topic{}
	err = v.withTopics(ctx, func(beats []statepub.Heartbeat) {
		matched, _ := v.topics.query(q, beats)
		total = len(matched)
		for i := q.Offset; i < total && q.onPage(i); i++ {
			page = append(page, matched[i].public(q.Judge, traffic.PreviewValue))
		}
	})
	return page, total, err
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

// Detail is a topic with its latest messages, oldest first.
type Detail struct {
	Topic
	History []Sample `json:"history"`
}

// Detail returns a topic, or nil if no node knows it, and has the nodes keep its history for a while.
func (v *View) Detail(ctx context.Context, name traffic.TopicName, judge Judge) (detail *Detail, err error) {
	err = v.withTopics(ctx, func([]statepub.Heartbeat) {
		if t := v.topics.byName[name]; t != nil {
			detail = &Detail{Topic: t.public(judge, traffic.PreviewValue)}
		}
	})
	if detail == nil {
		return nil, err
	}
	var samples []traffic.SampleRecord
	err = v.eachNode(ctx, func(ctx context.Context, node statepub.Report, copied *nodeCopy) error {
		records, err := copied.history.Read(ctx, v.backend, transport.Feed{Node: node.NodeID, Name: transport.HistoryFeed})
		for _, record := range slices.Backward(records) {
			if (traffic.TopicName{Bridge: record.Bridge, Topic: record.Topic}) == name && record.Scanned == detail.Scanned {
				samples = append(samples, record.Samples...)
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	history := traffic.HistoryRecord{Samples: samples}
	history.Trim()
	detail.History = make([]Sample, len(history.Samples))
	for i, sample := range history.Samples {
		detail.History[i] = sampleOf(sample, traffic.MaxWatchedValue)
		if !detail.History[i].At.Before(detail.Last.At) {
			detail.Last = detail.History[i]
		}
	}
	return detail, v.backend.Lease(ctx, name.Lease(), watchLeaseLife)
}
