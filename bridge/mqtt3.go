package bridge

import (
	"context"
	"errors"
	"net"
	"net/url"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/config"
)

type mqtt3 struct {
	client mqtt.Client
	conn   *wire.Conn
}

func connect3(ctx context.Context, conn *wire.Conn, settings config.Bridge, session Session, login login) (protocol, Terms, error) {
	level := uint(4)
	if settings.Version == "v3" {
		level = 3
	}
	options := mqtt.NewClientOptions().AddBroker(settings.Server.String()).SetProtocolVersion(level).
		SetCustomOpenConnectionFn(func(*url.URL, mqtt.ClientOptions) (net.Conn, error) { return conn, nil }).
		SetClientID(session.ClientID).SetCleanSession(session.Clean || session.Expiry == 0).
		SetUsername(login.username).SetPassword(login.password).
		SetKeepAlive(settings.Keepalive.Std()).SetAutoReconnect(false)
	if will := session.Will; will != nil {
		options.SetBinaryWill(will.Topic, will.Payload, byte(will.QoS), will.Retain)
	}
	c := mqtt3{mqtt.NewClient(options), conn}
	token := c.client.Connect()
	<-token.Done() // the caller ends the connection when ctx ends
	return c, Terms{
		Features: Features{NoIDs: true}, SessionPresent: token.(*mqtt.ConnectToken).SessionPresent(),
		Keepalive: settings.Keepalive.Std(), SessionExpiry: session.Expiry, MaxQoS: 2,
	}, errors.Join(token.Error(), ctx.Err())
}

func (c mqtt3) await(ctx context.Context, token mqtt.Token) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	select {
	case <-token.Done():
		return token.Error()
	case <-c.conn.Done():
		return c.conn.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c mqtt3) subscribe(ctx context.Context, filter Filter) (byte, error) {
	token := c.client.Subscribe(filter.Text, filter.QoS, nil)
	if err := c.await(ctx, token); err != nil {
		return 0, err
	}
	for _, code := range token.(*mqtt.SubscribeToken).Result() {
		return code, nil
	}
	return 0, wire.ErrMalformed
}

func (c mqtt3) unsubscribe(ctx context.Context, filter string) error {
	return c.await(ctx, c.client.Unsubscribe(filter))
}

func (c mqtt3) publish(ctx context.Context, p Publication) error {
	if p.ContentType != "" || p.ResponseTopic != "" || len(p.CorrelationData) > 0 || p.Expiry > 0 || len(p.UserProperties) > 0 {
		return errors.New("MQTT 3.1.1 has no message properties: leave them out, or use MQTT 5")
	}
	return c.await(ctx, c.client.Publish(p.Topic, p.QoS, p.Retain, p.Payload))
}

func (c mqtt3) disconnect() { c.client.Disconnect(uint(time.Second.Milliseconds())) }
