package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/view"
)

func (c *console) topicQuery(call call, more ...string) (view.Query, url.Values, error) {
	values, page, err := call.paged(append(more, "bridge", "q", "filter", "only")...)
	if err != nil {
		return view.Query{}, nil, err
	}
	q := view.Query{Bridge: values.Get("bridge"), Search: searchOf(values), Filter: values.Get("filter"), Offset: page.offset, Limit: page.limit, Judge: c.judge(call.Context())}
	if _, err := c.bridge(q.Bridge); err != nil {
		return q, nil, err
	}
	if err := topic.CheckFilter(q.Filter); err != nil && q.Filter != "" {
		return q, nil, badRequest("filter %v", err)
	}
	only := map[string]*bool{"retained": &q.Retained, "qos2": &q.QoS2, "high_rate": &q.HighRate, "not_forwarded": &q.NotForwarded, "stale": &q.Stale, "commands": &q.Commands}
	for _, word := range strings.FieldsFunc(strings.Join(values["only"], ","), func(r rune) bool { return r == ',' }) {
		if only[word] == nil {
			return q, nil, badRequest("only cannot be %q: %s", word, text.Choices(slices.Sorted(maps.Keys(only))))
		}
		*only[word] = true
	}
	return q, values, nil
}

func (c *console) listTopics(call call) (any, error) {
	q, _, err := c.topicQuery(call)
	if err != nil {
		return nil, err
	}
	found, total, err := c.view.Topics(call.Context(), q)
	call.tellTotal(total)
	return longList{parts: inParts(found, func(part []view.Found) any { return c.view.Show(part, q.Judge) })}, err
}

func (c *console) topicTree(call call) (any, error) {
	q, values, err := c.topicQuery(call, "open", "closed")
	if err != nil {
		return nil, err
	}
	bridge, _ := c.bridge(q.Bridge) // topicQuery has checked it
	q.Bridge = bridge.Name
	branches := map[string]bool{}
	for _, state := range []string{"open", "closed"} {
		for _, path := range values[state] {
			branches[path] = state == "open"
		}
	}
	return c.view.Tree(call.Context(), q, branches)
}

func (c *console) topicDetail(call call) (any, error) {
	values, err := call.parameters("bridge", "topic")
	if err != nil {
		return nil, err
	}
	bridge, err := c.bridge(values.Get("bridge"))
	if err != nil {
		return nil, err
	}
	detail, err := c.view.Detail(call.Context(), traffic.TopicName{Bridge: bridge.Name, Topic: values.Get("topic")}, c.judge(call.Context()))
	if err == nil && detail == nil {
		return nil, failf(http.StatusNotFound, "no message has been seen on this topic")
	}
	return detail, err
}

type dismissAnswer struct {
	Dismissed int `json:"dismissed"`
}

func (c *console) dismiss(call call) (any, error) {
	var given struct {
		Bridge string `json:"bridge"`
		Filter string `json:"filter"`
	}
	if err := readJSON(call.Request, &given); err != nil {
		return nil, err
	}
	bridge, err := c.bridge(given.Bridge)
	if err != nil {
		return nil, err
	}
	if err := topic.CheckFilter(given.Filter); err != nil && topic.CheckName(given.Filter) != nil {
		return nil, badRequest("filter %v", err)
	}
	count, err := c.view.Commands.Dismiss(call.Context(), bridge.Name, given.Filter)
	return dismissAnswer{count}, err
}

func (c *console) startScan(call call) (any, error) {
	given := struct {
		Bridge string `json:"bridge"`
		Filter string `json:"filter"`
	}{Filter: "#"}
	if call.ContentLength != 0 {
		if err := readJSON(call.Request, &given); err != nil {
			return nil, err
		}
	}
	bridge, err := c.bridge(given.Bridge)
	if err != nil {
		return nil, err
	}
	filter := strings.TrimSpace(given.Filter)
	if err := topic.CheckFilter(filter); err != nil {
		return nil, badRequest("filter %v", err)
	}
	return c.view.Commands.StartScan(call.Context(), bridge.Name, filter)
}

func (c *console) stopScan(call call) (any, error) {
	values, err := call.parameters("bridge")
	if err != nil {
		return nil, err
	}
	bridge, err := c.bridge(values.Get("bridge"))
	if err != nil {
		return nil, err
	}
	return nil, c.view.Commands.StopScan(call.Context(), bridge.Name)
}
