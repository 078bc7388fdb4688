package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/template"
)

// The bounds of a call's timeout.
const (
	defaultTimeout = 5 * time.Second
	MaxTimeoutMS   = 600_000
)

// Call is a row's reply as it is applied.
type Call struct {
	Timeout time.Duration
	// Topic gives that of the answer, from what the pattern's wildcards matched, and Filter matches all such. It is nil for an MQTT 5 response.
	Topic  *template.Template
	Filter string

	paths *payload.Paths // nil unless answers are matched
	match payload.Path
}

// compileReply returns nil for no reply.
func compileReply(reply json.RawMessage, pattern string) (*Call, error) {
	if reply == nil {
		return nil, nil
	}
	call := &Call{Timeout: defaultTimeout}
	if err := call.compile(reply, pattern); err != nil {
		return nil, fmt.Errorf("reply is not valid: %w", err)
	}
	return call, nil
}

func (c *Call) compile(reply json.RawMessage, pattern string) (err error) {
	var name, match string
	timeout := c.Timeout.Milliseconds()
	var read Stored
	read.read(reply, []field{{"topic", trimmed(&name)}, {"match", trimmed(&match)}, {"timeout_ms", positive(&timeout)}})
	switch {
	case read.Unreadable != "":
		return errors.New(read.Unreadable)
	case timeout > MaxTimeoutMS:
		return fmt.Errorf("timeout_ms must be at most %d", MaxTimeoutMS)
	case name == "" && match != "":
		return errors.New("match needs the topic on which the answers come")
	case strings.ContainsAny(name, "+#"):
		return errors.New("topic cannot hold a wildcard: $1 stands for what the pattern's first one matched")
	}
	c.Timeout = time.Duration(timeout) * time.Millisecond
	if name == "" {
		return nil
	}
	c.Topic, err = template.Captured(name, topic.Wildcards(pattern))
	if err != nil {
		return fmt.Errorf("in topic, %w", err)
	}
	c.Filter, _ = FilterOf(c.Topic, pattern, 0)
	if err := topic.CheckFilter(c.Filter); err != nil {
		return fmt.Errorf("topic %w", err)
	}
	if match != "" {
		c.paths = new(payload.Paths)
		c.match, err = c.paths.Add(match)
	}
	return err
}

// AnswerTopic returns the topic on which the answer to a request comes.
func (c *Call) AnswerTopic(pattern string, request []byte) string {
	return string(c.Topic.Expand(nil, topic.Captures(nil, pattern, request)...))
}

// Match is the path by which an answer is matched to its request, or "".
func (c *Call) Match() string { return c.match.Text }

// ID returns what a request or an answer has at that path. A number and the same digits as text are one id, since devices convert them.
func (c *Call) ID(data []byte) (id string, found bool) {
	if c.paths == nil {
		return "", true
	}
	values, err := new(payload.Reader).JSON(c.paths, data)
	if err != nil {
		return "", false
	}
	value := values.At(c.match)
	return string(value.Data), value.Exists()
}
