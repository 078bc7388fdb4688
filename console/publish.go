package console

import (
	"cmp"
	"encoding/base64"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/view"
)

const (
	maxPublished = 1 << 20
	// maxProperties bounds the text of a message's properties. It is also the most that MQTT allows for one.
	maxProperties = math.MaxUint16
)

type publishRequest struct {
	traffic.TopicName
	Payload    string          `json:"payload"`
	Encoding   string          `json:"encoding"`
	QoS        int             `json:"qos"`
	Retain     bool            `json:"retain"`
	Properties view.Properties `json:"properties"`
	Mesh       bool            `json:"mesh"`
	Confirm    bool            `json:"confirm"`
}

func (c *console) publish(call call) (any, error) {
	var given publishRequest
	if err := readJSON(call.Request, &given); err != nil {
		return nil, err
	}
	switch {
	case given.Mesh && given.Confirm:
		return c.sendInMesh(call, given, command.Confirmed)
	case given.Mesh:
		return c.sendInMesh(call, given, command.Put)
	case given.Confirm:
		return nil, badRequest("confirm is for the mesh: add mesh, or leave it out, since the broker confirms QoS 1 and 2 anyway")
	}
	settings, err := c.bridge(given.Bridge)
	if err != nil {
		return nil, err
	}
	message, err := given.publication()
	if err != nil {
		return nil, err
	}
	if !settings.MQTT5() && (propertyBytes(message) > 0 || message.Expiry > 0) {
		return nil, badRequest("properties need MQTT 5, which the bridge %s does not speak: leave them out", settings.Name)
	}
	call.log(zap.String("bridge", settings.Name), zap.String("topic", given.Topic))
	return nil, c.view.Commands.Publish(call.Context(), settings.Name, message)
}

func (r publishRequest) publication() (bridge.Publication, error) {
	payload, payloadErr := decode("payload", r.Payload, "encoding", r.Encoding)
	correlation, correlationErr := decode("correlation_data", r.Properties.CorrelationData, "correlation_encoding", r.Properties.CorrelationEncoding)
	m := bridge.Publication{
		Topic: r.Topic, Payload: payload, QoS: byte(r.QoS), Retain: r.Retain, Expiry: time.Duration(r.Properties.Expiry) * time.Second,
		ContentType: r.Properties.ContentType, ResponseTopic: r.Properties.ResponseTopic, CorrelationData: correlation,
	}
	for _, pair := range r.Properties.User {
		m.UserProperties = append(m.UserProperties, [2]string{pair.Name, pair.Value})
	}
	if err := topic.CheckName(m.Topic); err != nil {
		return m, badRequest("topic %v", err)
	}
	if err := topic.CheckName(m.ResponseTopic); err != nil && m.ResponseTopic != "" {
		return m, badRequest("response_topic %v", err)
	}
	switch {
	case r.QoS < 0 || r.QoS > 2:
		return m, badRequest("qos must be 0, 1 or 2")
	case len(payload) > maxPublished:
		return m, failf(http.StatusRequestEntityTooLarge, "the payload is larger than the limit of %s: send it with sluice pub", humanize.IBytes(maxPublished))
	case propertyBytes(m) > maxProperties:
		return m, failf(http.StatusRequestEntityTooLarge, "the properties are larger than the limit of %s: move some into the payload", humanize.IBytes(maxProperties))
	case m.CheckProperties() != nil:
		return m, badRequest("properties must not hold control characters or noncharacters, for which a broker ends the connection: use correlation_data or the payload")
	}
	return m, cmp.Or(payloadErr, correlationErr)
}

func propertyBytes(m bridge.Publication) int {
	size := len(m.ContentType) + len(m.ResponseTopic) + len(m.CorrelationData)
	for _, pair := range m.UserProperties {
		size += len(pair[0]) + len(pair[1]) + 1
	}
	return size
}

// decode returns the bytes that a field stands for, in the encoding that another field names.
func decode(field, value, encodingField, encoding string) ([]byte, error) {
	switch encoding {
	case "", "text":
		return []byte(value), nil
	case "base64":
		data, err := base64.StdEncoding.DecodeString(strings.TrimSpace(value))
		if err != nil {
			return nil, badRequest("%s is not base64: %v", field, err)
		}
		return data, nil
	}
	return nil, badRequest("%s cannot be %q: use text or base64", encodingField, encoding)
}
