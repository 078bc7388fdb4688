package delivery

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Sink is where a lane's messages go. It connects, and connects again, by itself.
type Sink interface {
	// Link returns the connection to put on, or nil while there is none. When the answer
	// changes, all that the previous link has not confirmed is in doubt.
	Link() Link
	// Flush starts on what was put and marked. It is called with no lock held, and must not wait for the far end.
	Flush()
}

// Link is one connection of a sink. Its methods never wait.
type Link interface {
	// Put queues a shipment, which is the link's until it is confirmed.
	Put(*Shipment)
	// Mark follows what was put so far with a marker, and returns its rising number. The sink
	// wakes the queue when a prompt marker is confirmed. Other confirmations are found at the next step.
	Mark(prompt bool) uint64
	// Confirmed is the last marker before which the far end has everything.
	Confirmed() uint64
	// Stalled reports whether the sink has found by itself that the far end confirms nothing.
	Stalled() bool
}

// Shipment is a batch as one link sees it. The link records in it what it could not send.
type Shipment struct {
	Data  []byte // the items' records
	Items []Item
	// Replay says that the items may have been put before.
	Replay bool
	// Outputs is the outcome of each output of each item that got that far, in order.
	Outputs []OutputResult

	staleAt time.Time // from when best effort is not worth sending; zero for confirmed delivery
}

// Item is one message of a shipment. It is sent only while its Fate is message.Forwarded.
type Item struct {
	Row   *Row // under the routes in force when it was put
	Why   error
	Start uint32 // of its record in Data
	Fate  message.Fate
}

// OutputResult is what one output of a row made of an item.
type OutputResult = tally.OutputResult

var errStale = errors.New("it waited out a stall, and QoS 0 is not sent late")

// Record returns the record of an item.
func (s *Shipment) Record(item *Item) message.Record { return s.Data[item.Start:] }

// Open reads an item's message just before it is sent. It reports false if the item is not to be sent after all.
func (s *Shipment) Open(item *Item, now time.Time, into *message.Message) bool {
	if item.Fate != message.Forwarded {
		return false
	}
	record := s.Record(item)
	record.Read(into)
	switch {
	case item.Row.Expired(into, time.Duration(now.UnixNano()-record.Arrived())):
		item.Fate = message.Expired
	case !s.staleAt.IsZero() && now.After(s.staleAt):
		item.Fate, item.Why = message.Shed, errStale
	}
	return item.Fate == message.Forwarded
}

// Refusal is the error of a message that was to be sent past the queue, and surely was not.
type Refusal struct {
	Fate  message.Fate
	Cause error
}

func (r *Refusal) Error() string { return fmt.Sprintf("not published (%v): %v", r.Fate, r.Cause) }
