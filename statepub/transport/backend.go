// Package transport carries live state from nodes to consoles, and commands back, through Redis or
// the process's memory. It moves bytes, and knows nothing of what they hold.
package transport

import (
	"context"
	"errors"
	"time"
)

// Format is the version of what the feeds, queues and leases hold. Processes of different formats
// share only the roster. Raise it when a released record changes in any way but by gaining a field.
const Format = "v2"

const (
	// PostEvery is how often a node brings its feeds up to date, and PostTimeout how long that may take.
	PostEvery   = time.Second
	PostTimeout = 5 * time.Second
	// MaxLease is the longest that a lease may be taken for.
	MaxLease = time.Minute
	// feedLife is how long a node's feeds and its announcement outlast their last write, and so how soon a dead node counts as absent.
	feedLife = 10 * time.Second
	// RatesLife is feedLife for the rates, since the past of a node that has gone is still part of the chart.
	RatesLife = 5 * time.Minute
	// rosterLife is how long absent nodes are remembered once no node is left.
	rosterLife = 24 * time.Hour
	// QueueLife is how long a queue outlasts its last item.
	QueueLife = 30 * time.Second
	// MaxQueued is the most items that one queue holds.
	MaxQueued = 100
)

// Backend holds live state and commands for one org. Everything in it expires. It is safe for concurrent use.
type Backend interface {
	// Replace starts a feed afresh.
	Replace(ctx context.Context, feed Feed, chunks [][]byte) error
	// Append adds to a feed and renews it. It gives ErrLost unless the feed held exactly `held` chunks.
	Append(ctx context.Context, feed Feed, held int, chunks [][]byte) error
	// Read returns the chunks after a cursor. If the cursor that it returns is of
	// another generation, they are the whole feed. A feed that does not exist is empty.
	Read(ctx context.Context, feed Feed, after Cursor) ([][]byte, Cursor, error)

	// Announce puts a node on the roster, and makes it alive for a while.
	Announce(ctx context.Context, node int) error
	// Roster returns the nodes of the org.
	Roster(context.Context) (Roster, error)
	// Leave deletes a node's feeds, but for its rates, and makes it absent.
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

	// Now is the time on the one clock that all nodes can read.
	Now(context.Context) (time.Time, error)
	// Shared reports whether other processes see the backend.
	Shared() bool
	Ping(context.Context) error
	Close() error
}

// Roster is the ids of the nodes that have run and are not retired, each list in order.
type Roster struct {
	Alive, Absent []int
	// OtherFormat holds those of Alive whose feeds have another Format, and so cannot be read.
	OtherFormat []int
}

// Errors of a Backend.
var (
	ErrLost = errors.New("the feed has expired or was lost")
	ErrBusy = errors.New("too many commands are waiting: check that a node is running, then try again")
)

// Feed names one log of one node.
type Feed struct {
	Node int
	Name string
}

func (f Feed) life() time.Duration {
	if f.Name == RatesFeed {
		return RatesLife
	}
	return feedLife
}

// The feeds of a node.
const (
	HeartbeatFeed = "heartbeat"
	RowsFeed      = "rows"
	AccountsFeed  = "accounts"
	RatesFeed     = "rates"
	TopicsFeed    = "topics"
	HistoryFeed   = "history"
	ClientsFeed   = "clients"
	SilenceFeed   = "silence"
)

// leavingFeeds go with their node.
var leavingFeeds = []string{HeartbeatFeed, RowsFeed, AccountsFeed, TopicsFeed, HistoryFeed, ClientsFeed, SilenceFeed}

// Cursor is how far a feed has been read. The zero value is before any feed.
type Cursor struct {
	Generation string
	Chunks     int
}

// Retire forgets a node, so that the others stop warning of its absence.
func Retire(ctx context.Context, backend Backend, node int) error {
	if err := backend.Leave(ctx, node); err != nil {
		return err
	}
	return backend.Forget(ctx, node)
}
