package console

import (
	"cmp"
	"crypto/rand"
	"regexp"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/statepub/trace"
)

var traceID = regexp.MustCompile(`^[A-Z2-7]{26}$`)

func (c *console) trace(call call) (any, error) {
	values, err := call.parameters("filter", "bridge", "id")
	if err != nil {
		return nil, err
	}
	request := trace.Request{ID: cmp.Or(values.Get("id"), rand.Text()), Bridge: values.Get("bridge"), Filter: values.Get("filter")}
	if _, err := c.bridge(request.Bridge); err != nil {
		return nil, err
	}
	if err := topic.CheckFilter(request.Filter); err != nil {
		return nil, badRequest("filter %v", err)
	}
	if !traceID.MatchString(request.ID) {
		return nil, badRequest("id must be the one that the first answer gave: leave it out to start a trace")
	}
	return c.view.Trace(call.Context(), request)
}
