// Package mesh is what the forwarder needs of Zenoh, stated without cgo.
package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/zeebo/xxh3"
)

// Span is a part of a Samples' Data.
type Span struct{ Offset, Length uint32 }

// Flags of a Sample.
const (
	Borrowed = 1 << iota // Payload is a part of Samples.Borrowed
	Delete
)

// Sample is one put or delete. It holds no pointer, so that a list of them crosses into C in one call.
type Sample struct {
	Key, Encoding, Attachment, Payload Span
	Timestamp                          Span // empty, or as Stamp writes it
	Flags                              uint32
}

// Samples is a list of samples with their bytes.
type Samples struct {
	List     []Sample
	Data     []byte
	Borrowed []byte
}

// Reset empties the list and keeps its memory.
func (s *Samples) Reset(borrowed []byte) {
	s.List, s.Data, s.Borrowed = s.List[:0], s.Data[:0], borrowed
}

// Extend takes data, which is Data with something appended, and returns the span of that.
func (s *Samples) Extend(data []byte) Span {
	span := Span{uint32(len(s.Data)), uint32(len(data) - len(s.Data))}
	s.Data = data
	return span
}

// Bytes returns a span of Data.
func (s *Samples) Bytes(span Span) []byte { return s.Data[span.Offset : span.Offset+span.Length] }

// Stamp gives a sample with a key a timestamp, in Unix nanoseconds.
//
// An advanced subscriber drops a sample that is not newer than the last one with the same timestamp id.
// The id is a hash of the key, so that this holds for each key on its own, whichever session sent the sample.
func (s *Samples) Stamp(sample *Sample, at int64) {
	ntp64 := uint64(at/1e9)<<32 | uint64(at%1e9)<<32/1e9
	id := ClockOf(s.Bytes(sample.Key))
	sample.Timestamp = s.Extend(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(s.Data, ntp64), id))
}

// ClockOf is the timestamp id that Stamp gives a key. It is never zero, which is no id.
func ClockOf(key []byte) uint64 { return xxh3.Hash(key) | 1 }

// Class is a kind of traffic. Each has a session of its own, since one that stalls would stall the others.
type Class struct {
	Reliable bool // routers wait for a slow subscriber, and do not drop
	High     bool
	// Listens says that the link is for an inbox alone, which may then hold back all that comes in while it gathers.
	Listens bool
}

// Dialer opens links.
type Dialer interface {
	// Dial's errors name the cause and the next step. Patience is how long one sample may take to be put.
	// The link calls wake, from any goroutine, when a prompt marker is confirmed or it comes into doubt.
	Dial(ctx context.Context, class Class, patience time.Duration, wake func()) (Link, error)
}

// ErrSlowPut is the doubt of a link on which a put ran out of patience, so that Zenoh may have dropped it.
var ErrSlowPut = errors.New("the Zenoh router is slow to take messages: check it, the network, and for a subscriber that is frozen")

// Link is a session with one router. Once in doubt it is of no more use.
type Link interface {
	// Router differs after each start of the router, unless its id is pinned.
	Router() string
	// Put may block for long, and its return proves nothing. Unless more is about to follow, nothing is held back for a batch.
	Put(samples *Samples, more bool)
	// Takes reports whether a Put of some bytes and a Mark surely return at once, after a load that is unconfirmed.
	Takes(unconfirmed Load, bytes int) bool
	// Mark follows the samples put so far with a numbered marker. It may block like Put.
	Mark(number uint64, prompt bool)
	// Echoed is the last marker before which the router has surely read everything.
	Echoed() uint64
	// Answers reports whether the router answers in time, by a way that the samples do not clog.
	Answers(within time.Duration) bool
	// Doubt says why the link may have lost something, or is nil. Lost is closed once it is not.
	Doubt() error
	Lost() <-chan struct{}
	// Close never waits.
	Close()

	// Announce holds a liveliness token.
	Announce(key string) (withdraw func(), err error)
	// Watch passes on each token under an expression as it comes and goes, for as long as the link lasts.
	// It returns once it has passed on those that the router knows. Changed must not block.
	Watch(expression string, changed func(key string, held bool)) error
	// Ask sends a query with a payload, and passes on each reply's until the last, or ctx's deadline.
	Ask(ctx context.Context, key string, payload []byte, receive func(reply []byte)) error
	// Listen returns an inbox with no declaration yet. It leaves out payloads over a size.
	Listen(maxPayload int) Inbox
	// Bars reports whether the router keeps back queries under a key.
	Bars(ctx context.Context, key string) (bool, error)
	// Serve passes on the queries for a key expression. Answer must not block.
	Serve(expression string, answer func(Query)) (withdraw func(), err error)
}

// Query is a get. It must be closed, which tells the asker that no more replies come.
type Query interface {
	Expression() string
	Payload() []byte // a copy
	// Matches reports whether a key lies in an expression.
	Matches(expression string, key string) bool
	Reply(samples *Samples, position int) error
	// Fail replies with an error.
	Fail(reason string)
	Close()
}

// Load is what has been given to a link.
type Load struct {
	Bytes   int
	Flushes int // markers, and puts that nothing was about to follow
}

// Add counts some more.
func (l *Load) Add(more Load) {
	l.Bytes += more.Bytes
	l.Flushes += more.Flushes
}

// DigestKey is the key under which an access control block with a digest bars queries.
func DigestKey(digest string) string { return "@sluice/acl/" + digest }

// Sync returns once the router has dealt with all that a link has declared. Nobody serves the query, so only its end tells.
func Sync(ctx context.Context, link Link, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return link.Ask(ctx, "@sluice/sync", nil, func([]byte) {})
}
