package console

import (
	"net/http"

	"github.com/sluice-bridge/sluice/internal/report"
)

func (c *console) explain(call call) (any, error) {
	values, err := call.parameters("topic", "bridge", "payload", "username", "client_id")
	question := report.Question{Topic: values.Get("topic"), Bridge: values.Get("bridge"), Username: values.Get("username"), ClientID: values.Get("client_id")}
	if values.Has("payload") {
		question.Payload = new(values.Get("payload"))
	}
	if err == nil && call.Method == http.MethodPost {
		err = readJSON(call.Request, &question)
	}
	if err != nil {
		return nil, err
	}
	return c.Explain(call.Context(), question)
}

func (c *console) ros2Types(call) (any, error) { return append([]string{}, c.ROS2Types()...), nil }
