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
	node     int
	outdated bool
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
		records, afresh, err := transport.FollowInParts[traffic.TopicRecord](ctx, backend, transport.Feed{Node: node, Name: transport.TopicsFeed}, x.cursors[node])
		if err != nil {
			return err
		}
		x.apply(node, records, afresh)
	}
	x.until = time.Now().Add(freshFor)
	return nil
}

func (x *topicIndex) apply(node int, records [][]traffic.TopicRecord, afresh bool) {
	if afresh {
		for _, topic := range x.sorted {
			for i := range topic.parts {
				topic.parts[i].outdated = topic.parts[i].node == node
			}
		}
	}
	if len(x.byName) == 0 {
		x.byName = make(map[traffic.TopicName]*indexed, len(records)*transport.ChunkRecords)
	}
	var added []*indexed
	for _, chunk := range records {
		for i := range chunk {
			name := traffic.TopicName{Bridge: chunk[i].Bridge, Topic: chunk[i].Topic}
			topic := x.byName[name]
			if topic == nil {
				topic = new(indexed)
				x.byName[name], added = topic, append(added, topic)
			}
			chunk[i].Unpack()
			topic.set(part{TopicRecord: chunk[i], node: node})
		}
	}
	if afresh {
		x.dropOutdated()
	}
	x.insert(added)
}

func (x *topicIndex) dropOutdated() {
	before := len(x.sorted)
	x.sorted = slices.DeleteFunc(x.sorted, func(topic *indexed) bool {
		had := len(topic.parts)
		topic.parts = slices.DeleteFunc(topic.parts, func(p part) bool { return p.outdated })
		if len(topic.parts) < had && len(topic.parts) > 0 {
			topic.merge()
		}
		return len(topic.parts) == 0
	})
	if len(x.sorted) < before {
		maps.DeleteFunc(x.byName, func(_ traffic.TopicName, topic *indexed) bool { return len(topic.parts) == 0 })
	}
}

// insert puts new topics in their places. It sorts two halves at once, since the first reading brings them all.
func (x *topicIndex) insert(added []*indexed) {
	halves := [...][]*indexed{added[:len(added)/2], added[len(added)/2:]}
	var sorters sync.WaitGroup
	for _, half := range halves {
		sorters.Go(func() { sortTopics(half) })
	}
	sorters.Wait()
	for _, half := range halves {
		x.mergeIn(half)
	}
}

func sortTopics(topics []*indexed) {
	// With the keys side by side, a comparison need not fetch two topics from memory.
	type keyed struct {
		order string
		topic *indexed
	}
	all := make([]keyed, len(topics))
	for i, topic := range topics {
		topic.order = topic.name().Order()
		all[i] = keyed{topic.order, topic}
	}
	slices.SortFunc(all, func(a, b keyed) int { return strings.Compare(a.order, b.order) })
	for i := range all {
		topics[i] = all[i].topic
	}
}

// mergeIn merges sorted topics into the list, from the back.
func (x *topicIndex) mergeIn(added []*indexed) {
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
	var latest, scanned, retention *traffic.TopicRecord
	var sum traffic.TopicRecord
	for i := range t.parts {
		p := &t.parts[i].TopicRecord
		if retention == nil || p.RetainedAt > retention.RetainedAt {
			retention = p
		}
		if p.Scanned {
			if scanned == nil || p.Last.At > scanned.Last.At {
				scanned = p
			}
			continue
		}
		if latest == nil || p.Last.At >= latest.Last.At {
			latest = p
		}
		if p.Failure != nil && (sum.Failure == nil || p.Failure.Sample.At > sum.Failure.Sample.At) {
			sum.Failure = p.Failure
		}
		sum.Count, sum.Bytes, sum.Rate, sum.ByteRate = sum.Count+p.Count, sum.Bytes+p.Bytes, sum.Rate+p.Rate, sum.ByteRate+p.ByteRate
		sum.Queued, sum.StaleSince = sum.Queued || p.Queued && p.Rate > 0, max(sum.StaleSince, p.StaleSince)
	}
	sum.Bridge, sum.Topic, sum.Retained = retention.Bridge, retention.Topic, retention.Retained
	if latest != nil {
		sum.Queued = sum.Queued || latest.Queued
		sum.Last, sum.Sampled, sum.Outcome, sum.OutcomeAt = latest.Last, latest.Sampled, latest.Outcome, latest.OutcomeAt
	}
	t.bridged = sum.Last.At != 0
	if sum.Last.At > sum.StaleSince { // another node has heard it since
		sum.StaleSince = 0
	}
	if scanned != nil && seenOnlyByScan(&scanned.Last, &sum.Last) && (!commanded(sum.Outcome) || !samePayload(scanned.Last, sum.Last)) {
		sum.Last, sum.Sampled, sum.Scanned, sum.Rate, sum.ByteRate = scanned.Last, scanned.Sampled, true, scanned.Rate, scanned.ByteRate
		sum.Count, sum.Bytes = max(scanned.Count, sum.Count), max(scanned.Bytes, sum.Bytes)
	}
	t.TopicRecord = sum
}
