package device

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/template"
)

// An occasion is all that a template can refer to.
type occasion struct {
	*device
	now      time.Time
	sequence int
	captures [][]byte
	payload  []byte
	values   payload.Values
}

// A source gives a reference's value.
type source func(*occasion) (payload.Value, error)

// A textTemplate is a compiled template, with the source of each of its values.
type textTemplate struct {
	template *template.Template
	sources  []source
	quoted   []bool // for each source, whether it stands within a string; nil unless the template is JSON
}

// A vocabulary is what the messages at some place may use.
type vocabulary struct {
	mqtt5     bool
	running   bool // not in what is fixed before a device connects
	state     []string
	wildcards int
	paths     *payload.Paths // nil without a request
}

func textValue(s string) (payload.Value, error) {
	return payload.Value{Kind: payload.Text, Data: []byte(s)}, nil
}

func (v vocabulary) compile(written string, at spec.Place) (*textTemplate, error) {
	p := new(textTemplate)
	var err error
	p.template, err = template.Compile(written, func(r template.Reference) (template.Binding, error) {
		if r.Text == "#" {
			return template.Literal, nil
		}
		source, err := v.sourceOf(r)
		p.sources = append(p.sources, source)
		return template.Binding{Value: len(p.sources) - 1, Absent: template.DropTrailingSlash}, err
	})
	if err != nil {
		return nil, at.Errorf("%w", err)
	}
	return p, nil
}

func (v vocabulary) sourceOf(r template.Reference) (source, error) {
	known := []string{"n", "$"}
	if v.running {
		known = append(known, "seq", "now")
		for _, name := range v.state {
			known = append(known, "state."+name)
		}
	}
	if v.paths != nil {
		known = append(known, "payload")
	}
	n, numbered := r.Number()
	name := strings.TrimSpace(r.Name)
	path, inPayload := strings.CutPrefix(name, "payload.")
	switch {
	case numbered && n >= 1 && n <= v.wildcards:
		return func(o *occasion) (payload.Value, error) {
			return payload.Value{Kind: payload.Text, Data: o.captures[n-1]}, nil
		}, nil
	case numbered:
		return nil, fmt.Errorf("%.20s names no wildcard: they count from $1, and on has %d here; write ${$} for a dollar sign", r.Text, v.wildcards)
	case r.Name == "":
		return nil, fmt.Errorf("%.20s is not a variable: close its brace, or write ${$} for a dollar sign", r.Text)
	case inPayload && v.paths != nil:
		return v.valueAt(path)
	case !slices.Contains(known, name):
		return nil, fmt.Errorf("%.60s is not a variable here: %s", r.Text, text.Suggest(name, known))
	}
	if variable, isState := strings.CutPrefix(name, "state."); isState {
		at := slices.Index(v.state, variable)
		return func(o *occasion) (payload.Value, error) { return textValue(o.state[at].at(o.now)) }, nil
	}
	return map[string]source{
		"n":   func(o *occasion) (payload.Value, error) { return textValue(strconv.Itoa(o.number)) },
		"$":   func(*occasion) (payload.Value, error) { return textValue("$") },
		"seq": func(o *occasion) (payload.Value, error) { return textValue(strconv.Itoa(o.sequence)) },
		"now": func(o *occasion) (payload.Value, error) {
			return textValue(o.now.UTC().Format("2006-01-02T15:04:05.000Z"))
		},
		"payload": func(o *occasion) (payload.Value, error) { return textValue(string(o.payload)) },
	}[name], nil
}

func (v vocabulary) valueAt(written string) (source, error) {
	path, err := v.paths.Add(written)
	return func(o *occasion) (payload.Value, error) {
		value := o.values.At(path)
		if value.Kind == payload.Missing {
			return value, fmt.Errorf("the request has no JSON with a value at %s", written)
		}
		return value, nil
	}, err
}

// keepJSON makes a template that starts as an object or an array does give valid JSON, whatever its values are.
func (p *textTemplate) keepJSON() {
	const mark = 0xff // which TOML cannot hold
	marked := bytes.TrimSpace(p.template.Expand(nil, slices.Repeat([][]byte{{mark}}, len(p.sources))...))
	if len(marked) == 0 || marked[0] != '{' && marked[0] != '[' {
		return
	}
	for i, inString := 0, false; i < len(marked); i++ {
		switch b := marked[i]; {
		case b == mark:
			p.quoted = append(p.quoted, inString)
		case b == '"':
			inString = !inString
		case b == '\\' && i+1 < len(marked) && marked[i+1] != mark:
			i++
		}
	}
}

func (p *textTemplate) expand(o *occasion) ([]byte, error) {
	values := make([][]byte, len(p.sources))
	for i, source := range p.sources {
		value, err := source(o)
		if err != nil {
			return nil, err
		}
		values[i] = value.Data
		if p.quoted != nil {
			values[i] = inJSON(value, p.quoted[i])
		}
	}
	return p.template.Expand(nil, values...), nil
}

// inJSON returns a value as part of a string, or else as a JSON value of its own kind.
func inJSON(value payload.Value, quoted bool) []byte {
	if !quoted && value.Kind != payload.String && json.Valid(value.Data) {
		return value.Data
	}
	escaped, _ := json.Marshal(string(value.Data))
	if quoted {
		return escaped[1 : len(escaped)-1]
	}
	return escaped
}

// of returns the text for one of a fleet, of a textTemplate that is fixed before it connects.
func (p *textTemplate) of(number int) string {
	fixed, _ := p.expand(&occasion{device: &device{number: number}})
	return string(fixed)
}

// sample returns the text with a plain word for each value.
func (p *textTemplate) sample() string {
	return string(p.template.Expand(nil, slices.Repeat([][]byte{[]byte("1")}, len(p.sources))...))
}
