package zenoh

/*
#include "binding.h"
*/
import "C"

import (
	"context"
	"sync"
	"time"
	"unsafe"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// Command is a put, delete or query.
type Command = mesh.Command

func samplesOf(c Command) *mesh.Samples {
	all := mesh.One(c.Key, c.Payload, c.Encoding, c.Attachment)
	if c.Delete {
		all.List[0].Flags |= mesh.Delete
	}
	return all
}

// Send puts or deletes. Its key must be valid.
func (s *Session) Send(c Command) error {
	return s.Put(samplesOf(c), Manner{Class: mesh.Class{Reliable: true, High: c.High}, Express: true, Slow: time.Minute}, new(uint32))
}

// Call sends a query to every queryable of its key, and passes on the replies and errors until the last, or ctx's deadline.
// Receive is not called after it has returned.
func (s *Session) Call(ctx context.Context, c Command, receive func(Received)) error {
	var receiving sync.Mutex
	over := false
	deadline, _ := ctx.Deadline()
	done, err := s.get(c, max(time.Until(deadline), 0)+time.Second, func(reply Received) {
		receiving.Lock()
		defer receiving.Unlock()
		if !over {
			receive(reply)
		}
	})
	if err != nil {
		return err
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
	receiving.Lock()
	defer receiving.Unlock()
	over = true
	return ctx.Err()
}

// Ask is Call for the payloads of the replies that are no errors.
func (s *Session) Ask(ctx context.Context, key string, payload []byte, receive func(reply []byte)) error {
	return s.Call(ctx, Command{Key: key, Payload: payload}, func(reply Received) {
		if !reply.Failed {
			receive(reply.Payload)
		}
	})
}

// Get passes on the values of a key expression, and returns after the last.
func (s *Session) Get(expression string, timeout time.Duration, receive func(Received)) error {
	done, err := s.get(Command{Key: expression}, timeout, func(reply Received) {
		if !reply.Failed {
			receive(reply)
		}
	})
	if err == nil {
		<-done
	}
	return err
}

func (s *Session) get(c Command, timeout time.Duration, receive func(Received)) (<-chan struct{}, error) {
	done, all := make(chan struct{}), samplesOf(c)
	return done, s.callOn(c.Key, func(session *C.z_loaned_session_t, key *C.char) C.int {
		return C.sluice_get(session, key, (*C.sluice_sample)(unsafe.Pointer(&all.List[0])),
			(*C.uint8_t)(unsafe.SliceData(all.Data)), (*C.uint8_t)(unsafe.SliceData(all.Borrowed)), C.bool(c.High),
			C.uint64_t(timeout.Milliseconds()), callbacks{sample: receive, dropped: func() { close(done) }}.handle())
	})
}
