package mesh

import "time"

// Arrival is a sample or a query from the mesh. Its slices last until the inbox's next Take.
type Arrival struct {
	Key, Encoding, Attachment, Payload []byte
	// Size is more than the length of Payload if that, or the attachment, was too large. Then the payload is left out.
	Size    uint32
	Deleted bool
	Stored  bool // it is a reply to Fetch
	// Time is that of its timestamp in NTP64, and Clock names whose that is. Both are zero if it has none.
	Time, Clock uint64
	Query       Query // nil for a sample
	Came        int64 // when a query came into the inbox, in Unix nanoseconds
}

// Inbox gathers what comes on some key expressions, each sample or query once however many of them match.
// A query comes only if it has a payload or an attachment.
type Inbox interface {
	Subscribe(expression string) (withdraw func(), err error)
	// Serve declares a queryable. Zenoh sends a plain get to only one of those that are complete.
	Serve(expression string, complete bool) (withdraw func(), err error)
	// Fetch sends a get to every queryable. Its replies arrive like samples, without their timestamps.
	Fetch(expression, parameters string) error
	// Take sleeps for gather, and then waits for some arrivals. Overflow counts those that were lost since the last call,
	// for want of room. Once the inbox is closed and empty it returns none, and must not be called again.
	Take(gather time.Duration) (arrivals []Arrival, overflow int)
	Close()
}

// One returns a list of one sample, which borrows its payload.
func One(key string, payload, encoding, attachment []byte) *Samples {
	all := &Samples{Borrowed: payload}
	sample := Sample{Key: all.Extend([]byte(key)), Payload: Span{Length: uint32(len(payload))}, Flags: Borrowed}
	sample.Encoding = all.Extend(append(all.Data, encoding...))
	sample.Attachment = all.Extend(append(all.Data, attachment...))
	all.List = []Sample{sample}
	return all
}

// Respond replies to a query on its own key, which must have no wildcard.
func Respond(query Query, payload, encoding, attachment []byte) error {
	return query.Reply(One(query.Expression(), payload, encoding, attachment), 0)
}
