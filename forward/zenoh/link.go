package zenoh

import (
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// link is what the two kinds of mesh.Link share.
type link struct {
	session *Session
	router  string
	manner  Manner
	wake    func()

	stop   *uint32 // apart from the rest, since C may not be given memory that holds pointers
	doubt  atomic.Pointer[error]
	echoed atomic.Uint64
}

func newLink(class mesh.Class, slow time.Duration, wake func()) *link {
	return &link{manner: Manner{Class: class, Lend: true, Slow: slow}, wake: wake, stop: new(uint32)}
}

func (l *link) Router() string { return l.router }

func (l *link) put(samples *mesh.Samples, manner Manner) {
	if err := l.session.Put(samples, manner, l.stop); err != nil {
		l.distrust(err)
	}
}

func (l *link) distrust(cause error) {
	l.doubt.CompareAndSwap(nil, &cause)
	atomic.StoreUint32(l.stop, 1)
	l.wake()
}

func (l *link) echo(number uint64) {
	if l.doubt.Load() == nil {
		l.echoed.Store(number)
		l.wake()
	}
}

func (l *link) Echoed() uint64 { return l.echoed.Load() }

func (l *link) Doubt() error {
	if cause := l.doubt.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (l *link) Announce(key string) (func(), error) { return l.session.Announce(key) }

func (l *link) Serve(expression string, answer func(mesh.Query)) (func(), error) {
	return l.session.Serve(expression, answer)
}

// witnessed is a link to a router in another process.
//
// A put's return says nothing of the router. So a second session, the witness,
// subscribes to a private key, and a marker that is put there after the data and
// comes back shows that the router has read the data. That holds only if the
// session was never away in between, for it reconnects by itself and loses what
// was put meanwhile. It sees the witness's liveliness token go whenever that happens.
type witnessed struct {
	*link
	witness *Session
	marker  mesh.Samples
	flush   mesh.Samples // empty, on a key that nobody subscribes to
	marked  atomic.Uint64
	closing *sync.WaitGroup
}

// Echoed never runs ahead of Mark. That also orders the end of each put before
// the reuse of its memory, which the way through the router does not do for Go.
func (l *witnessed) Echoed() uint64 { return min(l.link.Echoed(), l.marked.Load()) }

func (l *witnessed) Mark(number uint64) {
	l.marked.Store(number)
	binary.LittleEndian.PutUint64(l.marker.Bytes(l.marker.List[0].Payload), number)
	l.follow(&l.marker)
}

// Put flushes with a sample of its own, since Zenoh would wait a millisecond or two for more. If the data
// itself were express, the router would send it on unbatched too, and drop QoS 0 at its first short delay.
func (l *witnessed) Put(samples *mesh.Samples, more bool) {
	if l.put(samples, l.manner); !more {
		l.follow(&l.flush)
	}
}

// follow sends a private sample, and with it all that was put before, at once.
func (l *witnessed) follow(private *mesh.Samples) {
	manner := l.manner // at another priority it could overtake the data
	// A router must never wait for a witness that is gone. A marker that it drops confirms nothing.
	manner.Express, manner.Reliable = true, false
	l.put(private, manner)
}

func (l *witnessed) Close() {
	l.distrust(ErrClosed)
	for _, session := range []*Session{l.session, l.witness} {
		if session != nil {
			l.closing.Go(session.Close)
		}
	}
}

// local is a link to the router in this process, which has a sample once the put has returned.
type local struct {
	*link
	owner *Router
}

func (l *local) Put(samples *mesh.Samples, _ bool) { l.put(samples, l.manner) }

func (l *local) Mark(number uint64) { l.echo(number) }

func (l *local) Close() {
	l.distrust(ErrClosed)
	l.owner.forget(l)
}
