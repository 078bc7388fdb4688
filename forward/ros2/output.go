package ros2

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unique"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/template"
)

// MaxOutputs limits the `ros2` list of one row.
const MaxOutputs = 64

// Input is a message for an output to encode.
type Input = cdr.Input

// Source is the row that outputs belong to.
type Source struct {
	Pattern           string // its filter, whose wildcards $N refers to
	Reliable, Latched bool
}

// Output is one compiled entry of a row's `ros2` list. It is safe for concurrent use.
type Output struct {
	typeName string
	encoder  *cdr.Encoder
	template *template.Template // nil for the default name
	route
	identity unique.Handle[route]
}

// route is all that decides which publisher a topic gets. An edit to the rest of an output, such
// as its fields, leaves the ROS graph alone.
type route struct {
	source                  Source
	domain, topic, wireType string
}

// Compile checks a row's `ros2` list. An absent or empty list has no outputs.
func (c *Catalog) Compile(spec json.RawMessage, source Source) ([]*Output, error) {
	if len(spec) == 0 {
		return nil, nil
	}
	var list []json.RawMessage
	if err := json.Unmarshal(spec, &list); err != nil {
		return nil, errors.New(`ros2 must be a JSON list of outputs, such as [{"type": "std_msgs/msg/String", "format": "text"}]`)
	}
	if len(list) > MaxOutputs {
		return nil, fmt.Errorf("ros2 has %d outputs, and the limit is %d", len(list), MaxOutputs)
	}
	var outputs []*Output
	for i, raw := range list {
		output, err := c.compile(raw, source)
		if err != nil {
			return nil, fmt.Errorf("ros2 output %d: %w", i+1, err)
		}
		for j, earlier := range outputs {
			if earlier.topic == output.topic && earlier.typeName != output.typeName {
				return nil, fmt.Errorf("ros2 outputs %d and %d put two types on one topic; give each its own `topic`", j+1, i+1)
			}
		}
		outputs = append(outputs, output)
	}
	return outputs, nil
}

func (c *Catalog) compile(raw []byte, source Source) (*Output, error) {
	var typeName, name string
	mapping := cdr.Mapping{Pattern: source.Pattern}
	err := payload.Settings(raw, map[string]any{
		"type": &typeName, "topic": &name, "format": &mapping.Format, "fields": &mapping.Fields, "when": &mapping.When,
	})
	if err != nil {
		return nil, err
	}
	typeName = strings.TrimSpace(typeName)
	if typeName == "" {
		return nil, errors.New(`it needs a "type", such as "std_msgs/msg/String"`)
	}
	t, err := c.library.Resolve(typeName)
	if err != nil {
		return nil, err
	}
	output := &Output{typeName: t.Name, route: route{source: source, domain: c.domain, wireType: wireType(t, c.library)}}
	name = strings.TrimSpace(name)
	if name != "" {
		output.topic = strings.TrimPrefix(name, "/")
		output.template, err = compileName(output.topic, source.Pattern)
		if err != nil {
			return nil, fmt.Errorf("topic %.100q: %w", name, err)
		}
	}
	output.encoder, err = cdr.Compile(t, mapping)
	if err != nil {
		return nil, err
	}
	output.identity = unique.Make(output.route)
	return output, nil
}

// Type returns the full name of the message type, such as sensor_msgs/msg/BatteryState.
func (o *Output) Type() string { return o.typeName }

// Encode appends the CDR message to dst. On an error it returns dst at its old length,
// and a payload.ErrFiltered or an error that names the field that did not fit.
func (o *Output) Encode(dst []byte, in Input) ([]byte, error) { return o.encoder.Encode(dst, in) }

// Target returns the ROS name and the data key for a topic that matches the row. The template's
// $N come from topic, and the default name from rewritten.
func (o *Output) Target(topic, rewritten []byte) (name, key string, err error) {
	name, err = o.clean(o.wanted(nil, topic, rewritten))
	if err != nil {
		return "", "", err
	}
	return name, o.key(name), nil
}

// Wants reports whether the output gives a topic a name that is source before cleaning.
func (o *Output) Wants(topic, rewritten []byte, source string) bool {
	return string(o.wanted(nil, topic, rewritten)) == source
}

func (o *Output) key(name string) string { return o.domain + name + "/" + o.wireType }

// wanted returns the name before cleaning, using space if it has to build one.
func (o *Output) wanted(space, original, rewritten []byte) []byte {
	if o.template == nil {
		return rewritten
	}
	var captures [16][]byte
	return o.template.Expand(space, topic.Captures(captures[:0], o.source.Pattern, original)...)
}

func (o *Output) clean(wanted []byte) (string, error) {
	if o.template == nil {
		// Many fleets start their MQTT topics with a slash, as ROS does.
		return cleanName(strings.TrimPrefix(string(wanted), "/"))
	}
	return cleanName(string(wanted))
}
