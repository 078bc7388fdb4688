package cdr

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/template"
)

// A form is a block for the other direction: a `fields` with its `when`, whose keys are paths in the payload.
type form struct {
	format    string
	wildcards int
	field     msg.Field // what it reads: a whole message, or one element under `each`
	wanted    plan      // the parts of that which are read
	slots     int
	tested    []place // by the conditions of when
	when      payload.When
	layout    layout
}

// A place is a path in a ROS message.
type place struct {
	text  string
	field *msg.Field
	slot  int
}

// layout is one value of the payload: from a source, or an object or an array of parts.
type layout struct {
	key    string
	label  []byte // the key as JSON, with its colon; nil for an element
	source *source
	parts  []*layout
}

// source is one entry of `fields`.
type source struct {
	place                  // with no field unless it is what is read
	each                   *form
	template               *template.Template
	now, counter, optional bool
	constant               payload.Value // the `value` or the `default`
	how                    conversion
}

// CompileDecoder checks an outbound mapping against a resolved type.
func CompileDecoder(t *msg.Type, mapping Mapping) (*Decoder, error) {
	format, err := mapping.check(t)
	if err != nil {
		return nil, err
	}
	c := &Decoder{pattern: mapping.Pattern, form: form{format: format, wildcards: topic.Wildcards(mapping.Pattern), field: whole(t)}}
	var fields bytes.Buffer // so that constants are sent without the policy's spaces
	if len(mapping.Fields) > 0 {
		if err := json.Compact(&fields, mapping.Fields); err != nil {
			return nil, fmt.Errorf("`fields`: %w", err)
		}
	}
	if err := c.compile(fields.Bytes(), mapping.When); err != nil || c.layout.mapped() {
		return c, err
	}
	return c, c.mapMessage()
}

// mapMessage makes the payload of the whole message, since there is no `fields`.
func (c *Decoder) mapMessage() error {
	t := c.field.Type
	from := func(path string) error { return c.mapValue(payload.Whole, []byte(strconv.Quote(path))) }
	switch arrays := octetFields(t); {
	case c.format == formatCDR:
		return nil
	case c.format == formatJSON, c.format == formatText && (t.Name == timeType || t.Name == durationType):
		return from(payload.Whole)
	case len(t.Fields) == 0:
		c.layout.source = &source{}
		return nil
	case c.format == formatText && len(t.Fields) == 1:
		return from(t.Fields[0].Name)
	case c.format == formatBytes && len(arrays) == 1:
		return from(arrays[0].Name)
	}
	return fmt.Errorf(`format %s sends one field; choose it with "fields": {".": "NAME"}, from %s`, c.format, strings.Join(t.FieldNames(), ", "))
}

func (f *form) compile(fields, when []byte) error {
	list, err := payload.Entries(fields)
	if err != nil {
		return fmt.Errorf("`fields`: %w", err)
	}
	f.when, err = payload.CompileWhen(when, func(path string) (payload.Path, error) {
		tested, err := f.addPlace(path)
		f.tested = append(f.tested, tested)
		return payload.Path{Text: path}, err
	})
	if err != nil {
		return fmt.Errorf("`when`: %w", err)
	}
	if f.format == formatCDR && len(list) > 0 {
		return errCDRFields
	}
	for _, entry := range list {
		if err := f.mapValue(entry.Key, entry.Raw); err != nil {
			return inField(entry.Key, err)
		}
	}
	return f.layout.finish()
}

func (f *form) addPlace(path string) (place, error) {
	steps, err := payload.Split(path)
	field, p := &f.field, &f.wanted
	for i := 0; err == nil && i < len(steps); i++ {
		field, p, err = p.descend(field, steps[i])
	}
	if err != nil {
		return place{}, err
	}
	if p.slot == 0 {
		f.slots++
		p.slot = f.slots
	}
	return place{path, field, p.slot}, nil
}

func (l *layout) mapped() bool { return l.source != nil || l.parts != nil }

func (f *form) mapValue(target string, raw []byte) error {
	steps, err := payload.Split(target)
	if err != nil {
		return err
	}
	if f.format != formatJSON && len(steps) > 0 {
		return fmt.Errorf(`format %s has only the key ".", the whole payload; on a row that sends to the broker, write {".": "FIELD"}`, f.format)
	}
	l := &f.layout
	for _, step := range steps {
		if l.source != nil {
			return errOverlap
		}
		at := slices.IndexFunc(l.parts, func(part *layout) bool { return part.key == step })
		if at < 0 {
			at, l.parts = len(l.parts), append(l.parts, &layout{key: step})
		}
		l = l.parts[at]
	}
	if l.mapped() {
		return errOverlap
	}
	l.source, err = f.compileSource(raw)
	if err == nil && l.source.optional && l.source.constant.Kind == payload.Missing && (len(steps) == 0 || payload.Position(l.key) >= 0) {
		return errors.New("only a key of an object can be left out, so `optional` needs a `default` here")
	}
	return err
}

