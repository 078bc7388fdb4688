// Package view merges the feeds of all nodes, and answers the console's questions from them.
package view

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

const (
	// freshFor is how long a View answers from what it last read.
	freshFor = 100 * time.Millisecond
	// A backend that takes longer than probeTimeout over the heartbeats is left alone for awayFor.
	probeTimeout = time.Second
	awayFor      = 3 * time.Second

	// How long nodes keep a topic's history, and the list of clients fresh, after a request for it.
	watchLeaseLife   = 10 * time.Second
	clientsLeaseLife = 15 * time.Second
)

// View is the live state of all nodes. It reads only what is asked for, and
// after the first time only what has changed. It is safe for concurrent use.
type View struct {
	// Commands sends to the nodes that the view shows.
	Commands *command.Sender

	backend transport.Backend
	topics  topicIndex
	rates   rateCopies

	mutex   sync.Mutex
	beats   []statepub.Heartbeat
	roster  transport.Roster
	problem error
	until   time.Time
	copies  map[int]*nodeCopy
}

// nodeCopy is a View's copy of the feeds of one node, but for its topics and rates.
type nodeCopy struct {
	sync.Mutex
	rows     statepub.RowsRecord
	rowsRead transport.Cursor
	accounts transport.Replica[traffic.AccountRecord]
	clients  transport.Replica[command.ClientList]
	history  transport.Replica[traffic.HistoryRecord]
}

// readRows joins the records of a node's rows, which it always posts as a whole.
func (c *nodeCopy) readRows(ctx context.Context, backend transport.Backend, node int) error {
	records, afresh, err := transport.Follow[statepub.RowsRecord](ctx, backend, transport.Feed{Node: node, Name: transport.RowsFeed}, &c.rowsRead)
	if !afresh {
		return err
	}
	c.rows = statepub.RowsRecord{}
	var statuses [][]policy.Status
	for _, record := range records {
		statuses = append(statuses, record.Statuses)
		c.rows.Configured, c.rows.Crossings = append(c.rows.Configured, record.Configured...), append(c.rows.Crossings, record.Crossings...)
	}
	c.rows.Statuses = slices.Concat(statuses...)
	return nil
}

// New returns a view of a backend.
func New(backend transport.Backend) *View {
	v := &View{backend: backend}
	v.Commands = command.NewSender(backend, func(ctx context.Context) (int, error) {
		beats, _, err := v.heartbeats(ctx)
		return len(beats), err
	})
	return v
}

// heartbeats returns the live nodes. Every question starts here, so none waits long for a backend that is away.
func (v *View) heartbeats(ctx context.Context) (beats []statepub.Heartbeat, roster transport.Roster, err error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if started := time.Now(); started.After(v.until) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
		defer cancel()
		v.beats, v.roster, v.problem = v.readHeartbeats(ctx)
		v.until = time.Now().Add(freshFor)
		if v.problem != nil && time.Since(started) >= probeTimeout {
			v.until = time.Now().Add(awayFor)
		}
	}
	return v.beats, v.roster, v.problem
}

func (v *View) readHeartbeats(ctx context.Context) (beats []statepub.Heartbeat, roster transport.Roster, err error) {
	roster, err = v.backend.Roster(ctx)
	if err != nil {
		return nil, transport.Roster{}, err
	}
	copies := map[int]*nodeCopy{}
	for _, node := range roster.Alive {
		if slices.Contains(roster.OtherFormat, node) {
			continue
		}
		records, _, err := transport.Follow[statepub.Heartbeat](ctx, v.backend, transport.Feed{Node: node, Name: transport.HeartbeatFeed}, &transport.Cursor{})
		if err != nil {
			return nil, transport.Roster{}, err
		}
		beats, copies[node] = append(beats, records...), v.copies[node]
		if copies[node] == nil {
			copies[node] = &nodeCopy{}
		}
	}
	v.copies = copies
	return beats, roster, nil
}

// eachNode calls read for each live node in order, with its copy locked.
func (v *View) eachNode(ctx context.Context, read func(context.Context, statepub.Report, *nodeCopy) error) error {
	beats, _, err := v.heartbeats(ctx)
	ctx, cancel := context.WithTimeout(ctx, transport.PostTimeout)
	defer cancel()
	for _, beat := range beats {
		v.mutex.Lock()
		copied := v.copies[beat.Node.NodeID]
		v.mutex.Unlock()
		if copied != nil && err == nil {
			copied.Lock()
			err = read(ctx, beat.Node, copied)
			copied.Unlock()
		}
	}
	return err
}

// Nodes returns the reports of the live nodes without their per-row lists, and the roster, which the caller must not change.
func (v *View) Nodes(ctx context.Context) (alive []statepub.Report, roster transport.Roster, err error) {
	beats, roster, err := v.heartbeats(ctx)
	for _, beat := range beats {
		alive = append(alive, beat.Node)
	}
	return alive, roster, err
}

// Reports returns the whole reports of the live nodes, and each policy's messages a second over all of them.
// The caller's own report, if it has one, stands in for its copy.
func (v *View) Reports(ctx context.Context, own ...statepub.Report) (nodes []statepub.Report, rates map[string]float64, err error) {
	rates = map[string]float64{}
	err = v.eachNode(ctx, func(ctx context.Context, node statepub.Report, copied *nodeCopy) error {
		if at := slices.IndexFunc(own, func(known statepub.Report) bool { return known.NodeID == node.NodeID && known.Rates != nil }); at >= 0 {
			for id, rate := range own[at].Rates.ByRow {
				rates[id] += rate
			}
			nodes = append(nodes, own[at])
			return nil
		}
		if err := copied.readRows(ctx, v.backend, node.NodeID); err != nil {
			return err
		}
		node.Statuses, node.Configured, node.Crossings = copied.rows.Statuses, copied.rows.Configured, copied.rows.Crossings
		accounts, err := copied.accounts.Read(ctx, v.backend, transport.Feed{Node: node.NodeID, Name: transport.AccountsFeed})
		seen := make(map[string]bool, len(accounts))
		for _, record := range slices.Backward(accounts) {
			if id := record.Account.PolicyID; !seen[id] {
				seen[id], rates[id], node.Accounts = true, rates[id]+record.Rate, append(node.Accounts, record.Account)
			}
		}
		nodes = append(nodes, node)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return nodes, rates, nil
}

// Clients returns a broker's clients from the node that knows most, and has the
// nodes keep the list fresh for a while. It is nil if no node has listed them.
func (v *View) Clients(ctx context.Context, bridge string) (best *command.ClientList, err error) {
	err = v.eachNode(ctx, func(ctx context.Context, node statepub.Report, copied *nodeCopy) error {
		lists, err := copied.clients.Read(ctx, v.backend, transport.Feed{Node: node.NodeID, Name: transport.ClientsFeed})
		for _, list := range lists {
			if list.Bridge == bridge && (best == nil || best.Problem != "" || len(list.Clients) > len(best.Clients)) {
				best = &list
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return best, v.backend.Lease(ctx, command.ClientsLease, clientsLeaseLife)
}
