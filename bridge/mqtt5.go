package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/log"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/config"
)

type mqtt5 struct {
	*paho.Client
	noSharing bool
}

func connect5(ctx context.Context, conn *wire.Conn, settings config.Bridge, session Session, login login) (protocol, Terms, error) {
	client := paho.NewClient(paho.ClientConfig{
		Conn: conn, PingHandler: noPinger{}, AuthHandler: noAuther{}, PacketTimeout: max(answerTime, settings.ConnectTimeout.Std()),
	})
	request := &paho.Connect{
		ClientID: session.ClientID, CleanStart: session.Clean, KeepAlive: uint16(settings.Keepalive.Std() / time.Second),
		Username: login.username, UsernameFlag: login.username != "", Password: []byte(login.password), PasswordFlag: login.password != "",
		// Maximum Packet Size is never announced: Mosquitto leaks a window slot for each message that exceeds it.
		Properties: &paho.ConnectProperties{
			SessionExpiryInterval: seconds(session.Expiry), RequestProblemInfo: true,
			ReceiveMaximum: new(uint16(settings.V5.ReceiveMaximum)), TopicAliasMaximum: new(uint16(settings.V5.TopicAliasMaximum)),
		},
	}
	if will := session.Will; will != nil {
		request.WillMessage = &paho.WillMessage{Topic: will.Topic, Payload: will.Payload, QoS: byte(will.QoS), Retain: will.Retain}
		request.WillProperties = &paho.WillProperties{
			WillDelayInterval: seconds(will.Delay.Std()), MessageExpiry: seconds(will.Expiry.Std()),
			ContentType: will.ContentType, ResponseTopic: will.ResponseTopic, CorrelationData: []byte(will.CorrelationData),
		}
	}
	answer, err := client.Connect(ctx, request)
	if err != nil {
		return nil, Terms{}, err
	}
	said := answer.Properties
	brand := brandOf(said)
	return mqtt5{client, !said.SharedSubAvailable}, Terms{
		Features:       Features{NoSharing: !said.SharedSubAvailable, NoIDs: !said.SubIDAvailable, Mosquitto: brand == Mosquitto},
		Brand:          brand,
		SessionPresent: answer.SessionPresent,
		Keepalive:      time.Duration(*cmp.Or(said.ServerKeepAlive, &request.KeepAlive)) * time.Second,
		SessionExpiry:  time.Duration(*cmp.Or(said.SessionExpiryInterval, seconds(session.Expiry), new(uint32))) * time.Second,
		ReceiveMaximum: int(*cmp.Or(said.ReceiveMaximum, new(uint16))),
		MaxQoS:         *cmp.Or(said.MaximumQoS, new(byte(2))), NoRetain: !said.RetainAvailable,
		MaxPacket: int(*cmp.Or(said.MaximumPacketSize, new(uint32))),
	}, nil
}

// seconds rounds up, and leaves out a zero.
func seconds(d time.Duration) *uint32 {
	if d == 0 {
		return nil
	}
	return new(uint32(min(math.Ceil(d.Seconds()), math.MaxUint32)))
}

func (c mqtt5) subscribe(ctx context.Context, filter Filter) (byte, error) {
	options := paho.SubscribeOptions{Topic: filter.Text, QoS: filter.QoS, RetainAsPublished: filter.KeepFlag}
	if !filter.Replay {
		options.RetainHandling = 2
	}
	request := &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{options}}
	if filter.ID != 0 {
		request.Properties = &paho.SubscribeProperties{SubscriptionIdentifier: new(int(filter.ID))}
	}
	answer, err := c.Subscribe(ctx, request)
	switch {
	case errors.Is(err, paho.ErrInvalidArguments):
		return 0, &Refusal{filter.Text, c.lack(filter)}
	case answer == nil:
		return 0, err
	case len(answer.Reasons) != 1:
		return 0, wire.ErrMalformed
	}
	return answer.Reasons[0], nil
}

// lack says why paho has not sent a SUBSCRIBE: the CONNACK has ruled it out.
func (c mqtt5) lack(filter Filter) string {
	if isShare(filter.Text) && c.noSharing {
		return noShares
	}
	return noWildcards
}

func (c mqtt5) unsubscribe(ctx context.Context, filter string) error {
	if answer, err := c.Unsubscribe(ctx, &paho.Unsubscribe{Topics: []string{filter}}); answer == nil {
		return err
	}
	return nil
}

func (c mqtt5) publish(ctx context.Context, p Publication) error {
	properties := &paho.PublishProperties{
		ContentType: p.ContentType, ResponseTopic: p.ResponseTopic, CorrelationData: p.CorrelationData, MessageExpiry: seconds(p.Expiry),
	}
	for _, pair := range p.UserProperties {
		properties.User.Add(pair[0], pair[1])
	}
	answer, err := c.Publish(ctx, &paho.Publish{Topic: p.Topic, Payload: p.Payload, QoS: p.QoS, Retain: p.Retain, Properties: properties})
	switch {
	case err == nil || answer == nil:
		return err
	case answer.ReasonCode == 0x87:
		return fmt.Errorf("the broker does not let this user publish on %s: allow it in the broker's ACL", p.Topic)
	}
	return fmt.Errorf("the broker refused the message with code 0x%02X: see its log", answer.ReasonCode)
}

func (c mqtt5) disconnect() { _ = c.Disconnect(&paho.Disconnect{}) }

// noPinger leaves keepalive to the wire package.
type noPinger struct{}

func (noPinger) Run(context.Context, net.Conn, uint16) error { return nil }
func (noPinger) PacketSent()                                 {}
func (noPinger) PacketReceived()                             {}
func (noPinger) PingResp()                                   {}
func (noPinger) SetDebug(log.Logger)                         {}

// noAuther exists because paho calls its handler, nil or not, if a CONNACK names an authentication method.
type noAuther struct{}

func (noAuther) Authenticate(*paho.Auth) *paho.Auth { return &paho.Auth{} }
func (noAuther) Authenticated()                     {}
