// Package meshclient sends commands and calls as an application in the mesh would, for the command line, the console and experiments.
package meshclient

import (
	"fmt"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
)

// Key returns the key of a valid MQTT topic, under the publish rules and a scope.
func Key(rules *policy.Rewriter, scope, topic string) (string, error) {
	name := []byte(topic)
	if rule := rules.Find(name); rule != nil {
		renamed, err := rule.Apply(nil, name, policy.Sender{})
		if err != nil {
			return "", fmt.Errorf("the rewrite rule for %s names the topic after its publisher, so it has no one key: give the name that it has in the mesh", rule.SourceTopic)
		}
		name = renamed
	}
	result := key.Append(nil, scope, name)
	if len(name) == 0 || len(result) > key.MaxBytes {
		return "", fmt.Errorf("the topic gives a key that is empty or has over %d bytes", key.MaxBytes)
	}
	return string(result), nil
}

// Message is a command or a request. The fields from Retain to UserProperties become the MQTT flag and properties.
type Message struct {
	Key             string // valid, and with no wildcard
	Payload         []byte
	Retain          bool
	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	UserProperties  [][2]string
	// Attachment is sent as it is, in place of those, for a ROS 2 message.
	Attachment []byte
}

// OfROS returns the message that carries a ROS 2 sample.
func OfROS(sample ros2.Sample) Message {
	return Message{Key: sample.Key, Payload: sample.Payload, Attachment: sample.Attachment}
}

// command describes the message as Sluice does one from a broker.
func (m Message) command() mesh.Command {
	if m.Attachment != nil {
		return mesh.Command{Key: m.Key, Payload: m.Payload, Attachment: m.Attachment}
	}
	described := message.Message{Retain: m.Retain}
	add := func(kind byte, value []byte) {
		if len(value) > 0 {
			described.Properties = described.Properties.With(kind, value)
		}
	}
	add(message.ContentType, []byte(m.ContentType))
	add(message.ResponseTopic, []byte(m.ResponseTopic))
	add(message.CorrelationData, m.CorrelationData)
	for _, pair := range m.UserProperties {
		described.Properties = described.Properties.WithUser([]byte(pair[0]), []byte(pair[1]))
	}
	c := mesh.Command{Key: m.Key, Payload: m.Payload}
	c.Encoding, c.Attachment = render.Describe(&described)
	return c
}

// Put returns once the router has the message, which says nothing of any broker. An empty retained one is a delete.
func Put(session mesh.Session, m Message) error {
	c := m.command()
	c.Delete = m.Retain && len(m.Payload) == 0
	if err := session.Send(c); err != nil {
		return err
	}
	return session.Sync()
}
