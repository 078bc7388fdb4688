package ros2

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/template"
)

// Inlet is one compiled entry of an outbound row's `ros2` list: a subscription, or a service. It is safe for concurrent use.
type Inlet struct {
	naming
	// Service is nil for a subscription.
	Service *Service
	// Seen gives the topic that shows a device to be there, if the entry names one.
	Seen *template.Template
	// Literal says that the levels of a name are taken as they are.
	Literal bool

	domain, typeName, wireType string
	message                    *msg.Type // of a service, the request
	decoder                    *cdr.Decoder
	shape                      Shape // of its `topic`
}

// Outgoing is a ROS message for an inlet to convert.
type Outgoing = cdr.Outgoing

// CompileInlets checks the `ros2` list of an outbound row.
func (c *Catalog) CompileInlets(spec json.RawMessage, source Source) ([]*Inlet, error) {
	list, err := entriesOf(spec)
	if err != nil {
		return nil, err
	}
	var inlets []*Inlet
	for i, raw := range list {
		inlet, err := c.compileInlet(raw, source)
		if err != nil {
			return nil, fmt.Errorf("ros2 entry %d: %w", i+1, err)
		}
		for j, earlier := range inlets {
			switch {
			case earlier.written != inlet.written || (earlier.Service == nil) != (inlet.Service == nil):
			case inlet.Service != nil:
				return nil, fmt.Errorf("ros2 entries %d and %d offer two services under one name; give each its own `topic`", j+1, i+1)
			case earlier.typeName != inlet.typeName:
				return nil, fmt.Errorf("ros2 entries %d and %d take two types from one topic; give each its own `topic`", j+1, i+1)
			}
		}
		inlets = append(inlets, inlet)
	}
	return inlets, nil
}

func (c *Catalog) compileInlet(raw []byte, source Source) (*Inlet, error) {
	var seen string
	var response, onError json.RawMessage
	in := &Inlet{domain: c.domain}
	e, err := parseEntry(raw, source.Pattern, map[string]any{"literal": &in.Literal, "seen": &seen, "response": &response, "on_error": &onError})
	if err != nil {
		return nil, err
	}
	named, sent, answer, err := resolve(c.library, e.typeName)
	switch {
	case err != nil:
	case answer != nil:
		in.Service, err = compileService(answer, source, e.mapping.Format, response, onError)
	case response != nil || onError != nil:
		err = fmt.Errorf("`response` and `on_error` are for a service, and %s is a message", named.Name)
	}
	if err != nil {
		return nil, err
	}
	in.naming, in.message, in.typeName, in.wireType = e.naming, sent, named.Name, wireType(named, c.library)
	if in.template != nil {
		in.shape, err = newShape(in.pattern, string(in.template.Expand(nil, marks(in.pattern)...)), in.Literal)
		if err != nil {
			return nil, fmt.Errorf("topic %.100q: %w", in.written, err)
		}
	}
	if seen != "" {
		in.Seen, err = compileSeen(seen, in.pattern)
		if err != nil {
			return nil, fmt.Errorf("seen %.100q: %w", seen, err)
		}
	}
	in.decoder, err = cdr.CompileDecoder(in.message, e.mapping)
	return in, err
}

func compileSeen(source, pattern string) (*template.Template, error) {
	seen, err := template.Captured(source, topic.Wildcards(pattern))
	if err != nil {
		return nil, err
	}
	filter, sources := policy.FilterOf(seen, pattern, 0)
	for n := range topic.Wildcards(pattern) {
		if !slices.Contains(sources, n) || strings.ContainsAny(source, "+#") {
			return nil, errors.New("it must have each of the pattern's wildcards as a whole level, and none of its own, as in tele/$1/LWT")
		}
	}
	return seen, topic.CheckFilter(filter)
}

// Type returns the full name of the message or service type.
func (in *Inlet) Type() string { return in.typeName }

// ContentType is that of the payloads, or "".
func (in *Inlet) ContentType() string { return in.decoder.ContentType() }

// Convert appends the payload for a message or a request to dst. On an error it returns dst at its old length,
// and a payload.ErrFiltered or an error that names what did not fit.
func (in *Inlet) Convert(dst []byte, message Outgoing) ([]byte, error) {
	return in.decoder.Decode(dst, message)
}

// Encode returns the CDR of a message or a request that is written as JSON.
func (in *Inlet) Encode(message []byte) ([]byte, error) {
	return cdr.Literal(in.message, message, time.Now())
}

// Target is as for an Output.
func (in *Inlet) Target(topic, rewritten []byte) (name, key string, err error) {
	name, err = in.clean(in.wanted(nil, topic, rewritten))
	if err != nil {
		return "", "", err
	}
	return name, in.domain + name + "/" + in.wireType, nil
}

// Shapes returns those of the inlet's names, given filters for the row's topics after rewriting.
// If the names are made of these, then so are the shapes' readings.
func (in *Inlet) Shapes(filters []string) (shapes []Shape, rewritten bool) {
	if in.template != nil {
		return []Shape{in.shape}, false
	}
	for _, filter := range filters {
		shape, _ := newShape(filter, strings.TrimPrefix(string(topic.Fill(nil, filter, marks(filter))), "/"), in.Literal) // each wildcard is a level
		shapes = append(shapes, shape)
	}
	return shapes, true
}

// Expression returns the keys to take for one of the inlet's shapes. A subscription takes every type, so that a wrong one is counted.
func (in *Inlet) Expression(s Shape) string {
	if in.Service == nil {
		return in.domain + "/" + s.expression("*/*")
	}
	ddsName, _, _ := strings.Cut(in.wireType, "/")
	return in.domain + "/" + s.expression(ddsName+"/*")
}

// Mismatch says why the inlet cannot read what is sent on a key, or is nil.
func (in *Inlet) Mismatch(key Key) error {
	switch {
	case key.wireType == in.wireType:
		return nil
	case key.Type != in.typeName:
		return fmt.Errorf("its type is %s, and the row's is %s: correct one of the two", key.Type, in.typeName)
	case strings.HasSuffix(key.wireType, humbleHash) != strings.HasSuffix(in.wireType, humbleHash):
		return errors.New("only one of it and Sluice is on Humble, which exchanges no data with other distributions: check [ros2] distro")
	}
	return fmt.Errorf("its %s has another hash than the one known here: put its definition under [ros2] msg_paths", key.Type)
}

// Offer returns the inlet's place in the graph under a name.
func (in *Inlet) Offer(name string) Offer {
	if in.Service != nil {
		return Offer{ServerKind, name, in.wireType}
	}
	return Offer{SubscriberKind, name, in.wireType}
}
