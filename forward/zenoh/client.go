package zenoh

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// ConfirmationKeys holds the markers and witnesses' tokens. No wildcard matches its first level.
const ConfirmationKeys = "@sluice/**"

const flushKey = "@sluice/flush"

// DefaultEndpoint is where a router listens unless told otherwise.
const DefaultEndpoint = "tcp/127.0.0.1:7447"

// sendBuffers is the length of a session's queue. Fewer need more markers, and with sixteen the top rate falls by a tenth.
const sendBuffers = 8

// handshakeTime bounds each step of opening a link.
const handshakeTime = 3 * time.Second

const (
	queue      = "transport/link/tx/queue/"
	congestion = queue + "congestion_control/"
)

// quiet turns off what would reach beyond the endpoints that were asked for, unless the file turns it on.
var quiet = []Setting{
	{Key: "scouting/multicast/enabled", Value: false, Default: true},
	{Key: "scouting/delay", Value: 0, Default: true}, // a router would sleep through it, scouting or not
	// A sample in shared memory is only a reference, which a confirmed message cannot rest on.
	{Key: "transport/shared_memory/enabled", Value: false},
}

// Client dials the first of some routers that answers.
type Client struct {
	Endpoints []string // none: those of the file, or DefaultEndpoint
	File      string
	// Username and Password, if set, replace the login of the file.
	Username, Password string

	closing sync.WaitGroup
}

// Open returns a plain session with the first router that answers.
func (c *Client) Open() (*Session, error) {
	return firstAnswer(c.Endpoints, func(endpoint string) (*Session, error) { return c.open(endpoint, time.Minute) })
}

func firstAnswer[T any](endpoints []string, try func(endpoint string) (T, error)) (result T, first error) {
	if len(endpoints) == 0 {
		return try("")
	}
	for _, endpoint := range endpoints {
		opened, err := try(endpoint)
		if err == nil {
			return opened, nil
		}
		first = cmp.Or(first, err)
	}
	return result, first
}

// open returns a session that drops a sample which it could not queue within putTimeout.
func (c *Client) open(endpoint string, putTimeout time.Duration) (*Session, error) {
	settings := append([]Setting{
		{Key: "mode", Value: "client"},
		{Key: "id", Value: nil}, // several sessions are opened from one file
		{Key: "connect/endpoints", Value: []string{cmp.Or(endpoint, DefaultEndpoint)}, Default: endpoint == ""},
		{Key: "listen/endpoints", Value: []string{}},
		{Key: "connect/timeout_ms", Value: 0},
		{Key: "connect/exit_on_failure", Value: true},
		{Key: "transport/unicast/open_timeout", Value: handshakeTime.Milliseconds(), Default: true},
		{Key: queue + "size/data", Value: sendBuffers},
		{Key: queue + "size/interactive_high", Value: sendBuffers},
		{Key: congestion + "block/wait_before_close", Value: putTimeout.Microseconds()},
		{Key: congestion + "drop/wait_before_drop", Value: putTimeout.Microseconds()},
		{Key: congestion + "drop/max_wait_before_drop_fragments", Value: putTimeout.Microseconds()},
	}, quiet...)
	if c.Username != "" {
		settings = append(settings, Setting{Key: "transport/auth/usrpwd", Value: map[string]string{"user": c.Username, "password": c.Password}})
	}
	session, err := Open(c.File, settings...)
	if err == nil || errors.As(err, new(ConfigError)) {
		return session, err
	}
	if endpoint == "" && c.File != "" {
		endpoint = "the endpoints of " + c.File
	}
	return nil, fmt.Errorf("no Zenoh router answers at %s, or it refuses our login: start one, correct connect under [zenoh], or set listen to be the router",
		withoutOptions(cmp.Or(endpoint, DefaultEndpoint)))
}

// withoutOptions cuts off the part of an endpoint that may hold a key.
func withoutOptions(endpoint string) string {
	address, _, _ := strings.Cut(endpoint, "#")
	return address
}

// Dial implements mesh.Dialer.
func (c *Client) Dial(ctx context.Context, class mesh.Class, patience time.Duration, wake func()) (mesh.Link, error) {
	return firstAnswer(c.Endpoints, func(endpoint string) (mesh.Link, error) {
		// A put that Zenoh dropped returns like any other, so one that came near its timeout is not trusted.
		l := &witnessed{link: newLink(class, patience*9/10, wake), closing: &c.closing}
		if err := c.establish(ctx, l, endpoint, patience); err != nil {
			l.Close()
			return nil, err
		}
		return l, nil
	})
}

func (c *Client) openSessions(l *witnessed, endpoint string, patience time.Duration) (err error) {
	list := func() map[int]int { return nil }
	if l.manner.Listens && !l.manner.High {
		opening.Lock()
		defer opening.Unlock()
		endpoints := cmp.Or(endpoint, setting(c.File, "connect/endpoints")+DefaultEndpoint)
		list = func() map[int]int { return socketsTo(endpoints) }
	} else {
		opening.RLock()
		defer opening.RUnlock()
	}
	l.witness, err = c.open(endpoint, patience)
	if err != nil {
		return err
	}
	before := list()
	l.session, err = c.open(endpoint, patience)
	if err == nil {
		l.session.socket = addedSocket(before, list())
	}
	return err
}

func (c *Client) establish(ctx context.Context, l *witnessed, endpoint string, patience time.Duration) error {
	if err := c.openSessions(l, endpoint, patience); err != nil {
		return err
	}
	l.router = l.session.Router()
	if l.router != l.witness.Router() {
		return errors.New("two sessions reached different Zenoh routers: connect to each router's own address, not to a load balancer")
	}
	private := privateKey()
	l.marker.List = []mesh.Sample{{Key: l.marker.Extend([]byte(private))}}
	l.marker.List[0].Payload = l.marker.Extend(append(l.marker.Data, make([]byte, 8)...))
	l.flush.List = []mesh.Sample{{Key: l.flush.Extend([]byte(flushKey))}}

	tokenSeen, markerSeen := make(chan struct{}), make(chan struct{})
	sawToken, sawMarker := sync.OnceFunc(func() { close(tokenSeen) }), sync.OnceFunc(func() { close(markerSeen) })
	// The subscription goes first, so that the router has it once the token is seen.
	var subscribeErr error
	l.returned, subscribeErr = l.witness.subscribeMarkers(private, func() {
		sawMarker()
		l.wake()
	})
	if err := cmp.Or(subscribeErr, l.watch(l.session, l.witness, private, sawToken), l.watch(l.witness, l.session, privateKey(), func() {})); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	select {
	case <-tokenSeen:
		l.Mark(0, true)
	case <-ctx.Done():
	}
	select {
	case <-markerSeen:
		return l.Doubt()
	case <-l.Lost():
		return l.Doubt()
	case <-ctx.Done():
		return fmt.Errorf("the Zenoh router does not return Sluice's confirmation markers: it may be held up by a frozen subscriber; if not, allow %s in its access_control", ConfirmationKeys)
	}
}

// Sync returns once the router has what the session has declared, or has taken too long to show it.
// Declarations are not answered, but a query that follows them is.
func (s *Session) Sync() error { return s.Get(privateKey(), handshakeTime, func(Received) {}) }

func privateKey() string { return strings.TrimSuffix(ConfirmationKeys, "**") + rand.Text() }

// Close returns when the sessions of all closed links have ended.
func (c *Client) Close() { c.closing.Wait() }
