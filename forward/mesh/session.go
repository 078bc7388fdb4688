package mesh

import "context"

// Command is one put, delete or query, as an application would send it.
type Command struct {
	Key                           string
	Payload, Encoding, Attachment []byte
	High                          bool
	Delete                        bool
}

// Received is a sample from the mesh. Its slices are valid only during the call that it is passed to.
type Received struct {
	Key, Encoding, Attachment, Payload []byte
	Time                               uint64 // of its timestamp, in NTP64, or zero
	Deleted                            bool
	Failed                             bool // it is an error in reply to a query, and has only a payload
}

// Session is the mesh as an application uses it.
type Session interface {
	// Send puts or deletes. Its key must be valid.
	Send(Command) error
	// Call sends a query, and passes on the replies and errors until the last, or the end of ctx, which needs a deadline.
	Call(ctx context.Context, query Command, receive func(Received)) error
	// Follow passes on every sample under an expression and, with history, the last values that it has not seen live.
	Follow(expression string, history bool, receive func(Received)) error
	// Sync returns once the router has dealt with all that the session has sent.
	Sync() error
	// Router is the id of the router that the session is connected to, or "".
	Router() string
	Close()
}
