package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/bridge/wire"
)

// egressExpiry is how long the broker keeps a publisher's session, which holds only QoS 2 messages under way.
const egressExpiry = 5 * time.Minute

// Egress is a connection to publish on.
type Egress struct {
	*Conn
	// Shared says that it is the bridge's single connection, which others use too.
	Shared bool
}

// Egress returns a connection once the node id is claimed. Number tells a node's such connections apart.
// Unless it is fresh, it resumes the last one's session.
func (b *Bridge) Egress(ctx context.Context, number int, fresh bool) (*Egress, error) {
	if err := b.await(ctx, func() bool { return b.claimed }); err != nil {
		return nil, err
	}
	if b.Settings.SingleConnection {
		if conn := b.Connection(); conn != nil {
			return &Egress{conn, true}, nil
		}
		return nil, errors.New(cmp.Or(b.Problem(), "connecting"))
	}
	session := Session{ClientID: fmt.Sprintf("%segress:%d:%d", idPrefix(b.Settings), b.NodeID, number), Clean: fresh, Expiry: egressExpiry}
	if fresh && !b.Settings.MQTT5() { // there a clean session does not last
		if err := discard(ctx, b.Settings, Session{ClientID: session.ClientID}); err != nil {
			return nil, err
		}
		session.Clean = false
	}
	conn, err := Connect(ctx, b.Settings, session, nil)
	if err != nil {
		return nil, err
	}
	return &Egress{Conn: conn}, nil
}

// HighestQoS is that which may be published at. A shared session is never fresh, so
// the broker could take a QoS 2 message for the repeat of an earlier process's.
func (e *Egress) HighestQoS() byte {
	if e.Shared {
		return min(e.MaxQoS, 1)
	}
	return e.MaxQoS
}

// Close ends the connection, unless it is shared.
func (e *Egress) Close() {
	if !e.Shared {
		e.Conn.Close()
	}
}

// Abort is Close for a connection on which a write may block.
func (e *Egress) Abort() {
	if !e.Shared {
		e.wire.Abort()
	}
}

// Reconnected is closed when the bridge has next connected to its broker.
func (b *Bridge) Reconnected() <-chan struct{} { return b.nextConnect() }

// Wire gives the connection's path for publishing in bulk.
func (c *Conn) Wire() *wire.Conn { return c.wire }

// EndedByBroker reports whether the broker hung up or sent a DISCONNECT.
func (e *Egress) EndedByBroker() bool { return e.endedByBroker() }
