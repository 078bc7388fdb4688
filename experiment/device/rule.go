package device

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// A rule is a spec.Rule, compiled.
type rule struct {
	place        spec.Place
	position     int           // among its device's
	on           *textTemplate // nil unless it answers
	paths        payload.Paths
	when         payload.When
	every, delay time.Duration
	set          []assignment
	outputs      []*output
}

type assignment struct {
	variable int
	value    *textTemplate
}

// An output is a message that a rule publishes.
type output struct {
	topic      *textTemplate // nil for an MQTT 5 response
	payload    *textTemplate // nil for one that is not text
	binary     []byte
	properties message.Properties
	qos        byte
	retain     bool
}

func compileRule(written spec.Rule, allowed vocabulary, at spec.Place) (*rule, error) {
	r := &rule{place: at, delay: written.Delay.Std()}
	switch {
	case written.On != "" && written.Every != nil:
		return nil, at.Errorf("it has on and every: give each a [[devices.rules]] of its own")
	case written.On == "" && (written.When != nil || written.Respond != nil):
		return nil, at.Errorf("when and respond need a request: add on")
	case written.Respond != nil && !allowed.mqtt5:
		return nil, at.At("respond").Errorf("it needs MQTT 5, and the bridge has 3.1.1: publish on a topic instead")
	case len(written.Publish)+len(written.Set) == 0 && written.Respond == nil:
		return nil, at.Errorf("it does nothing: add publish, respond or set")
	case written.Every != nil && written.Every.Std() < time.Millisecond:
		return nil, at.At("every").Errorf("it must be at least 1ms")
	case written.Every != nil:
		r.every = written.Every.Std()
	case written.On != "":
		if err := r.compileTrigger(written, at); err != nil {
			return nil, err
		}
		allowed.wildcards, allowed.paths = topic.Wildcards(r.on.sample()), &r.paths
	}
	if err := r.compileSet(written.Set, allowed, at.At("set")); err != nil {
		return nil, err
	}
	for i, each := range written.Publish {
		place := at.At("publish", i)
		out, err := compileOutput(each, allowed, place)
		if err != nil {
			return nil, err
		}
		if r.on != nil && r.when == nil && topic.Covers(r.on.sample(), out.topic.sample()) {
			return nil, place.Errorf("the device would answer its own message for ever, since on matches this topic: narrow on, or add a when")
		}
		r.outputs = append(r.outputs, out)
	}
	if written.Respond == nil {
		return r, nil
	}
	response, err := compileContent(*written.Respond, allowed, at.At("respond"))
	r.outputs = append(r.outputs, response)
	return r, err
}

func (r *rule) compileTrigger(written spec.Rule, at spec.Place) (err error) {
	r.on, err = vocabulary{}.compile(written.On, at.At("on"))
	if err != nil {
		return err
	}
	if err := topic.CheckFilter(r.on.sample()); err != nil {
		return at.At("on").Errorf("it %w", err)
	}
	conditions, err := json.Marshal(flatten("", written.When))
	if err == nil {
		r.when, err = payload.CompileWhen(conditions, r.paths.Add)
	}
	if err != nil {
		return at.At("when").Errorf("%w", err)
	}
	return nil
}

// flatten undoes TOML's reading of a.b = 1 as a table within a table.
func flatten(prefix string, table map[string]any) map[string]any {
	flat := map[string]any{}
	for name, value := range table {
		if inner, isTable := value.(map[string]any); isTable && len(inner) > 0 && inner["exists"] == nil {
			maps.Copy(flat, flatten(prefix+name+".", inner))
		} else {
			flat[prefix+name] = value
		}
	}
	return flat
}

func (r *rule) compileSet(set spec.Table, allowed vocabulary, at spec.Place) error {
	pairs, err := set.Pairs(at)
	for _, pair := range pairs {
		variable, err := variableOf(pair[0], allowed.state, at)
		if err != nil {
			return err
		}
		value, err := allowed.compile(pair[1], at)
		if err != nil {
			return err
		}
		r.set = append(r.set, assignment{variable, value})
	}
	return err
}

func variableOf(name string, state []string, at spec.Place) (int, error) {
	switch position := slices.Index(state, name); {
	case position >= 0:
		return position, nil
	case len(state) == 0:
		return 0, at.Errorf("the device has no state: give %q its first value in state", name)
	}
	return 0, at.Errorf("%q is not in the device's state: %s", name, text.Suggest(name, state))
}

func compileOutput(written spec.Output, allowed vocabulary, at spec.Place) (*output, error) {
	out, err := compileContent(written.Content, allowed, at)
	if err != nil {
		return nil, err
	}
	out.topic, err = allowed.compile(written.Topic, at.At("topic"))
	if err != nil {
		return nil, err
	}
	if err := topic.CheckName(out.topic.sample()); err != nil {
		return nil, at.At("topic").Errorf("it %w", err)
	}
	return out, nil
}

func compileContent(written spec.Content, allowed vocabulary, at spec.Place) (*output, error) {
	pairs, err := written.Check(allowed.mqtt5, at)
	if err != nil {
		return nil, err
	}
	out := &output{qos: written.Level(), retain: written.Retained()}
	if written.ContentType != "" {
		out.properties = out.properties.With(message.ContentType, []byte(written.ContentType))
	}
	for _, pair := range pairs {
		out.properties = out.properties.WithUser([]byte(pair[0]), []byte(pair[1]))
	}
	switch {
	case written.Binary != nil:
		out.binary = written.Body()
	case written.Payload == nil:
		return nil, at.Errorf(`it has no payload: give one, or payload = "" for an empty one`)
	default:
		out.payload, err = allowed.compile(string(written.Body()), at.At("payload"))
		if err != nil {
			return nil, err
		}
		out.payload.keepJSON()
	}
	return out, nil
}

// render returns the output's message, without a topic if it is a response.
func (out *output) render(o *occasion) (m message.Message, err error) {
	m = message.Message{Payload: out.binary, Properties: out.properties, QoS: out.qos, Retain: out.retain}
	if out.payload != nil {
		m.Payload, err = out.payload.expand(o)
	}
	if out.topic != nil && err == nil {
		m.Topic, err = out.topic.expand(o)
	}
	return m, err
}
