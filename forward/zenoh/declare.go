package zenoh

/*
#include <stdlib.h>
#include "binding.h"
*/
import "C"

import (
	"bytes"
	"os"
	"runtime"
	"runtime/cgo"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// Received is a sample or a reply.
type Received = mesh.Received

// Feed is what a subscription receives.
type Feed int

// The feeds.
const (
	Live        Feed = C.SLUICE_SAMPLES
	WithHistory Feed = C.SLUICE_HISTORY // an advanced subscriber, which first gets the last values
	Tokens      Feed = C.SLUICE_TOKENS  // liveliness tokens, those already held included
)

// callbacks are called on Zenoh's threads.
type callbacks struct {
	sample  func(Received)
	query   func(*C.z_owned_query_t)
	dropped func()
}

func (c callbacks) handle() C.uintptr_t { return C.uintptr_t(cgo.NewHandle(&c)) }

//export sluiceOnSample
func sluiceOnSample(handle C.uintptr_t, r *C.sluice_received) {
	cgo.Handle(handle).Value().(*callbacks).sample(Received{
		Key: view(r.key), Encoding: view(r.encoding), Attachment: view(r.attachment), Payload: view(r.payload),
		Time: uint64(r.time), Deleted: bool(r.deleted), Failed: bool(r.failed),
	})
}

//export sluiceOnQuery
func sluiceOnQuery(handle C.uintptr_t, query *C.z_owned_query_t) {
	cgo.Handle(handle).Value().(*callbacks).query(query)
}

//export sluiceOnDrop
func sluiceOnDrop(handle C.uintptr_t) {
	if dropped := cgo.Handle(handle).Value().(*callbacks).dropped; dropped != nil {
		dropped()
	}
	cgo.Handle(handle).Delete()
}

func (s *Session) callOn(key string, operation func(*C.z_loaned_session_t, *C.char) C.int) error {
	return s.call(func(session *C.z_loaned_session_t) C.int {
		return withString(key, func(key *C.char) C.int { return operation(session, key) })
	})
}

// Subscribe passes on what arrives on a key expression, for as long as the session lasts.
func (s *Session) Subscribe(expression string, feed Feed, receive func(Received)) error {
	return s.callOn(expression, func(session *C.z_loaned_session_t, key *C.char) C.int {
		return C.sluice_subscribe(session, key, C.int(feed), callbacks{sample: receive}.handle())
	})
}

// subscribeMarkers keeps the last marker that arrives on a valid key, for as long as the session lasts,
// and calls wake for one whose lowest bit is set. Zenoh's threads never call into Go for that: the scheduler
// polls for some milliseconds after each such call. So wake comes through a pipe.
func (s *Session) subscribeMarkers(key string, wake func()) (last *atomic.Uint64, err error) {
	echo := new(C.sluice_echo)
	return (*atomic.Uint64)(unsafe.Pointer(&echo.marker)), s.callOn(key, func(session *C.z_loaned_session_t, key *C.char) C.int {
		var ends [2]int
		if syscall.Pipe2(ends[:], syscall.O_CLOEXEC|syscall.O_NONBLOCK) != nil {
			return C.Z_EIO
		}
		var pinner runtime.Pinner
		pinner.Pin(echo)
		echo.wake = C.int(ends[1])
		go func() {
			defer pinner.Unpin() // the pipe ends when Zenoh lets go of the callback
			pipe := os.NewFile(uintptr(ends[0]), "markers")
			defer pipe.Close()
			for buffer := make([]byte, 64); ; wake() {
				if _, err := pipe.Read(buffer); err != nil {
					return
				}
			}
		}()
		return C.sluice_witness(session, key, echo)
	})
}

// Count subscribes and only counts, which costs a benchmark's receiver no call into Go. The counter is never freed.
func (s *Session) Count(expression string) (*atomic.Uint64, error) {
	count := allocate[C.uint64_t]()
	return (*atomic.Uint64)(unsafe.Pointer(count)), s.callOn(expression, func(session *C.z_loaned_session_t, key *C.char) C.int {
		return C.sluice_count(session, key, count)
	})
}

// Announce holds a liveliness token.
func (s *Session) Announce(key string) (withdraw func(), err error) {
	return declare(s, key, func(session *C.z_loaned_session_t, key *C.char, token *C.z_owned_liveliness_token_t) C.int {
		return C.sluice_announce(session, key, token)
	}, func(token *C.z_owned_liveliness_token_t) { C.z_liveliness_token_drop(C.z_liveliness_token_move(token)) })
}

// Serve passes on the queries for a key expression.
func (s *Session) Serve(expression string, answer func(mesh.Query)) (withdraw func(), err error) {
	asked := callbacks{query: func(owned *C.z_owned_query_t) { answer(query{s, owned}) }}
	return declare(s, expression, func(session *C.z_loaned_session_t, key *C.char, queryable *C.z_owned_queryable_t) C.int {
		return C.sluice_serve(session, key, queryable, asked.handle())
	}, func(queryable *C.z_owned_queryable_t) { C.z_queryable_drop(C.z_queryable_move(queryable)) })
}

// declare makes something that is dropped exactly once: when it is withdrawn, or with the session.
func declare[T any](s *Session, key string, create func(*C.z_loaned_session_t, *C.char, *T) C.int, drop func(*T)) (withdraw func(), err error) {
	owned := allocate[T]()
	address := unsafe.Pointer(owned)
	release := func() {
		drop(owned)
		C.free(address)
	}
	if err := s.callOn(key, func(session *C.z_loaned_session_t, key *C.char) C.int {
		result := create(session, key, owned)
		if result == C.Z_OK {
			s.mutex.Lock()
			s.declared[address] = release
			s.mutex.Unlock()
		}
		return result
	}); err != nil {
		C.free(address)
		return nil, err
	}
	return func() {
		_ = s.call(func(*C.z_loaned_session_t) C.int {
			s.mutex.Lock()
			delete(s.declared, address)
			s.mutex.Unlock()
			release()
			return C.Z_OK
		})
	}, nil
}

type query struct {
	session *Session
	owned   *C.z_owned_query_t
}

func (q query) Expression() string { return string(view(C.sluice_query_key(q.owned))) }

func (q query) Payload() []byte {
	var storage C.z_owned_slice_t
	defer C.z_slice_drop(C.z_slice_move(&storage))
	return bytes.Clone(view(C.sluice_query_payload(q.owned, &storage)))
}

func (query) Matches(expression, key string) bool { return intersects(expression, key) }

func (q query) Reply(samples *mesh.Samples, position int) error {
	return q.session.call(func(*C.z_loaned_session_t) C.int {
		return C.sluice_reply(q.owned, (*C.sluice_sample)(unsafe.Pointer(&samples.List[position])),
			(*C.uint8_t)(unsafe.SliceData(samples.Data)), (*C.uint8_t)(unsafe.SliceData(samples.Borrowed)))
	})
}

func (q query) Close() {
	C.z_query_drop(C.z_query_move(q.owned))
	C.free(unsafe.Pointer(q.owned))
}
