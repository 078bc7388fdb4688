package cdr

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
)

const (
	formatJSON  = "json"
	formatText  = "text"
	formatBytes = "bytes"
	formatCDR   = "cdr"
)

var formats = []string{formatJSON, formatText, formatBytes, formatCDR}

// Mapping is the part of an output that says how a payload becomes a message, or a message a payload.
type Mapping struct {
	Format       string // "" is json
	Fields, When json.RawMessage
	Pattern      string // the row's, whose wildcards a `template` refers to
}

// A block is a `fields` with its `when`: for a whole payload, or for one element under `each`.
type block struct {
	format    string
	wildcards int
	field     msg.Field // what it fills; a whole message counts as a field too
	plan      plan
	paths     payload.Paths
	when      payload.When
	reads     bool // some rule has a path, so a payload has to fill something
}

// plan says how a field is filled: by one rule, or part by part.
type plan struct {
	rule    *rule
	parts   []*plan    // by field, or by element; nil where nothing is mapped
	element *msg.Field // set if the parts are elements of an array
	slot    int        // for a decoder: where the reader notes the field's offset, from 1
}

// Compile checks a mapping against a resolved type.
func Compile(t *msg.Type, mapping Mapping) (*Encoder, error) {
	format, err := mapping.check(t)
	if err != nil {
		return nil, err
	}
	c := &Encoder{pattern: mapping.Pattern, block: block{format: format, wildcards: topic.Wildcards(mapping.Pattern), field: whole(t)}}
	if err := c.compile(mapping.Fields, mapping.When); err != nil || c.format == formatCDR {
		return c, err
	}
	return c, c.mapPayload()
}

// check returns the format, if it and the type can be used at all.
func (m Mapping) check(t *msg.Type) (format string, err error) {
	format = cmp.Or(strings.ToLower(strings.TrimSpace(m.Format)), formatJSON)
	if !slices.Contains(formats, format) {
		return "", fmt.Errorf("unknown format %.40q; %s", m.Format, text.Suggest(format, formats))
	}
	return format, checkType(t)
}

// whole returns a message as a field.
func whole(t *msg.Type) msg.Field { return msg.Field{Kind: msg.Message, TypeName: t.Name, Type: t} }

var errCDRFields = errors.New("format cdr forwards the payload as it is, and takes no `fields`")

func inField(key string, err error) error {
	return fmt.Errorf("field %s: %w", text.Printable(fmt.Sprintf("%.100s", key)), err)
}

func (b *block) compile(fields, when []byte) error {
	list, err := payload.Entries(fields)
	if err != nil {
		return fmt.Errorf("`fields`: %w", err)
	}
	b.when, err = payload.CompileWhen(when, b.addTested)
	if err != nil {
		return fmt.Errorf("`when`: %w", err)
	}
	if b.format == formatCDR && len(list) > 0 {
		return errCDRFields
	}
	for _, entry := range list {
		if err := b.mapField(entry.Key, entry.Raw); err != nil {
			return inField(entry.Key, err)
		}
	}
	return finishElements(&b.field, &b.plan)
}

// checkType refuses the types that cannot be written.
func checkType(t *msg.Type) error {
	for _, inner := range append(t.Referenced(), t) {
		for _, field := range inner.Fields {
			if field.Kind == msg.WString {
				return fmt.Errorf("field %s of %s: %w; use a type with string", field.Name, inner.Name, errWString)
			}
		}
	}
	if leastSize(t, map[*msg.Type]int64{}) > MaxMessageBytes {
		return fmt.Errorf("every %s is larger than the limit of %d MiB", t.Name, MaxMessageBytes>>20)
	}
	return nil
}

// leastSize is a floor under the size of a message. An element that is over the limit by itself
// counts even in a sequence, which may be empty, so that no default can exhaust the memory.
func leastSize(t *msg.Type, known map[*msg.Type]int64) int64 {
	if size, ok := known[t]; ok {
		return size
	}
	var size int64
	for _, field := range t.Fields {
		element := int64(cmp.Or(field.Kind.Size(), 5)) // a string takes five bytes or more
		if field.Kind == msg.Message {
			element = leastSize(field.Type, known)
		}
		switch {
		case field.Shape == msg.Fixed:
			element *= int64(field.Length)
		case field.Shape != msg.Single && element <= MaxMessageBytes:
			element = 4
		}
		size = min(size+element, MaxMessageBytes+1)
	}
	known[t] = max(1, size)
	return known[t]
}

func (b *block) addTested(path string) (payload.Path, error) {
	if b.format == formatBytes || b.format == formatCDR {
		return payload.Path{}, fmt.Errorf("format %s has no values to test", b.format)
	}
	return b.addPath(path)
}

func (b *block) addPath(path string) (payload.Path, error) {
	if b.format != formatJSON && path != payload.Whole {
		return payload.Path{}, fmt.Errorf(`format %s has only the path ".", the whole payload; %.100q needs format json`, b.format, path)
	}
	return b.paths.Add(path)
}

// mapped reports whether `fields` has an entry.
func (p *plan) mapped() bool { return p.rule != nil || p.parts != nil }

var errOverlap = errors.New("it overlaps another entry of `fields`; map the whole or its parts, not both")

