package statepub

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// scanLead is how much later a scan must have seen a topic than the bridge did, for the bridge to count as not seeing it.
const scanLead = 2 * time.Second

// A topicIndex is the topics of all live nodes, merged and in the order of the tree.
type topicIndex struct {
	sync.Mutex
	until   time.Time
	cursors map[int]*Cursor
	byName  map[TopicName]*indexed
	sorted  []*indexed
}

// indexed is one topic. Its record is the merger of its parts.
type indexed struct {
	topicRecord
	parts   []part
	bridged bool   // a bridge has seen it, and not only a scan
	order   string // see treeOrder
}

// A part is what one node's bridge, or one node's scan, knows of a topic.
type part struct {
	topicRecord
	node  int
	stale bool
}

func (x *topicIndex) refresh(ctx context.Context, board Board, beats []heartbeat) error {
	if time.Now().Before(x.until) {
		return nil
	}
	if x.byName == nil {
		x.byName, x.cursors = map[TopicName]*indexed{}, map[int]*Cursor{}
	}
	for node := range x.cursors {
		if !slices.ContainsFunc(beats, func(beat heartbeat) bool { return beat.Node.NodeID == node }) {
			x.apply(node, nil, true)
			delete(x.cursors, node)
		}
	}
	for _, beat := range beats {
		node := beat.Node.NodeID
		if x.cursors[node] == nil {
			x.cursors[node] = &Cursor{}
		}
		records, afresh, err := follow[topicRecord](ctx, board, Feed{node, topicsFeed}, x.cursors[node])
		if err != nil {
			return err
		}
		x.apply(node, records, afresh)
	}
	x.until = time.Now().Add(freshFor)
	return nil
}

func (x *topicIndex) apply(node int, records []topicRecord, afresh bool) {
	if afresh {
		for _, topic := range x.sorted {
			for i := range topic.parts {
				topic.parts[i].stale = topic.parts[i].node == node
			}
		}
	}
	var added []*indexed
	for _, record := range records {
		name := TopicName{record.Bridge, record.Topic}
		topic := x.byName[name]
		if topic == nil {
			topic = &indexed{order: treeOrder(name)}
			x.byName[name], added = topic, append(added, topic)
		}
		topic.set(part{topicRecord: record, node: node})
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
		if topic.parts = slices.DeleteFunc(topic.parts, func(p part) bool { return p.stale }); len(topic.parts) < had && len(topic.parts) > 0 {
			topic.merge()
		}
		return len(topic.parts) == 0
	})
	if len(x.sorted) < before {
		maps.DeleteFunc(x.byName, func(_ TopicName, topic *indexed) bool { return len(topic.parts) == 0 })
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

// treeOrder is a key that sorts each branch right after its parent, and robot-9 before robot-10.
func treeOrder(name TopicName) string {
	key := append(make([]byte, 0, len(name.Bridge)+len(name.Topic)+16), name.Bridge...)
	for level := range strings.SplitSeq(name.Topic, "/") {
		key = append(key, 0)
		for level != "" {
			digits := 0
			for digits < len(level) && digits < 200 && level[digits]-'0' <= 9 {
				digits++
			}
			if digits > 0 {
				key = append(key, '0', byte(digits))
			}
			taken := max(digits, 1)
			key, level = append(key, level[:taken]...), level[taken:]
		}
	}
	return string(key)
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
	var bridged, scanned, retention topicRecord
	for _, p := range t.parts {
		if p.RetainedAt > retention.RetainedAt {
			retention = p.topicRecord
		}
		if p.Scanned {
			if p.Last.At > scanned.Last.At {
				scanned = p.topicRecord
			}
			continue
		}
		sum := bridged
		if p.Last.At >= bridged.Last.At {
			bridged = p.topicRecord
		}
		bridged.Count, bridged.Bytes, bridged.Rate, bridged.ByteRate = sum.Count+p.Count, sum.Bytes+p.Bytes, sum.Rate+p.Rate, sum.ByteRate+p.ByteRate
	}
	t.topicRecord, t.bridged = bridged, bridged.Topic != ""
	if !t.bridged || time.Duration(scanned.Last.At-bridged.Last.At) > scanLead {
		t.topicRecord = scanned
		t.Count, t.Bytes, t.Last.Fate = max(scanned.Count, bridged.Count), max(scanned.Bytes, bridged.Bytes), bridged.Last.Fate
	}
	t.Retained = retention.Retained
}
