// Package watch listens on a broker or in the mesh, and says whether a message is the one that was wanted.
package watch

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/node"
)

// Observation is a message from a broker or the mesh, as it is printed.
type Observation struct {
	Topic       string          `json:"topic"`
	Key         string          `json:"key,omitempty"`
	Payload     *string         `json:"payload,omitempty"`
	Binary      []byte          `json:"payload_base64,omitempty"`
	QoS         *byte           `json:"qos,omitempty"`
	Retain      bool            `json:"retain,omitempty"`
	Deleted     bool            `json:"deleted,omitempty"`
	ContentType string          `json:"content_type,omitempty"`
	Properties  [][2]string     `json:"properties,omitempty"`
	Type        string          `json:"ros2_type,omitempty"`
	Message     json.RawMessage `json:"message,omitempty"`

	raw string
}

// Content is a ROS 2 message's JSON, or else the payload.
func (s Observation) Content() string { return cmp.Or(string(s.Message), s.raw) }

// Size is about how many bytes it holds.
func (s Observation) Size() int {
	size := len(s.Topic) + len(s.Key) + len(s.raw) + len(s.Binary) + len(s.Message) + len(s.ContentType)
	for _, pair := range s.Properties {
		size += len(pair[0]) + len(pair[1])
	}
	return size
}

func (s *Observation) setPayload(payload []byte) {
	s.raw = string(payload)
	if utf8.Valid(payload) {
		s.Payload = new(s.raw)
	} else {
		s.Binary = []byte(s.raw)
	}
}

// OfMessage copies a broker's message.
func OfMessage(m message.Message) Observation {
	s := Observation{Topic: string(m.Topic), QoS: new(m.QoS), Retain: m.Retain}
	s.setPayload(m.Payload)
	for property := range m.Properties.All {
		switch value := string(property.Value); property.Kind {
		case message.ContentType:
			s.ContentType = value
		case message.UserProperty:
			s.Properties = append(s.Properties, [2]string{string(property.Name), value})
		case message.ResponseTopic:
			s.Properties = append(s.Properties, [2]string{render.ResponseName, value})
		case message.CorrelationData:
			s.Properties = append(s.Properties, [2]string{render.CorrelationName, value})
		}
	}
	return s
}

// OfSample copies a sample or a reply, and decodes it if it is ROS 2's.
func OfSample(sample mesh.Received, workspace node.Workspace) Observation {
	s := Observation{Key: string(sample.Key), Deleted: sample.Deleted}
	decoded, err := workspace.Catalog.Decode(s.Key, sample.Payload)
	s.Message = decoded.Message
	if err != nil {
		s.setPayload(sample.Payload)
	}
	if !errors.Is(err, ros2.ErrNotROS) {
		s.Topic, s.Type = decoded.Topic, decoded.Type
		return s
	}
	var ours bool
	s.Topic, ours = key.Topic(workspace.Config.Zenoh.Scope, s.Key)
	if !ours {
		s.Topic = s.Key
	}
	if encoding := string(sample.Encoding); encoding != render.DefaultEncoding {
		s.ContentType = strings.TrimPrefix(encoding, render.DefaultEncoding+";")
	}
	s.Properties = render.ReadAttachment(sample.Attachment)
	s.Retain = len(s.Properties) > 0 && s.Properties[0][0] == render.RetainName
	return s
}
