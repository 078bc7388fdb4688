package explain

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/route"
)

// firstNumber stands in for a counter.
type firstNumber struct{}

func (firstNumber) Next([]byte) (uint64, error) { return 1, nil }

// followCommand is follow for a row with inlets. What comes on its plain key needs none of them.
func (e Explainer) followCommand(x *report.Explanation, scope *route.Scope, winner *route.Route, m *message.Message, hasPayload bool) (message.Fate, error) {
	plain := *winner
	plain.Outputs = nil
	if fate, why := e.follow(x, &plain, m, hasPayload); fate != message.Forwarded {
		return fate, why
	}
	fate, why := explainInlets(x, scope, winner, m, []byte(cmp.Or(x.Renamed, x.Topic)), hasPayload)
	if winner.Raw && scope.Decide(m).Fate == message.Forwarded {
		return message.Forwarded, nil
	}
	return fate, why
}

// explainInlets takes a payload for a ROS message as JSON. It returns the message's fate: forwarded if any entry sends it.
func explainInlets(x *report.Explanation, scope *route.Scope, winner *route.Route, m *message.Message, name []byte, hasPayload bool) (fate message.Fate, why error) {
	for i, output := range winner.Outputs {
		inlet := output.(*ros2.Inlet)
		result := report.ROS2{Type: inlet.Type()}
		var err error
		result.Topic, result.Key, err = inlet.Target(m.Topic, name)
		if err == nil && hasPayload {
			result.Payload, err = convert(inlet, scope, *m)
		}
		if err != nil {
			result.Error, result.Filtered = err.Error(), errors.Is(err, payload.ErrFiltered)
		}
		if i == 0 || err == nil {
			fate, why = render.OutputFate(err), err
		}
		x.ROS2 = append(x.ROS2, result)
	}
	return fate, why
}

func convert(inlet *ros2.Inlet, scope *route.Scope, m message.Message) (*string, error) {
	encoded, err := inlet.Encode(m.Payload)
	if err != nil {
		return nil, fmt.Errorf("the JSON is not a message of this type: %w", err)
	}
	m.Payload, err = inlet.Convert(nil, ros2.Outgoing{Topic: m.Topic, CDR: encoded, Now: time.Now(), Counter: firstNumber{}})
	if err == nil {
		err = scope.Decide(&m).Why
	}
	switch {
	case err != nil:
		return nil, err
	case !topic.ValidText(bytes.ReplaceAll(m.Payload, []byte("\n"), nil)):
		return new(fmt.Sprintf("%d bytes: % x", len(m.Payload), m.Payload)), nil
	}
	return new(string(m.Payload)), nil
}
