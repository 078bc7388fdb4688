package console

import (
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/forward/meshclient"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// sentAnswer is what came of a message in the mesh.
type sentAnswer struct {
	Key          string         `json:"key"`
	Milliseconds float64        `json:"milliseconds"`
	Confirmed    []report.Topic `json:"confirmed,omitempty"`
	Answer       *view.Sample   `json:"answer,omitempty"`
}

func (c *console) callDevice(call call) (any, error) {
	var given publishRequest
	if err := readJSON(call.Request, &given); err != nil {
		return nil, err
	}
	return c.sendInMesh(call, given, command.Call)
}

// sendInMesh has a node send under its own login, which no publishers list bars. So its routes must be for admins alone.
func (c *console) sendInMesh(call call, given publishRequest, manner command.Manner) (any, error) {
	settings, err := c.bridge(given.Bridge)
	if err != nil {
		return nil, err
	}
	m, err := given.publication()
	switch {
	case err != nil:
		return nil, err
	case m.QoS != 0 || m.Expiry != 0:
		return nil, badRequest("qos and expiry have no meaning in the mesh, where the topic's row decides how it is published: leave them out")
	}
	call.log(zap.String("into", "the mesh"), zap.String("topic", m.Topic))
	sent, err := c.view.Commands.SendInMesh(call.Context(), settings.Name, command.MeshMessage{Topic: m.Topic, Manner: manner, Message: meshclient.Message{
		Payload: m.Payload, Retain: m.Retain, ContentType: m.ContentType, ResponseTopic: m.ResponseTopic, CorrelationData: m.CorrelationData, UserProperties: m.UserProperties,
	}})
	result := sentAnswer{Key: sent.Key, Milliseconds: float64(sent.Took.Microseconds()) / 1000, Confirmed: sent.Confirmed}
	if sent.Answer != nil {
		result.Answer = new(view.SampleOf(*sent.Answer, traffic.MaxWatchedValue))
	}
	return result, err
}
