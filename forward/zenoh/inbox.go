package zenoh

/*
#include <unistd.h>
#include "inbox.h"
*/
import "C"

import (
	"sync"
	"time"
	"unsafe"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// inbox implements mesh.Inbox.
type inbox struct {
	session  *Session
	arrivals []mesh.Arrival
	turn     nudge.Turn

	mutex sync.Mutex // over the end of c, and one withdrawal at a time
	c     *C.sluice_inbox
}

// Listen returns an inbox with no declaration yet. It leaves out payloads over a size.
func (s *Session) Listen(maxPayload int) mesh.Inbox {
	s.inboxes.Add(1)
	socket := C.int(noSocket)
	_ = s.call(func(*C.z_loaned_session_t) C.int { socket = C.dup(C.int(s.socket)); return C.Z_OK })
	return &inbox{session: s, c: C.sluice_inbox_open(C.size_t(maxPayload), socket)}
}

// with calls use unless the inbox has ended.
func (in *inbox) with(use func()) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.c != nil {
		use()
	}
}

func (in *inbox) Subscribe(expression string) (func(), error) {
	return declareIn(in, expression, func(session *C.z_loaned_session_t, key *C.char, subscriber *C.z_owned_subscriber_t) C.int {
		return C.sluice_inbox_subscribe(session, key, in.c, subscriber)
	}, func(subscriber *C.z_owned_subscriber_t) { C.z_subscriber_drop(C.z_subscriber_move(subscriber)) })
}

func (in *inbox) Serve(expression string, complete bool) (func(), error) {
	return declareIn(in, expression, func(session *C.z_loaned_session_t, key *C.char, queryable *C.z_owned_queryable_t) C.int {
		return C.sluice_inbox_serve(session, key, in.c, C.bool(complete), queryable)
	}, func(queryable *C.z_owned_queryable_t) { C.z_queryable_drop(C.z_queryable_move(queryable)) })
}

func (in *inbox) Fetch(expression, parameters string) error {
	err := ErrClosed
	in.with(func() {
		err = in.session.callOn(expression, func(session *C.z_loaned_session_t, key *C.char) C.int {
			return withString(parameters, func(parameters *C.char) C.int { return C.sluice_inbox_fetch(session, key, parameters, in.c) })
		})
	})
	return err
}

func declareIn[T any](in *inbox, key string, create func(*C.z_loaned_session_t, *C.char, *T) C.int, drop func(*T)) (func(), error) {
	var withdraw func()
	err := ErrClosed
	in.with(func() { withdraw, err = declare(in.session, key, create, drop) })
	if err != nil {
		return nil, err
	}
	changing := func() { C.sluice_inbox_changing(in.c) }
	return func() {
		in.with(changing)
		withdraw()
		in.with(changing)
	}, nil
}

func (in *inbox) Take(gather time.Duration) (arrivals []mesh.Arrival, overflow int) {
	in.turn.Renew(time.Now())
	var lost C.uint64_t
	data := view(C.sluice_inbox_take(in.c, C.uint32_t(max(gather, 0).Microseconds()), &lost))
	if len(data) == 0 {
		in.with(func() {
			C.sluice_inbox_drop(in.c)
			in.c = nil
			in.session.inboxes.Add(-1)
		})
		return nil, 0
	}
	arrivals = in.arrivals[:0]
	for at := 0; at < len(data); at = (at + 7) &^ 7 {
		head := (*C.sluice_arrival)(unsafe.Pointer(&data[at]))
		at += C.sizeof_sluice_arrival
		next := func(length C.uint32_t) []byte {
			at += int(length)
			return data[at-int(length) : at : at]
		}
		arrival := mesh.Arrival{
			Key: next(head.key), Encoding: next(head.encoding), Attachment: next(head.attachment), Payload: next(head.payload),
			Size: uint32(head.size), Deleted: bool(head.deleted), Stored: bool(head.stored), Time: uint64(head.time), Clock: uint64(head.clock),
		}
		if head.query != nil {
			arrival.Query, arrival.Came = query{in.session, head.query}, int64(head.came)
		}
		arrivals = append(arrivals, arrival)
	}
	in.arrivals = arrivals
	return arrivals, int(lost)
}

func (in *inbox) Close() { in.with(func() { C.sluice_inbox_close(in.c) }) }

func (q query) Fail(reason string) {
	_ = q.session.callOn(reason, func(_ *C.z_loaned_session_t, reason *C.char) C.int { return C.sluice_fail(q.owned, reason) })
}
