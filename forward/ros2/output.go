package ros2

import (
	"encoding/json"
	"fmt"
	"unique"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
)

// Input is a message for an output to encode.
type Input = cdr.Input

// Output is one compiled entry of an inbound row's `ros2` list. It is safe for concurrent use.
type Output struct {
	typeName string
	encoder  *cdr.Encoder
	naming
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
	list, err := entriesOf(spec)
	if err != nil {
		return nil, err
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
	e, err := parseEntry(raw, source.Pattern, map[string]any{})
	if err != nil {
		return nil, err
	}
	if c.library.IsService(e.typeName) {
		return nil, fmt.Errorf(`%.100s is a service, whose requests go to the broker: put it on a row with direction "out"`, e.typeName)
	}
	t, err := c.library.Resolve(e.typeName)
	if err != nil {
		return nil, err
	}
	output := &Output{typeName: t.Name, naming: e.naming, route: route{source, c.domain, e.written, wireType(t, c.library)}}
	output.encoder, err = cdr.Compile(t, e.mapping)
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
