// Package message holds what a source hands to delivery, and the form in which it waits there.
package message

import "time"

// Message is one inbound PUBLISH. Its slices point into the connection's read buffer.
type Message struct {
	Topic      []byte
	Payload    []byte
	Properties Properties // set only if some of them are forwarded, or the broker merged copies

	ID             uint64 // names a QoS 2 message, also in its repeats, or a command on every node
	Size           uint32 // of the payload, also where it was skipped
	SubscriptionID uint32 // zero if there is none
	Expiry         uint32 // seconds left to live; zero is for ever
	PacketID       uint16
	QoS            byte
	Retain         bool
	Repeated       bool // the broker has sent it before, to this connection or another
	Merged         bool // Properties lists more than one subscription id

	// Fate is why the message is not forwarded. The reader sets it for what it
	// alone can tell, and the forwarder for the rest.
	Fate Fate
}

// Origin is the connection that a batch came from.
type Origin struct {
	Bridge    string
	Pool      int // the entry index in the client id
	Direction Direction
}

// Direction is which way a message flows.
type Direction uint8

// The directions.
const (
	In  Direction = iota // from a broker to the mesh
	Out                  // from the mesh to a broker
)

func (d Direction) String() string { return [...]string{In: "in", Out: "out"}[d] }

// Batch is the messages of one read. It is valid only during the call that it is passed to.
type Batch struct {
	Origin   Origin
	Messages []Message
	Arrived  time.Time
	Receipt  Receipt
	Window   Window
	// Prompt is set by the receiver if the batch held a message of a row that never waits. The next read then does not gather.
	Prompt bool
	// Unqueued marks calls, which wait outside every queue.
	Unqueued bool
}

// ArrivalOf is when one of the messages came, in Unix nanoseconds. No two have the same, so that their times give their order.
func (b *Batch) ArrivalOf(position int) int64 { return b.Arrived.UnixNano() + int64(position) }

// Window is how near the source is to sending nothing more until it gets acknowledgements.
type Window uint8

// The states of a window.
const (
	WindowOpen Window = iota
	WindowFilling
	WindowFull
)

// Receipt withholds a batch's acknowledgements. They go out in order, and only
// on the connection that the batch came from, once every Hold has had its Settle.
// A batch with nothing to acknowledge has the zero Receipt.
type Receipt struct {
	Ledger Ledger
	Number uint64
}

// Ledger keeps the receipts of one connection.
type Ledger interface {
	Hold(number uint64)
	Settle(number uint64)
}

// Hold delays the acknowledgements. It may be called only while the batch is valid.
func (r Receipt) Hold() {
	if r.Ledger != nil {
		r.Ledger.Hold(r.Number)
	}
}

// Settle undoes one Hold.
func (r Receipt) Settle() {
	if r.Ledger != nil {
		r.Ledger.Settle(r.Number)
	}
}

// Fate is what became of a message.
type Fate uint8

// The fates. Those from NoPolicy on are drops.
const (
	Forwarded Fate = iota
	Surplus        // another copy of the same message is forwarded, or already was
	NoPolicy
	Denied
	PolicyError
	ACL
	NoIdentity
	TooLarge
	Expired
	Rate
	Shed
	InvalidTopic
	InvalidPayload
	Filtered
	NameCollision
	TooManyTopics
	Overtaken   // another node has delivered it, or a newer value
	WrongWay    // its topic flows the other way
	Refused     // by the broker that it was published to
	UnknownName // its ROS name gives no topic
	Fates       = iota
)

var fateNames = [Fates]string{
	"forwarded", "surplus", "no_policy", "denied", "policy_error", "acl", "no_identity", "too_large", "expired",
	"rate", "shed", "invalid_topic", "invalid_payload", "filtered", "name_collision", "too_many_topics", "overtaken",
	"wrong_way", "refused", "unknown_name",
}

func (f Fate) String() string { return fateNames[f] }

// Intended reports whether the fate is a drop that a policy or the order of a topic asks for, and so no sign of a fault.
func (f Fate) Intended() bool {
	return f == Denied || f == Rate || f == Filtered || f == Overtaken || f == WrongWay
}

// Failed reports whether the fate is a drop that no policy asks for.
func (f Fate) Failed() bool { return f >= NoPolicy && !f.Intended() }

// Priority is the position of a priority among the two: 0 for normal, and 1 for high.
func Priority(high bool) int {
	if high {
		return 1
	}
	return 0
}
