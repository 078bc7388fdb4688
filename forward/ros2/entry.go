package ros2

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/template"
)

// MaxEntries limits the `ros2` list of one row.
const MaxEntries = 64

// Source is the row that entries belong to.
type Source struct {
	Pattern           string // its filter, whose wildcards $N refers to
	Reliable, Latched bool
	Answered          bool // it has a reply
}

// entry is what an entry of `ros2` has in either direction.
type entry struct {
	naming
	typeName string
	mapping  cdr.Mapping
}

func entriesOf(spec json.RawMessage) (list []json.RawMessage, err error) {
	if len(spec) > 0 && json.Unmarshal(spec, &list) != nil {
		return nil, errors.New(`ros2 must be a JSON list of outputs, such as [{"type": "std_msgs/msg/String", "format": "text"}]`)
	}
	if len(list) > MaxEntries {
		return nil, fmt.Errorf("ros2 has %d outputs, and the limit is %d", len(list), MaxEntries)
	}
	return list, nil
}

// parseEntry also decodes the keys of one direction, into their targets.
func parseEntry(raw []byte, pattern string, targets map[string]any) (e entry, err error) {
	var name string
	e.pattern, e.mapping.Pattern = pattern, pattern
	maps.Copy(targets, map[string]any{"type": &e.typeName, "topic": &name, "format": &e.mapping.Format, "fields": &e.mapping.Fields, "when": &e.mapping.When})
	if err := payload.Settings(raw, targets); err != nil {
		return e, err
	}
	e.typeName, name = strings.TrimSpace(e.typeName), strings.TrimSpace(name)
	if e.typeName == "" {
		return e, errors.New(`it needs a "type", such as "std_msgs/msg/String"`)
	}
	if name != "" {
		e.written = strings.TrimPrefix(name, "/")
		e.template, err = compileName(e.written, pattern)
	}
	if err != nil {
		return e, fmt.Errorf("topic %.100q: %w", name, err)
	}
	return e, nil
}

// naming gives the topics of a pattern their ROS names.
type naming struct {
	pattern  string
	written  string             // the entry's `topic`
	template *template.Template // nil for the default name
}

// wanted returns the name before cleaning, using space if it has to build one.
func (n *naming) wanted(space, original, rewritten []byte) []byte {
	if n.template == nil {
		return rewritten
	}
	var captures [16][]byte
	return n.template.Expand(space, topic.Captures(captures[:0], n.pattern, original)...)
}

func (n *naming) clean(wanted []byte) (string, error) {
	if n.template == nil {
		// Many fleets start their MQTT topics with a slash, as ROS does.
		return cleanName(strings.TrimPrefix(string(wanted), "/"))
	}
	return cleanName(string(wanted))
}
