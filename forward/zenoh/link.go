package zenoh

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"path"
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
	lost   chan struct{}
	echoed atomic.Uint64
}

func newLink(class mesh.Class, slow time.Duration, wake func()) *link {
	return &link{manner: Manner{Class: class, Lend: true, Slow: slow}, wake: wake, stop: new(uint32), lost: make(chan struct{})}
}

func (l *link) Router() string { return l.router }

func (l *link) put(samples *mesh.Samples, manner Manner) {
	if err := l.session.Put(samples, manner, l.stop); err != nil {
		l.distrust(err)
	}
}

func (l *link) distrust(cause error) {
	if l.doubt.CompareAndSwap(nil, &cause) {
		atomic.StoreUint32(l.stop, 1)
		close(l.lost)
		l.wake()
	}
}

// trust takes a marker as confirmed unless the link is in doubt, and returns the last one that was.
func (l *link) trust(number uint64) uint64 {
	for {
		trusted := l.echoed.Load()
		if number <= trusted || l.doubt.Load() != nil {
			return trusted
		}
		l.echoed.CompareAndSwap(trusted, number)
	}
}

func (l *link) Lost() <-chan struct{} { return l.lost }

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

func (l *link) Ask(ctx context.Context, key string, payload []byte, receive func(reply []byte)) error {
	return l.session.Ask(ctx, key, payload, receive)
}

func (l *link) Listen(maxPayload int) mesh.Inbox { return l.session.Listen(maxPayload) }

// Watch looks at the doubt, since the embedded router's session outlives its links.
func (l *link) Watch(expression string, changed func(key string, held bool)) error {
	if err := l.session.Subscribe(expression, Tokens, func(token Received) {
		if l.Doubt() == nil {
			changed(string(token.Key), !token.Deleted)
		}
	}); err != nil {
		return err
	}
	return l.session.Sync()
}

// witnessed is a link to a router in another process.
//
// A put's return says nothing of the router. So a second session, the witness,
// subscribes to a private key, and a marker that is put there after the data and
// comes back shows that the router has read the data. That holds only if the
// session was never away in between, for it reconnects by itself and loses what
// was put meanwhile. It sees the witness's liveliness token go whenever that happens.
// The witness watches it in turn, since a session with a put that is stuck sees nothing.
type witnessed struct {
	*link
	witness  *Session
	marker   mesh.Samples
	flush    mesh.Samples // empty, on a key that nobody subscribes to
	marked   atomic.Uint64
	returned *atomic.Uint64 // the last marker that the witness got: its number, and below that a bit for prompt
	closing  *sync.WaitGroup
}

// watch has one session hold a token, and gives the link up when the other sees it go.
func (l *witnessed) watch(watcher, holder *Session, key string, seen func()) error {
	if _, err := holder.Announce(key); err != nil {
		return err
	}
	return watcher.Subscribe(key, Tokens, func(token Received) {
		if token.Deleted {
			l.distrust(errors.New("the link to the Zenoh router was cut"))
		}
		seen()
	})
}

// Echoed never runs ahead of Mark. That also orders the end of each put before
// the reuse of its memory, which the way through the router does not do for Go.
func (l *witnessed) Echoed() uint64 { return l.trust(min(l.returned.Load()>>1, l.marked.Load())) }

// Takes counts the buffers of Zenoh's queue, since a put that waits for one can be stuck there for minutes if the link is cut.
// Each flush takes one, and the bytes up to three more.
func (l *witnessed) Takes(unconfirmed mesh.Load, bytes int) bool {
	return unconfirmed.Flushes+3 <= sendBuffers && unconfirmed.Bytes <= 24<<10 && bytes <= 48<<10
}

// Answers asks by way of the witness. Nobody serves the query, so only its end tells.
func (l *witnessed) Answers(within time.Duration) bool {
	began := time.Now()
	return l.witness.Get(privateKey(), within, func(Received) {}) == nil && time.Since(began) < within*9/10
}

// Bars sends a query under the key, and then one that has to pass, to the witness. The first cannot come after the second.
func (l *witnessed) Bars(ctx context.Context, key string) (bool, error) {
	nonce := "/" + rand.Text()
	var leaked atomic.Bool
	withdraw, err := l.witness.Serve(path.Dir(key)+"/*"+nonce, func(query mesh.Query) {
		defer query.Close()
		leaked.CompareAndSwap(false, query.Expression() == key+nonce)
		_ = mesh.Respond(query, nil, nil, nil)
	})
	if err != nil {
		return false, err
	}
	defer withdraw()
	if err := l.witness.Sync(); err != nil {
		return false, err
	}
	if _, err := l.session.get(Command{Key: key + nonce}, time.Second, func(Received) {}); err != nil {
		return false, err
	}
	err = errors.New("the Zenoh router does not pass queries under " + ConfirmationKeys)
	failure := l.session.Ask(ctx, path.Dir(key)+"/open"+nonce, nil, func([]byte) { err = nil })
	return !leaked.Load(), cmp.Or(failure, err)
}

func (l *witnessed) Mark(number uint64, prompt bool) {
	l.marked.Store(number)
	marker := number << 1
	if prompt {
		marker |= 1
	}
	binary.NativeEndian.PutUint64(l.marker.Bytes(l.marker.List[0].Payload), marker)
	l.follow(&l.marker)
}

// Put flushes with a sample of its own, since Zenoh would wait a millisecond or two for more. If the data
// itself were express, the router would send it on unbatched too, and drop QoS 0 at its first short delay.
func (l *witnessed) Put(samples *mesh.Samples, more bool) {
	l.put(samples, l.manner)
	if !more {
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
	release func()
	lazy    atomic.Pointer[localMarker] // the last one that was not prompt
}

type localMarker struct {
	number uint64
	at     time.Time
}

func (l *local) Put(samples *mesh.Samples, _ bool) { l.put(samples, l.manner) }

// Takes is never sure, since a put here waits for each subscriber.
func (*local) Takes(mesh.Load, int) bool { return false }

// sendTime lets the router write out its queues, which end with the process or a pause of it.
const sendTime = 5 * time.Millisecond

// Mark confirms at once only if something waits for that.
func (l *local) Mark(number uint64, prompt bool) {
	if !prompt {
		l.lazy.Store(&localMarker{number, time.Now()})
		return
	}
	l.trust(number)
	l.wake()
}

func (l *local) Echoed() uint64 {
	if marker := l.lazy.Load(); marker != nil && time.Since(marker.at) >= sendTime {
		return l.trust(marker.number)
	}
	return l.echoed.Load()
}

// Bars is true of whatever the router was started to bar, and it is started anew for any change.
func (*local) Bars(context.Context, string) (bool, error) { return true, nil }

func (*local) Answers(time.Duration) bool { return true }

func (l *local) Close() {
	l.distrust(ErrClosed)
	l.release()
}
