package supabase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/text"
)

const channelTopic = "realtime:sluice"

// A channel is one connection to Realtime, which speaks version 1 of the Phoenix protocol.
type channel struct {
	store *Store
	conn  *websocket.Conn
	sent  int

	subscribed, answered atomic.Bool
}

// listen follows the org's revision until the connection or its channel ends, and says why.
func (s *Store) listen(ctx context.Context, edited, subscribed func()) error {
	setUp, cancel := context.WithTimeout(ctx, s.timing.call)
	defer cancel()
	granted, err := s.session.current(setUp)
	if err != nil {
		return err
	}
	c := &channel{store: s}
	if err := c.dial(setUp, granted.key); err != nil {
		return err
	}
	defer func() { _ = c.conn.CloseNow() }()
	err = c.send(setUp, channelTopic, "phx_join", arguments{"access_token": granted.token, "config": arguments{
		"postgres_changes": []arguments{{"event": "*", "schema": "public", "table": "sluice_org", "filter": "org_id=eq." + s.org}},
	}})
	if err != nil {
		return err
	}

	ctx, end := context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	beating.Go(func() { end(c.beat(ctx, &granted)) })
	first := granted.token
	end(c.read(ctx, edited, subscribed))
	beating.Wait()
	return redact(context.Cause(ctx), granted.key, first, granted.token)
}

func (c *channel) dial(ctx context.Context, key string) error {
	client := &http.Client{
		Transport:     c.store.transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	key = url.QueryEscape(key)
	var err error
	//nolint:bodyclose // Dial closes it
	c.conn, _, err = websocket.Dial(ctx, c.store.url+"/realtime/v1/websocket?vsn=1.0.0&apikey="+key, &websocket.DialOptions{HTTPClient: client})
	if err != nil {
		return redact(err, key)
	}
	return nil
}

func (c *channel) send(ctx context.Context, topic, event string, payload arguments) error {
	c.sent++
	frame := arguments{"topic": topic, "event": event, "payload": payload, "ref": strconv.Itoa(c.sent)}
	if topic == channelTopic {
		frame["join_ref"] = "1"
	}
	return wsjson.Write(ctx, c.conn, frame)
}

// beat keeps the connection and its token alive, and gives up on a server that has gone quiet.
func (c *channel) beat(ctx context.Context, granted *grant) error {
	for {
		c.answered.Store(false)
		if err := c.send(ctx, "phoenix", "heartbeat", arguments{}); err != nil {
			return err
		}
		nudge.Sleep(ctx, c.store.timing.beat)
		switch {
		case !c.answered.Load():
			return errors.New("it does not answer heartbeats")
		case !c.subscribed.Load():
			return errors.New("it did not confirm the subscription")
		}
		renewal, cancel := context.WithTimeout(ctx, c.store.timing.call)
		latest, err := c.store.session.current(renewal)
		cancel()
		if err == nil && latest.token != granted.token {
			granted.token = latest.token
			err = c.send(ctx, channelTopic, "access_token", arguments{"access_token": latest.token})
		}
		if err != nil {
			return err
		}
	}
}

func (c *channel) read(ctx context.Context, edited, subscribed func()) error {
	for {
		var frame struct {
			Topic, Event string
			Payload      struct {
				Status, Extension, Message string
				Response                   struct{ Reason string }
			}
		}
		if err := wsjson.Read(ctx, c.conn, &frame); err != nil {
			return err
		}
		switch payload := frame.Payload; {
		case frame.Topic != channelTopic:
			c.answered.Store(true)
		case payload.Status == "error":
			return fmt.Errorf("it refused the subscription (%.300s): check that Realtime is on for the table sluice_org",
				text.Printable(cmp.Or(payload.Message, payload.Response.Reason)))
		case frame.Event == "phx_close" || frame.Event == "phx_error":
			return errors.New("it ended the channel")
		case frame.Event == "system" && payload.Extension == "postgres_changes":
			// The reply to the join comes earlier, and does not yet mean that changes are sent.
			c.subscribed.Store(true)
			subscribed()
		case frame.Event == "postgres_changes":
			edited()
		}
	}
}
