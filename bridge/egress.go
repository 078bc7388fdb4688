package bridge

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/bridge/wire"
)

// egressExpiry is how long the broker keeps a publisher's session, which holds only QoS 2 messages under way.
const egressExpiry = 5 * time.Minute

// Egress returns a connection to publish on, once the node id is claimed. Number tells a node's such connections apart.
// Unless it is fresh, it resumes the last one's session.
func (b *Bridge) Egress(ctx context.Context, number int, fresh bool) (*Conn, error) {
	if err := b.await(ctx, func() bool { return b.claimed }); err != nil {
		return nil, err
	}
	session := Session{ClientID: fmt.Sprintf("%segress:%d:%d", idPrefix(b.Settings), b.NodeID, number), Clean: fresh, Expiry: egressExpiry}
	if fresh && !b.Settings.MQTT5() { // there a clean session does not last
		if err := discard(ctx, b.Settings, Session{ClientID: session.ClientID}); err != nil {
			return nil, err
		}
		session.Clean = false
	}
	return Connect(ctx, b.Settings, session, nil)
}

// Reconnected is closed when the bridge has next connected to its broker.
func (b *Bridge) Reconnected() <-chan struct{} { return b.nextConnect() }

// Wire gives the connection's path for publishing in bulk.
func (c *Conn) Wire() *wire.Conn { return c.wire }

// EndedByBroker reports whether the broker hung up or sent a DISCONNECT.
func (c *Conn) EndedByBroker() bool { return c.endedByBroker() }