func (b *block) mapField(target string, raw []byte) error {
	steps, err := payload.Split(target)
	if err != nil {
		return err
	}
	field, p := &b.field, &b.plan
	for _, step := range steps {
		if p.rule != nil {
			return errOverlap
		}
		field, p, err = p.descend(field, step)
		if err != nil {
			return err
		}
	}
	if p.mapped() {
		return errOverlap
	}
	p.rule, err = b.compileRule(field, raw)
	return err
}

// checkTarget refuses a field that no payload of the format could fill.
func checkTarget(format string, field *msg.Field, how *conversion) error {
	fromWord := field.Kind != msg.Message || how.yaw || how.lookup != nil || field.TypeName == timeType || field.TypeName == durationType
	switch {
	case format == formatText && (field.Shape != msg.Single || !fromWord):
		return fmt.Errorf("format text gives one value, which cannot fill %s; name one of its parts", field.Spelling())
	case format == formatBytes && !field.Octets():
		return fmt.Errorf("format bytes fills an array of uint8 or byte, not %s", field.Spelling())
	case format == formatBytes && (how.scale != 0 || how.lookup != nil):
		return errors.New("format bytes takes no `scale` or `map`")
	}
	return nil
}

// descend returns the part of field that step names, and its plan.
func (p *plan) descend(field *msg.Field, step string) (*msg.Field, *plan, error) {
	var part *msg.Field
	var index, count int
	switch {
	case field.Shape == msg.Fixed && field.Length > payload.MaxEntries:
		return nil, nil, fmt.Errorf("%s is too long to map by position; map it as a whole", field.Spelling())
	case field.Shape != msg.Single:
		limit := min(cmp.Or(field.Length, payload.MaxEntries), payload.MaxEntries)
		index = payload.Position(step)
		if index < 0 || index >= limit {
			return nil, nil, fmt.Errorf("%s is %s, so a position from 0 to %d must follow it", field.Name, field.Spelling(), limit-1)
		}
		count = index + 1
		if field.Shape == msg.Fixed {
			count = field.Length
		}
		if p.element == nil {
			element := elementOf(field)
			p.element = &element
		}
		part = p.element
	case field.Kind != msg.Message || len(field.Type.Fields) == 0:
		return nil, nil, fmt.Errorf("%s has no fields", field.Spelling())
	default:
		index = field.Type.Index(step)
		if index < 0 {
			return nil, nil, fmt.Errorf("%s has no field %.100q; %s", field.TypeName, step, text.Suggest(step, field.Type.FieldNames()))
		}
		part, count = &field.Type.Fields[index], len(field.Type.Fields)
	}
	p.parts = append(p.parts, make([]*plan, max(0, count-len(p.parts)))...)
	if p.parts[index] == nil {
		p.parts[index] = &plan{}
	}
	return part, p.parts[index], nil
}

func elementOf(array *msg.Field) msg.Field {
	element := *array
	element.Shape, element.Length, element.Default = msg.Single, 0, nil
	return element
}

// mapPayload gives the whole payload its natural place, if `fields` has not placed it.
func (c *Encoder) mapPayload() error {
	t := c.field.Type
	whole := []byte(`"."`)
	switch {
	case c.reads, c.plan.mapped() && c.format != formatBytes:
		return nil
	case len(t.Fields) == 0:
		c.plan.rule = &rule{}
		return nil
	case c.format == formatJSON:
		return c.mapField(payload.Whole, whole)
	case c.format == formatText && len(t.Fields) == 1:
		return c.mapField(t.Fields[0].Name, whole)
	case c.format == formatText && (t.Name == timeType || t.Name == durationType):
		return c.mapField(payload.Whole, whole)
	case c.format == formatBytes:
		if arrays := octetFields(t); len(arrays) == 1 {
			return c.mapField(arrays[0].Name, whole)
		}
		return fmt.Errorf(`format bytes needs one array of uint8 or byte in %s; if it has several, choose with "fields": {"NAME": "."}`, t.Name)
	}
	return fmt.Errorf(`format text gives one value; choose its field with "fields": {"NAME": "."}, from %s`, strings.Join(t.FieldNames(), ", "))
}

func octetFields(t *msg.Type) []msg.Field {
	return slices.DeleteFunc(slices.Clone(t.Fields), func(f msg.Field) bool { return !f.Octets() })
}

// finishElements refuses a gap among the mapped elements of a sequence, which would be sent as a
// zero. In a fixed array the elements that are not mapped keep their defaults.
func finishElements(field *msg.Field, p *plan) error {
	var defaults []json.RawMessage
	if p.element != nil && field.Shape == msg.Fixed && field.Default != nil {
		if err := json.Unmarshal(field.Default, &defaults); err != nil {
			return err
		}
	}
	for i, part := range p.parts {
		inner, step := p.element, strconv.Itoa(i)
		if inner == nil {
			inner, step = &field.Type.Fields[i], field.Type.Fields[i].Name
		}
		switch {
		case defaults != nil && part == nil:
			p.parts[i] = &plan{rule: &rule{constant: payload.Constant(defaults[i])}}
		case defaults != nil && !part.rule.constant.Exists():
			part.rule.constant = payload.Constant(defaults[i])
		case part != nil:
			if err := finishElements(inner, part); err != nil {
				return within(step, err)
			}
		case p.element != nil && field.Shape != msg.Fixed:
			return within(step, errors.New("it is not mapped, though a later element is"))
		}
	}
	return nil
}
