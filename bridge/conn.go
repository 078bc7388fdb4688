// Package bridge is the MQTT side: connections to a broker, the pools that they
// form, and the subscriptions that they hold there.
package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
)

// answerTime is how long a request may wait for the broker's answer.
const answerTime = 10 * time.Second

// usualWindow is how many unacknowledged messages a stock Mosquitto sends over MQTT 3.1.1.
const usualWindow = 20

// Session describes what a connection asks the broker for.
type Session struct {
	ClientID string
	Clean    bool
	Expiry   time.Duration
	Will     *config.Will

	Pool       int // for the batches' origin
	MaxPayload int // zero is all that MQTT allows
	Journal    wire.Journal
	Budget     *budget.Budget // nil reads one large packet at a time
	BatchDelay time.Duration
}

// Filter is a request to subscribe.
type Filter struct {
	Text     string
	ID       uint32
	QoS      byte
	Replay   bool // send the stored retained messages; MQTT 3.1.1 always does
	KeepFlag bool // leave the retain flag on live messages; MQTT 3.1.1 never does
}

// Features is how a broker differs from a full MQTT 5 broker.
type Features struct {
	NoSharing bool `json:"no_sharing"`
	NoIDs     bool `json:"no_ids"`
	// Mosquitto forgets shared subscriptions when it restarts, and fills whatever window a client asks for.
	Mosquitto bool `json:"mosquitto,omitempty"`
}

// Terms is what a broker said when it took the connection.
type Terms struct {
	Features
	Brand          Brand
	SessionPresent bool
	Keepalive      time.Duration
	SessionExpiry  time.Duration
	MaxPacket      int // zero if unsaid
	ReceiveMaximum int // likewise
	MaxQoS         byte
	NoRetain       bool
}

// protocol is one version's client library.
type protocol interface {
	subscribe(context.Context, Filter) (code byte, err error)
	unsubscribe(ctx context.Context, filter string) error
	publish(context.Context, Publication) error
	disconnect()
}

type login struct{ username, password string }

// Conn is one connection to a broker, in either protocol version. It is safe for concurrent use.
type Conn struct {
	Terms
	clientID string
	single   bool // see single.go
	opened   time.Time
	window   int // our Receive Maximum
	wire     *wire.Conn
	client   protocol
}

// Connect opens a connection. Its errors name the cause and the next step.
func Connect(ctx context.Context, settings config.Bridge, session Session, receive func(*message.Batch)) (*Conn, error) {
	if settings.SingleConnection && session.ClientID != ClientID(settings, 0, SingleMember) {
		return nil, ErrSingleConnection
	}
	conn, err := connect(ctx, settings, session, receive)
	if errors.Is(err, errIDRejected) && rejectsKeepalive(ctx, settings) {
		return nil, turnedDown{fmt.Errorf("the broker does not allow a keepalive of %v: set keepalive to no more than its max_keepalive, and above 0s", settings.Keepalive.Std())}
	}
	return conn, err
}

// rejectsKeepalive tells apart the two causes for which Mosquitto rejects the client id over MQTT 3.1.1.
func rejectsKeepalive(ctx context.Context, settings config.Bridge) bool {
	if settings.MQTT5() || settings.SingleConnection {
		return false
	}
	visitor := Session{ClientID: VisitorID(settings, "monitor"), Clean: true}
	accepts := func(keepalive config.Duration) bool {
		settings.Keepalive = keepalive
		conn, err := connect(ctx, settings, visitor, nil)
		if err == nil {
			conn.Close()
		}
		return err == nil
	}
	return !accepts(settings.Keepalive) && accepts(config.Duration(time.Second))
}

func connect(ctx context.Context, settings config.Bridge, session Session, receive func(*message.Batch)) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, settings.ConnectTimeout.Std())
	defer cancel()
	username, usernameErr := settings.Username.Read()
	password, passwordErr := settings.Password.Read()
	if err := cmp.Or(usernameErr, passwordErr); err != nil {
		return nil, fmt.Errorf("cannot read the bridge's login: %w", err)
	}
	stream, socket, err := dial(ctx, settings)
	if err != nil {
		return nil, dialCause(settings, err)
	}
	if receive == nil {
		receive = func(*message.Batch) {}
	}
	c := &Conn{clientID: session.ClientID, single: settings.SingleConnection, opened: time.Now(), window: settings.V5.ReceiveMaximum}
	options := wire.Options{
		MQTT5: settings.MQTT5(), MaxPayload: cmp.Or(session.MaxPayload, 256<<20), MaxAlias: settings.V5.TopicAliasMaximum,
		Origin: message.Origin{Bridge: settings.Name, Pool: session.Pool}, Receive: receive, Journal: session.Journal,
		Budget: session.Budget, Gather: socket.Gather, BatchDelay: session.BatchDelay,
	}
	handshake := connect3
	if settings.MQTT5() {
		handshake, options.ReceiveMaximum = connect5, settings.V5.ReceiveMaximum
	}
	c.wire = wire.Open(stream, options)
	keep := context.AfterFunc(ctx, c.wire.Abort)
	c.client, c.Terms, err = handshake(ctx, c.wire, settings, session, login{username, password})
	if keep() && err == nil {
		// A broker that asks for fewer pings must not make its own silence take longer to notice.
		asked := settings.Keepalive.Std()
		c.wire.KeepAlive(min(cmp.Or(c.Keepalive, asked), cmp.Or(asked, c.Keepalive)))
		c.wire.HintWindow(cmp.Or(c.ReceiveMaximum, usualWindow))
		return c, nil
	}
	if cause := c.wire.Err(); cause != nil && !errors.Is(cause, wire.ErrClosed) {
		err = cause
	}
	c.wire.Abort()
	c.wire.Wait()
	cause := connectCause(settings, session.ClientID, cmp.Or(ctx.Err(), err))
	if errors.As(err, new(wire.Refused)) {
		return nil, turnedDown{cause}
	}
	return nil, cause
}

