package cdr

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/template"
)

// rule is one entry of `fields`. Its source is a path, a template or a constant.
type rule struct {
	path        payload.Path // with no Text unless it is the source
	each        *block       // for the elements of the array at the path
	template    *template.Template
	optional    bool
	constant    payload.Value // the `value` or the `default`
	fromPayload conversion
	fromPolicy  conversion // constants are in the field's own units
}

// conversion is what happens to a value on its way into a field.
type conversion struct {
	scale   scale
	lookup  *lookup
	results *conversion // of what lookup gives
	zone    *time.Location
	yaw     bool
	spell   bool // a number or a bool may fill a string
}

var asIs conversion

// ruleSettings is a rule as a policy writes it.
type ruleSettings struct {
	path, each, template, zone   string
	scale                        *float64
	optional, turns              bool // turns is `yaw`, whose path counts as `path`
	now, counter                 bool
	value, fallback, lookup, yaw json.RawMessage
	fields, when                 json.RawMessage
}

func parseRule(raw []byte) (ruleSettings, error) {
	var s ruleSettings
	switch v := payload.Constant(raw); {
	case v.Kind == payload.String:
		s.path = string(v.Data)
		return s, nil
	case v.Kind != payload.Object:
		return s, fmt.Errorf(`%s is not a path; a constant is written {"value": ...}`, v)
	}
	err := payload.Settings(raw, map[string]any{
		"path": &s.path, "value": &s.value, "template": &s.template, "each": &s.each, "fields": &s.fields, "when": &s.when,
		"scale": &s.scale, "map": &s.lookup, "optional": &s.optional, "default": &s.fallback, "zone": &s.zone, "yaw": &s.yaw,
		"now": &s.now, "counter": &s.counter,
	})
	switch yaw := payload.Constant(s.yaw); {
	case err != nil:
	case yaw.Kind == payload.String && s.path == "":
		s.path, s.turns = string(yaw.Data), true
	case yaw.Kind == payload.Bool:
		s.turns = yaw.Word() == "true"
	case yaw.Exists():
		err = errors.New("`yaw` takes the path of an angle, or true beside `path` or `value`")
	}
	return s, err
}

func given(raw []byte) bool { return payload.Constant(raw).Exists() }

// compileRule checks everything about a rule that can be known before a payload comes.
func (b *block) compileRule(field *msg.Field, raw []byte) (*rule, error) {
	s, err := parseRule(raw)
	if err != nil {
		return nil, err
	}
	if s.now || s.counter {
		return nil, errors.New("`now` and `counter` are for payloads that go to the broker; a header's stamp that is not mapped is the time of arrival")
	}
	if err := cmp.Or(s.checkSource(), s.checkConversion(field)); err != nil {
		return nil, err
	}
	r, err := s.convert(field)
	switch {
	case err != nil:
	case s.template != "":
		r.template, err = b.compileTemplate(field, s.template)
	case s.each != "":
		r.each, err = b.compileEach(field, s)
	case s.path != "":
		err = checkTarget(b.format, field, &r.fromPayload)
	}
	if path := cmp.Or(s.path, s.each); err == nil && path != "" {
		r.path, err = b.addPath(path)
		b.reads = true
	}
	return r, err
}

func (b *block) compileTemplate(field *msg.Field, source string) (*template.Template, error) {
	if field.Shape != msg.Single || field.Kind == msg.Message {
		return nil, fmt.Errorf("`template` gives one value, which cannot fill %s; name one of its parts", field.Spelling())
	}
	return compileTemplate(source, b.wildcards)
}

func compileTemplate(source string, wildcards int) (*template.Template, error) {
	compiled, err := template.Captured(source, wildcards)
	switch {
	case err != nil:
		return nil, fmt.Errorf("`template`: %w", err)
	case compiled.Constant() || compiled.Holds("${"):
		return nil, errors.New("`template` takes $1 or ${1}, for what the pattern's first wildcard matched; use `value` for a constant, or `path` for the payload")
	}
	return compiled, nil
}

func (b *block) compileEach(field *msg.Field, s ruleSettings) (*block, error) {
	switch {
	case b.format != formatJSON:
		return nil, errors.New("`each` needs format json")
	case field.Shape == msg.Single:
		return nil, fmt.Errorf("`each` fills an array, not %s", field.Spelling())
	}
	each := &block{format: formatJSON, wildcards: b.wildcards, field: elementOf(field)}
	if err := each.compile(s.fields, s.when); err != nil {
		return nil, err
	}
	if !each.plan.mapped() {
		return nil, errors.New("`each` needs `fields`; for elements whose keys are the field names, give the array's path alone")
	}
	return each, nil
}

