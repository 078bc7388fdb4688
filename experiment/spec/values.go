package spec

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/bridge"
)

// Text is a payload, exactly as it is written.
type Text string

// UnmarshalValue implements config.ValueUnmarshaler. TOML would read 1.50 as 1.5, so only whole numbers may go without quotes.
func (t *Text) UnmarshalValue(value any) error {
	switch value.(type) {
	case string, int64, bool:
		*t = Text(fmt.Sprint(value))
		return nil
	}
	return errors.New(`it is text: put it in quotes, such as '21.50' or '{"on": true}'`)
}

// Base64 is a payload that is not text.
type Base64 []byte

// UnmarshalValue implements config.ValueUnmarshaler.
func (b *Base64) UnmarshalValue(value any) (err error) {
	written, isText := value.(string)
	*b, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(written), ""))
	if err != nil || !isText {
		return errors.New(`it is not base64: write it as "sluice sub --json" prints it, such as "/wA="`)
	}
	return nil
}

// JSON is written as a TOML value, or as JSON in a string.
type JSON json.RawMessage

// UnmarshalValue implements config.ValueUnmarshaler.
func (j *JSON) UnmarshalValue(value any) error {
	var out bytes.Buffer
	written, isText := value.(string)
	if !isText {
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		err := encoder.Encode(finite(value))
		*j = bytes.TrimSpace(out.Bytes())
		return err
	}
	if err := json.Compact(&out, []byte(written)); err != nil {
		return fmt.Errorf(`it is not valid JSON (%w): write it as '{"on": true}' or {on = true}, or use payload`, err)
	}
	*j = out.Bytes()
	return nil
}

// finite replaces the numbers that JSON lacks by the words that a decoded ROS 2 message has for them.
func finite(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			value[name] = finite(member)
		}
	case []any:
		for i, item := range value {
			value[i] = finite(item)
		}
	case float64:
		switch {
		case math.IsNaN(value):
			return "NaN"
		case math.IsInf(value, 1):
			return "Infinity"
		case math.IsInf(value, -1):
			return "-Infinity"
		}
	}
	return value
}

// Table holds values under names of the author's choice.
type Table map[string]any

// UnmarshalValue implements config.ValueUnmarshaler.
func (t *Table) UnmarshalValue(value any) error {
	table, isTable := value.(map[string]any)
	if !isTable {
		return errors.New(`it is a table, such as {name = "value"}`)
	}
	*t = table
	return nil
}

// Pairs returns a table of plain values as text, in the order of their names.
func (t Table) Pairs(at Place) (pairs [][2]string, err error) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		switch t[name].(type) {
		case map[string]any, []any:
			return nil, at.Errorf("%q takes one value, not a list or a table: put it in quotes, and so a name that has a dot", name)
		}
		pairs = append(pairs, [2]string{name, fmt.Sprint(t[name])})
	}
	return pairs, nil
}

// Body returns the payload, which is nil if none is given.
func (c Content) Body() []byte {
	switch {
	case c.Payload != nil:
		return []byte(*c.Payload)
	case c.Binary != nil:
		return *c.Binary
	}
	return nil
}

// Level is the QoS, which is 1 unless it is given.
func (c Content) Level() byte {
	if c.QoS == nil {
		return 1
	}
	return byte(*c.QoS)
}

// Retained reports whether retain is given, and true.
func (c Content) Retained() bool { return c.Retain != nil && *c.Retain }

// Check returns the properties, if the content is one that MQTT can carry.
func (c Content) Check(mqtt5 bool, at Place) (properties [][2]string, err error) {
	switch {
	case !mqtt5 && (c.ContentType != "" || c.Properties != nil):
		return nil, at.Errorf("content_type and properties need MQTT 5, and the bridge has 3.1.1: leave them out")
	case c.Payload != nil && c.Binary != nil:
		return nil, at.Errorf("it has payload and payload_base64: keep one")
	case c.QoS != nil && (*c.QoS < 0 || *c.QoS > 2):
		return nil, at.At("qos").Errorf("a QoS is 0, 1 or 2")
	}
	properties, err = c.Properties.Pairs(at.At("properties"))
	if err := (bridge.Publication{ContentType: c.ContentType, UserProperties: properties}).CheckProperties(); err != nil {
		return nil, at.Errorf("its %w", err)
	}
	return properties, err
}