// turnedDown is the error of a broker that is there, and has said no.
type turnedDown struct{ error }

func (t turnedDown) Unwrap() error { return t.error }

// Visit opens a clean connection under a fresh id, so it takes no share of any traffic.
func Visit(ctx context.Context, settings config.Bridge, purpose string, receive func(*message.Batch)) (*Conn, error) {
	return Connect(ctx, settings, Session{ClientID: VisitorID(settings, purpose), Clean: true}, receive)
}

// VisitorID returns a client id that no other connection has.
func VisitorID(settings config.Bridge, purpose string) string {
	return idPrefix(settings) + purpose + ":" + strings.ToLower(rand.Text()[:8])
}

// Owns reports whether a client id is one of a bridge's, on any node.
func Owns(settings config.Bridge, clientID string) bool {
	return strings.HasPrefix(clientID, idPrefix(settings)) || clientID != "" && clientID == settings.ClientID
}

// SessionPrefix starts the client id of each session that a bridge subscribes on.
func SessionPrefix(settings config.Bridge) string {
	return cmp.Or(settings.ClientID, idPrefix(settings)+"ingress:")
}

func idPrefix(settings config.Bridge) string {
	return settings.ClientIDPrefix + ":" + settings.Name + ":"
}

// Subscribe returns the QoS that the broker granted, or a *Refusal.
func (c *Conn) Subscribe(ctx context.Context, filter Filter) (granted byte, err error) {
	filter.QoS = min(filter.QoS, c.MaxQoS) // a broker has to lower it itself, but some never answer instead
	code, err := c.client.subscribe(ctx, filter)
	if err == nil && code > 2 {
		return 0, refusalFor(filter.Text, code)
	}
	return code, c.blame(err)
}

// Unsubscribe returns once the broker has answered, whatever it said.
func (c *Conn) Unsubscribe(ctx context.Context, filter string) error {
	return c.blame(c.client.unsubscribe(ctx, filter))
}

// Publish returns once the broker has acknowledged the message or, at QoS 0, once it is written.
func (c *Conn) Publish(ctx context.Context, publication Publication) error {
	return c.blame(cmp.Or(c.client.publish(ctx, publication), c.lostAtQoS0(publication)))
}

// lostAtQoS0 stands in for the acknowledgement that QoS 0 lacks: a write that failed ended the connection.
func (c *Conn) lostAtQoS0(publication Publication) error {
	if publication.QoS > 0 {
		return nil
	}
	return c.wire.Err()
}

// blame prefers the reason for a lost connection to the library's error.
func (c *Conn) blame(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(c.Err(), err)
}

// fenceFilter is never subscribed to. Unsubscribing from it is a round trip that needs no permission.
// It does not start with $, since some brokers hang up on any such filter.
const fenceFilter = "sluice-fence/never-subscribed-3f9c1b7e"

// roundTrip returns once the broker has answered a request, and all that it sent before is passed on.
func (c *Conn) roundTrip(ctx context.Context) error { return c.Unsubscribe(ctx, fenceFilter) }

// probe reports whether the broker had nothing queued for us behind its window,
// and whether the window was empty too. Either way, all that it had sent is passed on.
func (c *Conn) probe(ctx context.Context) (drained, empty bool) {
	inFlight, size, err := c.wire.Probe(func() error { return c.roundTrip(ctx) })
	return err == nil && inFlight < min(size, c.window), err == nil && inFlight <= 0
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.wire.Done() }

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error { return lossCause(c.clientID, c.single, c.wire.Err()) }

// Close stops intake, acknowledges what is settled, and disconnects.
func (c *Conn) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c.finish(ctx)
	c.wire.Wait()
}

// finish is Close with a wait, until ctx ends, for batches to be settled.
func (c *Conn) finish(ctx context.Context) {
	c.wire.Pause()
	// Writing can block on a silent link.
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, c.wire.Abort) })
	defer stop()
	if c.wire.Err() == nil {
		_ = c.wire.Drain(ctx)
	}
	c.client.disconnect()
	_ = c.wire.Close()
}
