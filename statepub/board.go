// Package statepub shares each node's live state with the console, and takes the console's commands.
//
// A Publisher writes a node's state to a Board as a few feeds. A View follows the
// feeds of all nodes and merges them. The Board itself knows nothing of what they hold.
package statepub

import (
	"context"
	"errors"
	"time"
)

const (
	// feedLife is how long a node's feeds outlast its last write, and so how soon a dead node counts as absent.
	feedLife = 10 * time.Second
	// rosterLife is how long absent nodes are remembered once no node is left.
	rosterLife = 24 * time.Hour
	// queueLife is how long a queue outlasts its last item.
	queueLife = 30 * time.Second
	// maxQueued is the most items that one queue holds.
	maxQueued = 100
)

// Board holds live state and commands for one org. Everything on it expires. It is safe for concurrent use.
type Board interface {
	// Replace starts a feed afresh, and puts its node on the roster.
	Replace(ctx context.Context, feed Feed, chunks [][]byte) error
	// Append adds to a feed and renews it. It gives ErrLost unless the feed held exactly `held` chunks.
	Append(ctx context.Context, feed Feed, held int, chunks [][]byte) error
	// Read returns the chunks after a cursor. If the cursor that it returns is of
	// another generation, they are the whole feed. A feed that does not exist is empty.
	Read(ctx context.Context, feed Feed, after Cursor) ([][]byte, Cursor, error)

	// Nodes returns the roster in order. A node is alive while it has a heartbeat feed.
	Nodes(context.Context) (alive, absent []int, err error)
	// Leave deletes a node's feeds, which makes it absent.
	Leave(ctx context.Context, node int) error
	// Forget takes a node off the roster.
	Forget(ctx context.Context, node int) error

	// Push adds an item to a queue, or gives ErrBusy.
	Push(ctx context.Context, queue string, item []byte) error
	// Pop hands the oldest item of a queue to one caller. It returns nil if none came within a second.
	Pop(ctx context.Context, queue string) ([]byte, error)
	// Withdraw removes an item, and reports whether it was still there.
	Withdraw(ctx context.Context, queue string, item []byte) (bool, error)

	// Lease says that somebody is interested in name for a while from now. Zero ends that.
	Lease(ctx context.Context, name string, life time.Duration) error
	// Leases returns the names that somebody is interested in.
	Leases(context.Context) ([]string, error)

	// Shared reports whether other processes see the board.
	Shared() bool
	Ping(context.Context) error
	Close() error
}

// Errors of a Board.
var (
	ErrLost = errors.New("the feed has expired or was lost")
	ErrBusy = errors.New("too many commands are waiting: check that a node is running, then try again")
)

// Feed names one log of one node.
type Feed struct {
	Node int
	Name string
}

// The feeds of a node.
const (
	heartbeatFeed = "heartbeat"
	rowsFeed      = "rows"
	accountsFeed  = "accounts"
	ratesFeed     = "rates"
	topicsFeed    = "topics"
	historyFeed   = "history"
	clientsFeed   = "clients"
)

var feedNames = []string{heartbeatFeed, rowsFeed, accountsFeed, ratesFeed, topicsFeed, historyFeed, clientsFeed}

// Cursor is how far a feed has been read. The zero value is before any feed.
type Cursor struct {
	Generation string
	Chunks     int
}

// Retire forgets a node, so that the others stop warning of its absence.
func Retire(ctx context.Context, board Board, node int) error {
	if err := board.Leave(ctx, node); err != nil {
		return err
	}
	return board.Forget(ctx, node)
}