// convert makes a rule with its conversions and its constant, and no other source yet.
func (s ruleSettings) convert(field *msg.Field) (r *rule, err error) {
	r = &rule{optional: s.optional, constant: payload.Constant(s.value), fromPolicy: conversion{yaw: s.turns}}
	if given(s.fallback) {
		r.constant = payload.Constant(s.fallback)
	}
	r.fromPolicy.zone, err = loadZone(s.zone)
	if err != nil {
		return nil, err
	}
	r.fromPayload = r.fromPolicy
	r.fromPayload.spell = true
	if s.scale != nil {
		r.fromPayload.scale = scale(*s.scale)
	}
	if given(s.lookup) {
		r.fromPayload.results = &r.fromPolicy
		r.fromPayload.lookup, err = compileLookup(s.lookup, func(_ string, result payload.Value) error {
			return new(encoding).writeElement(field, result, &r.fromPolicy)
		})
		if err != nil {
			return nil, fmt.Errorf("`map`: %w", err)
		}
	}
	if r.constant.Exists() {
		return r, new(encoding).writeField(field, r.constant, &r.fromPolicy)
	}
	return r, nil
}

// loadZone returns nil for no name.
func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return nil, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" { // which would make the result depend on the host
		return nil, fmt.Errorf(`unknown zone %.100q; use an IANA name such as "Europe/Berlin" or "UTC"`, name)
	}
	return zone, nil
}

// checkSource refuses settings that do not go with the rule's source.
func (s ruleSettings) checkSource() error {
	var sources []string
	for name, set := range map[string]bool{
		"a path": s.path != "", "a `value`": given(s.value), "a `template`": s.template != "", "`each`": s.each != "", "`now`": s.now, "`counter`": s.counter,
	} {
		if set {
			sources = append(sources, name)
		}
	}
	slices.Sort(sources)
	slices.Reverse(sources)
	converts := s.scale != nil || given(s.lookup)
	switch {
	case len(sources) == 0:
		return errors.New("it needs a `path` or a `value`, a `template` or `each`")
	case len(sources) > 1:
		return fmt.Errorf("it has both %s and %s; keep one, and write a fallback with `optional` and `default`", sources[0], sources[1])
	case given(s.value) && (converts || s.optional || given(s.fallback)):
		return errors.New("a `value` takes no `scale`, `map`, `optional` or `default`")
	case (s.template != "" || s.now || s.counter) && s.optional:
		return fmt.Errorf("%s is never missing, so it takes no `optional`", sources[0])
	case (s.now || s.counter) && given(s.lookup), s.counter && s.scale != nil:
		return fmt.Errorf("%s takes no `map`, and only `now` a `scale`", sources[0])
	case s.each != "" && (converts || s.turns || s.zone != ""):
		return errors.New("`each` takes no `scale`, `map`, `yaw` or `zone`; put them in its `fields`")
	case s.each == "" && (given(s.fields) || given(s.when)):
		return errors.New("`fields` and `when` stand beside `each`, or on the output")
	case given(s.fallback) && !s.optional:
		return errors.New("`default` needs \"optional\": true")
	}
	return nil
}

// checkConversion refuses conversions that contradict each other or the field's type.
func (s ruleSettings) checkConversion(field *msg.Field) error {
	numeric := field.Kind.Integer() || field.Kind.Float() || field.TypeName == timeType || field.TypeName == durationType
	switch {
	case s.scale != nil && given(s.lookup):
		return errors.New("it has both `scale` and `map`; put the scaled numbers in the map")
	case s.scale != nil && *s.scale == 0:
		return errors.New("`scale` must not be 0")
	case s.scale != nil && !numeric && !s.turns:
		return fmt.Errorf("`scale` is for numbers, times and angles, not for %s", field.Spelling())
	case s.zone != "" && field.TypeName != timeType:
		return fmt.Errorf("`zone` is for builtin_interfaces/Time, not for %s", field.Spelling())
	case s.turns && field.TypeName != quaternionType:
		return fmt.Errorf("`yaw` is for geometry_msgs/Quaternion, not for %s", field.Spelling())
	}
	return nil
}
