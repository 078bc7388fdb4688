package view

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// scanLead is how much later a scan must have seen a topic than the bridge did, for the bridge to count as not seeing it.
const scanLead = 2 * time.Second

// A topicIndex is the topics of all live nodes, merged and in the order of the tree.
type topicIndex struct {
	sync.Mutex
	until   time.Time
	cursors map[int]*transport.Cursor
	byName  map[traffic.TopicName]*indexed
	sorted  []*indexed
}

// indexed is one topic. Its record is its parts, merged.
type indexed struct {
	traffic.TopicRecord
	parts   []part
	bridged bool   // a bridge has seen it, and not only a scan
	order   string // see traffic.TopicName.Order
}

// A part is what one node's bridge, or one node's scan, knows of a topic.
type part struct {
	traffic.TopicRecord
	node  int
	stale bool
}

func (x *topicIndex) refresh(ctx context.Context, backend transport.Backend, beats []statepub.Heartbeat) error {
	if time.Now().Before(x.until) {
		return nil
	}
	if x.byName == nil {
		x.byName, x.cursors = map[traffic.TopicName]*indexed{}, map[int]*transport.Cursor{}
	}
	for node := range x.cursors {
		if !slices.ContainsFunc(beats, func(beat statepub.Heartbeat) bool { return beat.Node.NodeID == node }) {
			x.apply(node, nil, true)
			delete(x.cursors, node)
		}
	}
	for _, beat := range beats {
		node := beat.Node.NodeID
		if x.cursors[node] == nil {
			x.cursors[node] = &transport.Cursor{}
		}
		records, afresh, err := transport.Follow[traffic.TopicRecord](ctx, backend, transport.Feed{Node: node, Name: transport.TopicsFeed}, x.cursors[node])
		if err != nil {
			return err
		}
		x.apply(node, records, afresh)
	}
	x.until = time.Now().Add(freshFor)
	return nil
}

func (x *topicIndex) apply(node int, records []traffic.TopicRecord, afresh bool) {
	if afresh {
		for _, topic := range x.sorted {
			for i := range topic.parts {
				topic.parts[i].stale = topic.parts[i].node == node
			}
		}
	}
	var added []*indexed
	for _, record := range records {
		name := traffic.TopicName{Bridge: record.Bridge, Topic: record.Topic}
		topic := x.byName[name]
		if topic == nil {
			topic = &indexed{order: name.Order()}
			x.byName[name], added = topic, append(added, topic)
		}
		topic.set(part{TopicRecord: record, node: node})
	}
	if afresh {
		x.dropStale()
	}
	x.insert(added)
}

func (x *topicIndex) dropStale() {
	before := len(x.sorted)
	x.sorted = slices.DeleteFunc(x.sorted, func(topic *indexed) bool {
		had := len(topic.parts)
		topic.parts = slices.DeleteFunc(topic.parts, func(p part) bool { return p.stale })
		if len(topic.parts) < had && len(topic.parts) > 0 {
			topic.merge()
		}
		return len(topic.parts) == 0
	})
	if len(x.sorted) < before {
		maps.DeleteFunc(x.byName, func(_ traffic.TopicName, topic *indexed) bool { return len(topic.parts) == 0 })
	}
}

// insert merges topics into the sorted list, from the back.
func (x *topicIndex) insert(added []*indexed) {
	slices.SortFunc(added, func(a, b *indexed) int { return strings.Compare(a.order, b.order) })
	old := len(x.sorted) - 1
	x.sorted = append(x.sorted, added...)
	for next := len(added) - 1; next >= 0; {
		if to := old + next + 1; old >= 0 && x.sorted[old].order > added[next].order {
			x.sorted[to], old = x.sorted[old], old-1
		} else {
			x.sorted[to], next = added[next], next-1
		}
	}
}

func (t *indexed) set(p part) {
	if at := slices.IndexFunc(t.parts, func(other part) bool { return other.node == p.node && other.Scanned == p.Scanned }); at >= 0 {
		t.parts[at] = p
	} else {
		t.parts = append(t.parts, p)
	}
	t.merge()
}

// merge adds up the bridges' parts, since nodes split a topic's messages. A scan sees those same messages again.
func (t *indexed) merge() {
	var bridged, scanned, retention traffic.TopicRecord
	for _, p := range t.parts {
		if p.RetainedAt > retention.RetainedAt {
			retention = p.TopicRecord
		}
		if p.Scanned {
			if p.Last.At > scanned.Last.At {
				scanned = p.TopicRecord
			}
			continue
		}
		sum := bridged
		if p.Last.At >= bridged.Last.At {
			bridged = p.TopicRecord
		}
		bridged.Count, bridged.Bytes, bridged.Rate, bridged.ByteRate = sum.Count+p.Count, sum.Bytes+p.Bytes, sum.Rate+p.Rate, sum.ByteRate+p.ByteRate
	}
	t.TopicRecord, t.bridged = bridged, bridged.Topic != ""
	if !t.bridged || time.Duration(scanned.Last.At-bridged.Last.At) > scanLead {
		t.TopicRecord = scanned
		t.Count, t.Bytes, t.Last.Fate = max(scanned.Count, bridged.Count), max(scanned.Bytes, bridged.Bytes), bridged.Last.Fate
	}
	t.Retained = retention.Retained
}
