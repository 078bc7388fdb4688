package console

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
)

type explainRequest struct {
	report.Question
	Encoding string `json:"encoding"` // of the payload
	// Row is a draft, to be tried alone in place of the stored rows.
	Row json.RawMessage `json:"row"`
}

func (c *console) explain(call call) (any, error) {
	values, err := call.parameters("topic", "bridge", "payload", "encoding", "username", "client_id")
	given := explainRequest{
		Question: report.Question{Topic: values.Get("topic"), Bridge: values.Get("bridge"), Username: values.Get("username"), ClientID: values.Get("client_id")},
		Encoding: values.Get("encoding"),
	}
	if values.Has("payload") {
		given.Payload = new(values.Get("payload"))
	}
	if err == nil && call.Method == http.MethodPost {
		err = readJSON(call.Request, &given)
	}
	if err != nil {
		return nil, err
	}
	if given.Payload != nil {
		payload, err := decode("payload", *given.Payload, "encoding", given.Encoding)
		if err != nil {
			return nil, err
		}
		given.Payload = new(string(payload))
	}
	if given.Row != nil {
		return c.explainDraft(call.Context(), given)
	}
	return c.Explain(call.Context(), given.Question)
}

// explainDraft compiles a row as a save would, under the stored rewrite rules and workspace lists, and stores nothing.
func (c *console) explainDraft(ctx context.Context, given explainRequest) (report.Explanation, error) {
	const id = "draft"
	row := decodeGiven(policy.KindPolicy, given.Row).(*policy.Row)
	row.ID, row.Enabled = id, true
	snapshot := c.catalog.snapshot(ctx)
	snapshot.Rows = []*policy.Row{row}
	compiled := c.Compile(ctx, snapshot)
	for _, fault := range compiled.Errors {
		if fault.ID == id {
			return report.Explanation{}, badRequest("%s", fault.Detail)
		}
	}
	return compiled.Explain(given.Question)
}

func (c *console) ros2Types(call) (any, error) { return append([]string{}, c.ROS2Types()...), nil }

func (c *console) ros2Fields(call call) (any, error) {
	values, err := call.parameters("type")
	if err != nil {
		return nil, err
	}
	fields, err := c.ROS2Fields(values.Get("type"))
	if err != nil {
		return nil, failure{http.StatusNotFound, err}
	}
	return fields, nil
}
