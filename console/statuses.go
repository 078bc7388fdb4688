package console

import (
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub"
)

// A statusIndex finds what one node says of a record.
type statusIndex struct {
	node     int
	statuses []policy.Status
	// These hold positions that count from 1: of the last status with an id, and of the one with that id before each.
	last    map[string]int32
	earlier []int32
}

func newStatusIndex(node int, statuses []policy.Status) *statusIndex {
	x := &statusIndex{node, statuses, make(map[string]int32, len(statuses)), make([]int32, len(statuses))}
	for i := range statuses {
		x.earlier[i], x.last[statuses[i].ID] = x.last[statuses[i].ID], int32(i+1)
	}
	return x
}

// appendReports adds the node's statuses of one revision.
func (x *statusIndex) appendReports(reports []policy.NodeStatus, kind policy.Kind, stored *policy.Stored) []policy.NodeStatus {
	for at := x.last[stored.ID]; at != 0; at = x.earlier[at-1] {
		if status := &x.statuses[at-1]; status.Kind == kind && status.Rev == stored.Rev {
			reports = append(reports, policy.NodeStatus{Node: x.node, Status: *status})
		}
	}
	return reports
}

// statusIndexes lets requests share each node's index, for as long as its statuses stay the same.
type statusIndexes struct {
	mutex  sync.Mutex
	byNode map[int]*statusIndex
}

func (s *statusIndexes) of(nodes []statepub.Report) (indexes []*statusIndex) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	byNode := map[int]*statusIndex{}
	for _, node := range nodes {
		x := s.byNode[node.NodeID]
		if x == nil || !sameSlice(x.statuses, node.Statuses) {
			x = newStatusIndex(node.NodeID, node.Statuses)
		}
		byNode[node.NodeID], indexes = x, append(indexes, x)
	}
	s.byNode = byNode
	return indexes
}

// lastStatuses holds each row's last status other than pending, which it shows while it is disabled.
type lastStatuses struct {
	mutex  sync.Mutex
	byID   map[string]*policy.Merged
	latest *policy.Merged // most rows have the same, and share it
}

func (l *lastStatuses) get(id string) policy.Merged {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if last := l.byID[id]; last != nil {
		return *last
	}
	return policy.Merged{}
}

func (l *lastStatuses) note(stored *policy.Stored) {
	if stored.Status == policy.Pending {
		return
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if status := (policy.Merged{State: stored.Status, Detail: stored.StatusDetail}); l.latest == nil || *l.latest != status {
		l.latest = new(status)
	}
	if l.byID == nil {
		l.byID = map[string]*policy.Merged{}
	}
	l.byID[stored.ID] = l.latest
}

// keep forgets deleted rows, once there are more statuses than rows.
func (l *lastStatuses) keep(rows ...[]*policy.Row) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	count := 0
	for _, some := range rows {
		count += len(some)
	}
	if len(l.byID) <= count {
		return
	}
	kept := make(map[string]*policy.Merged, count)
	for _, row := range slices.Concat(rows...) {
		if last := l.byID[row.ID]; last != nil {
			kept[row.ID] = last
		}
	}
	l.byID = kept
}