// finish makes an array of parts whose keys are all positions, and an object of any others.
func (l *layout) finish() error {
	array := !slices.ContainsFunc(l.parts, func(part *layout) bool { return payload.Position(part.key) < 0 })
	if array {
		slices.SortFunc(l.parts, func(a, b *layout) int { return cmp.Compare(payload.Position(a.key), payload.Position(b.key)) })
	}
	for i, part := range l.parts {
		if !array {
			quoted := printer{}
			quoted.printValue(payload.Value{Kind: payload.String, Data: []byte(part.key)})
			part.label = append(quoted.out, ':')
		} else if payload.Position(part.key) != i {
			return within(strconv.Itoa(i), errors.New("it is not mapped, though a later element is"))
		}
		if err := part.finish(); err != nil {
			return within(part.key, err)
		}
	}
	return nil
}

// What the sources that are no field count as, for their conversions.
var (
	textField    = msg.Field{Kind: msg.String}
	nowField     = msg.Field{Kind: msg.Message, TypeName: timeType}
	counterField = msg.Field{Kind: msg.Uint64}
)

func (f *form) compileSource(raw []byte) (*source, error) {
	s, err := parseRule(raw)
	if err != nil {
		return nil, err
	}
	if payload.Constant(s.value).Kind == payload.Null && bytes.Equal(raw, []byte(`{"value":null}`)) {
		return &source{constant: payload.Constant(s.value)}, nil
	}
	if err := s.checkSource(); err != nil {
		return nil, err
	}
	r := &source{now: s.now, counter: s.counter, optional: s.optional, constant: payload.Constant(s.value)}
	if s.optional {
		r.constant = payload.Constant(s.fallback)
	}
	field := &textField
	switch path := cmp.Or(s.path, s.each); {
	case s.now:
		field = &nowField
	case s.counter:
		field = &counterField
	case s.template != "":
		r.template, err = compileTemplate(s.template, f.wildcards)
	case path != "":
		r.place, err = f.addPlace(path)
		field = r.field
	}
	if err == nil {
		r.how, err = s.reverse(field)
	}
	if err == nil && s.each != "" {
		r.each, err = f.compileEach(field, s)
	}
	if err != nil {
		return nil, err
	}
	if checkTarget(f.format, field, &r.how) != nil {
		return nil, fmt.Errorf("format %s cannot carry %s; text takes one value, and bytes an array of uint8 or byte as it is", f.format, field.Spelling())
	}
	return r, nil
}

// reverse returns the conversion of a value on its way out of a field.
func (s ruleSettings) reverse(field *msg.Field) (how conversion, err error) {
	if err := s.checkConversion(field); err != nil {
		return how, err
	}
	how.yaw = s.turns
	if s.scale != nil {
		how.scale = scale(*s.scale)
	}
	if given(s.lookup) {
		how.lookup, err = compileLookup(s.lookup, func(key string, _ payload.Value) error { return checkKey(field, key) })
		if err != nil {
			return how, fmt.Errorf("`map`: %w; here its keys are the ROS values, and its results the payload's", err)
		}
	}
	how.zone, err = loadZone(s.zone)
	return how, err
}

// checkKey refuses a key of `map` that a field can never have, as are those of a map that was written for the other direction.
func checkKey(field *msg.Field, key string) error {
	switch {
	case field.Kind == msg.Message:
		return fmt.Errorf("%s is not one value", field.Spelling())
	case field.Kind == msg.Bool && key != "true" && key != "false":
		return errors.New("a bool is true or false")
	}
	return new(encoding).writePrimitive(field, payload.Value{Kind: payload.Text, Data: []byte(key)}, &asIs)
}

func (f *form) compileEach(array *msg.Field, s ruleSettings) (*form, error) {
	switch {
	case f.format != formatJSON:
		return nil, errors.New("`each` needs format json")
	case array.Shape == msg.Single:
		return nil, fmt.Errorf("`each` reads an array, not %s", array.Spelling())
	}
	each := &form{format: formatJSON, wildcards: f.wildcards, field: elementOf(array)}
	if err := each.compile(s.fields, s.when); err != nil || each.layout.mapped() {
		return each, err
	}
	return each, each.mapValue(payload.Whole, []byte(`"."`))
}
