package ros2

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/policy/payload"
)

const (
	// causeMark stands for the cause in the strings of `on_error`.
	causeMark      = "${error}"
	defaultOnError = `{"success": false, "message": "` + causeMark + `"}`
)

// Service makes the responses of a service entry.
type Service struct {
	response *msg.Type
	encoder  *cdr.Encoder
	onError  []byte
	fallback []byte // the response for a failure whose cause does not fit
}

func compileService(response *msg.Type, source Source, format string, fields, onError json.RawMessage) (s *Service, err error) {
	has := func(name string, kind msg.Kind) bool {
		at := response.Index(name)
		return at >= 0 && response.Fields[at].Kind == kind && response.Fields[at].Shape == msg.Single
	}
	reports := has("success", msg.Bool) && has("message", msg.String)
	s = &Service{response: response, onError: onError}
	switch {
	case onError == nil && !reports:
		return nil, fmt.Errorf("it needs `on_error`, the response for a failure, since a ROS caller sees no other error and %s has no `success` and `message`", response.Name)
	case onError == nil:
		s.onError = []byte(defaultOnError)
	}
	s.fallback, err = cdr.Literal(response, bytes.ReplaceAll(s.onError, []byte(causeMark), nil), time.Now())
	if err != nil {
		return nil, fmt.Errorf("`on_error` is a response as JSON, such as %s: %w", defaultOnError, err)
	}
	s.encoder, err = compileResponse(response, source, format, fields, reports)
	if err != nil {
		return nil, fmt.Errorf("`response`: %w", err)
	}
	return s, nil
}

func compileResponse(response *msg.Type, source Source, format string, fields json.RawMessage, reports bool) (*cdr.Encoder, error) {
	list, err := payload.Entries(fields)
	if err != nil {
		return nil, err
	}
	mapping := cdr.Mapping{Pattern: source.Pattern, Fields: fields}
	if len(list) == 0 && source.Answered && len(response.Fields) > 0 {
		if strings.EqualFold(strings.TrimSpace(format), "cdr") {
			mapping.Format = format
		}
		return cdr.Compile(response, mapping)
	}
	// What the mapping leaves out has its default, and a success of false would report a failure.
	if reports && !slices.ContainsFunc(list, func(e payload.Entry) bool { return e.Key == "success" || e.Key == payload.Whole }) {
		all := map[string]json.RawMessage{"success": []byte(`{"value": true}`)}
		for _, entry := range list {
			all[entry.Key] = entry.Raw
		}
		mapping.Fields, _ = json.Marshal(all)
	} else if len(list) == 0 {
		mapping.Fields = []byte(`{".": {"value": {}}}`)
	}
	// An answer is read as text if that serves the mapping, since it need not be JSON then.
	mapping.Format = "text"
	encoder, err := cdr.Compile(response, mapping)
	if err != nil {
		mapping.Format = ""
		encoder, err = cdr.Compile(response, mapping)
	}
	if err == nil && !source.Answered && encoder.Reads() {
		return nil, errors.New("it reads the device's answer, and the row waits for none: give the row a `reply`")
	}
	return encoder, err
}

// Respond returns the response for a device's answer to a request on a topic.
func (s *Service) Respond(topic, answer []byte) ([]byte, error) {
	response, err := s.encoder.Encode(nil, Input{Topic: topic, Payload: answer, Arrived: time.Now()})
	if err != nil {
		return nil, fmt.Errorf("the device's answer %.200q does not fit the response: %w", answer, err)
	}
	return response, nil
}

// Fail returns the response for a failure.
func (s *Service) Fail(cause error) []byte {
	quoted, _ := json.Marshal(cause.Error())
	response, err := cdr.Literal(s.response, bytes.ReplaceAll(s.onError, []byte(causeMark), quoted[1:len(quoted)-1]), time.Now())
	if err != nil {
		return s.fallback
	}
	return response
}
