package statepub

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// freshFor is how long a View answers from what it last read.
	freshFor = 100 * time.Millisecond
	// A board that takes longer than probeTimeout over the heartbeats is left alone for awayFor.
	probeTimeout = time.Second
	awayFor      = 3 * time.Second
)

// View is the console's side of the board. It reads only what is asked for, and
// after the first time only what has changed. It is safe for concurrent use.
type View struct {
	board     Board
	scanMutex sync.Mutex
	topics    topicIndex

	mutex   sync.Mutex
	beats   []heartbeat
	absent  []int
	problem error
	until   time.Time
	copies  map[int]*nodeCopy
}

// nodeCopy is a View's copy of the feeds of one node, but for its topics.
type nodeCopy struct {
	sync.Mutex
	rows     replica[rowsRecord]
	accounts replica[accountRecord]
	rates    replica[Point]
	clients  replica[ClientList]
	history  replica[historyRecord]
}

// NewView returns a view of a board.
func NewView(board Board) *View { return &View{board: board} }

// heartbeats returns the live nodes. Every question starts here, so none waits long for a board that is away.
func (v *View) heartbeats(ctx context.Context) (beats []heartbeat, absent []int, err error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if started := time.Now(); started.After(v.until) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
		defer cancel()
		v.beats, v.absent, v.problem = v.readHeartbeats(ctx)
		if v.until = time.Now().Add(freshFor); v.problem != nil && time.Since(started) >= probeTimeout {
			v.until = time.Now().Add(awayFor)
		}
	}
	return v.beats, v.absent, v.problem
}

func (v *View) readHeartbeats(ctx context.Context) (beats []heartbeat, absent []int, err error) {
	alive, absent, err := v.board.Nodes(ctx)
	if err != nil {
		return nil, nil, err
	}
	copies := map[int]*nodeCopy{}
	for _, node := range alive {
		records, _, err := follow[heartbeat](ctx, v.board, Feed{node, heartbeatFeed}, &Cursor{})
		if err != nil {
			return nil, nil, err
		}
		if beats, copies[node] = append(beats, records...), v.copies[node]; copies[node] == nil {
			copies[node] = &nodeCopy{}
		}
	}
	v.copies = copies
	return beats, absent, nil
}

// eachNode calls read for each live node in order, with its copy locked.
func (v *View) eachNode(ctx context.Context, read func(context.Context, Report, *nodeCopy) error) error {
	beats, _, err := v.heartbeats(ctx)
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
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

// Nodes returns the reports of the live nodes without their per-row lists, and the ids of the absent ones.
func (v *View) Nodes(ctx context.Context) (alive []Report, absent []int, err error) {
	beats, absent, err := v.heartbeats(ctx)
	for _, beat := range beats {
		alive = append(alive, beat.Node)
	}
	return alive, slices.Clone(absent), err
}

// Reports returns the whole reports of the live nodes, and each policy's messages a second over all of them.
func (v *View) Reports(ctx context.Context) (nodes []Report, rates map[string]float64, err error) {
	rates = map[string]float64{}
	err = v.eachNode(ctx, func(ctx context.Context, node Report, copied *nodeCopy) error {
		rows, err := copied.rows.read(ctx, v.board, Feed{node.NodeID, rowsFeed})
		if err != nil {
			return err
		}
		for _, record := range rows {
			node.Statuses, node.Configured, node.Crossings = record.Statuses, record.Configured, record.Crossings
		}
		accounts, err := copied.accounts.read(ctx, v.board, Feed{node.NodeID, accountsFeed})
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

// Rates returns the last minutes' rates over all live nodes, oldest first.
func (v *View) Rates(ctx context.Context) ([]Point, error) {
	var series [][]Point
	err := v.eachNode(ctx, func(ctx context.Context, node Report, copied *nodeCopy) error {
		points, err := copied.rates.read(ctx, v.board, Feed{node.NodeID, ratesFeed})
		series = append(series, points[max(0, len(points)-ratePoints):])
		return err
	})
	if len(series) == 0 {
		return []Point{}, err
	}
	// Nodes post out of step and their clocks differ, so their rounds are lined up from the latest backwards.
	slices.SortStableFunc(series, func(a, b []Point) int { return len(b) - len(a) })
	sum := append([]Point{}, series[0]...)
	for _, points := range series[1:] {
		for i, point := range points {
			to := &sum[len(sum)-len(points)+i]
			*to = Point{to.At, to.Received + point.Received, to.Forwarded + point.Forwarded, to.Dropped + point.Dropped, to.Bytes + point.Bytes, to.Spooled + point.Spooled}
		}
	}
	return sum, err
}

// Clients returns a broker's clients from the node that knows most, and has the
// nodes keep the list fresh for a while. It is nil if no node has listed them.
func (v *View) Clients(ctx context.Context, bridge string) (best *ClientList, err error) {
	err = v.eachNode(ctx, func(ctx context.Context, node Report, copied *nodeCopy) error {
		lists, err := copied.clients.read(ctx, v.board, Feed{node.NodeID, clientsFeed})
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
	return best, v.board.Lease(ctx, clientsInterest, clientsLease)
}
