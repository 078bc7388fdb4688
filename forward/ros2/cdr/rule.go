package cdr

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
)

// rule is one entry of `fields`.
type rule struct {
	path        string // "" for a `value`
	slot        int
	optional    bool
	constant    value // the `value` or the `default`
	fromPayload conversion
	fromPolicy  conversion // constants are in the field's own units
}

// conversion is what happens to a value on its way into a field.
type conversion struct {
	scale  scale
	lookup *lookup
	zone   *time.Location
	yaw    bool
	spell  bool // a number or a bool may fill a string
}

var asIs conversion

// ruleSettings is a rule as a policy writes it.
type ruleSettings struct {
	path, zone                   string
	scale                        *float64
	optional                     bool
	value, fallback, lookup, yaw json.RawMessage
}

func parseRule(raw []byte) (ruleSettings, error) {
	var s ruleSettings
	switch v := constant(raw); v.kind {
	case kindString:
		s.path = string(v.data)
		return s, nil
	case kindObject:
		err := Settings(raw, map[string]any{
			"path": &s.path, "value": &s.value, "scale": &s.scale, "map": &s.lookup,
			"optional": &s.optional, "default": &s.fallback, "zone": &s.zone, "yaw": &s.yaw,
		})
		return s, err
	default:
		return s, fmt.Errorf(`%s is not a path; a constant is written {"value": ...}`, v)
	}
}

func given(raw []byte) bool { return constant(raw).kind != kindMissing }

// compileRule checks everything about a rule that can be known before a payload comes.
func compileRule(field *msg.Field, raw []byte) (*rule, error) {
	s, err := parseRule(raw)
	if err != nil {
		return nil, err
	}
	r := &rule{path: s.path, optional: s.optional, constant: constant(s.value)}
	switch yaw := constant(s.yaw); {
	case yaw.kind == kindString && s.path == "":
		r.path, r.fromPolicy.yaw = string(yaw.data), true
	case yaw.kind == kindBool:
		r.fromPolicy.yaw = yaw.data[0] == 't'
	case yaw.kind != kindMissing:
		return nil, errors.New("`yaw` takes the path of an angle, or true beside `path` or `value`")
	}
	if err := s.check(field, r); err != nil {
		return nil, err
	}
	if given(s.fallback) {
		r.constant = constant(s.fallback)
	}
	if s.zone != "" {
		// "Local" would make the result depend on the host.
		r.fromPolicy.zone, err = time.LoadLocation(s.zone)
		if err != nil || s.zone == "Local" {
			return nil, fmt.Errorf(`unknown zone %.100q; use an IANA name such as "Europe/Berlin" or "UTC"`, s.zone)
		}
	}
	r.fromPayload = r.fromPolicy
	r.fromPayload.spell = true
	if s.scale != nil {
		r.fromPayload.scale = scale(*s.scale)
	}
	if given(s.lookup) {
		r.fromPayload.lookup, err = compileLookup(field, s.lookup, &r.fromPolicy)
		if err != nil {
			return nil, fmt.Errorf("`map`: %w", err)
		}
	}
	if r.constant.kind != kindMissing {
		return r, new(encoding).writeField(field, r.constant, &r.fromPolicy)
	}
	return r, nil
}

// check refuses settings that contradict each other or the field's type.
func (s ruleSettings) check(field *msg.Field, r *rule) error {
	yaw := r.fromPolicy.yaw
	numeric := field.Kind.Integer() || field.Kind.Float() || field.TypeName == timeType || field.TypeName == durationType
	switch {
	case r.path == "" && !given(s.value):
		return errors.New("it needs a `path` or a `value`")
	case r.path != "" && given(s.value):
		return errors.New("it has both a path and a `value`; a fallback is written with `optional` and `default`")
	case r.path == "" && (s.scale != nil || given(s.lookup) || s.optional || given(s.fallback)):
		return errors.New("a `value` takes no `scale`, `map`, `optional` or `default`")
	case given(s.fallback) && !s.optional:
		return errors.New("`default` needs \"optional\": true")
	case s.scale != nil && given(s.lookup):
		return errors.New("it has both `scale` and `map`; put the scaled numbers in the map")
	case s.scale != nil && *s.scale == 0:
		return errors.New("`scale` must not be 0")
	case s.scale != nil && !numeric && !yaw:
		return fmt.Errorf("`scale` is for numbers, times and angles, not for %s", field.Spelling())
	case s.zone != "" && field.TypeName != timeType:
		return fmt.Errorf("`zone` is for builtin_interfaces/Time, not for %s", field.Spelling())
	case yaw && field.TypeName != quaternionType:
		return fmt.Errorf("`yaw` is for geometry_msgs/Quaternion, not for %s", field.Spelling())
	}
	return nil
}

// lookup is a `map`.
type lookup struct {
	byWord  map[string]value
	numbers []value // the keys that are numbers, which 1.0 matches as well as 1
	listed  string
	results *conversion
}

func compileLookup(field *msg.Field, raw []byte, results *conversion) (*lookup, error) {
	list, err := entries(raw)
	if err != nil {
		return nil, err
	}
	if len(list) == 0 {
		return nil, errors.New("it is empty, so no value could fit")
	}
	l := &lookup{byWord: map[string]value{}, results: results}
	var keys []string
	for _, pair := range list {
		result := constant(pair.raw)
		if err := new(encoding).writeElement(field, result, results); err != nil {
			return nil, fmt.Errorf("for %.40q, %w", pair.key, err)
		}
		l.byWord[pair.key] = result
		if decimal(pair.key) {
			l.numbers = append(l.numbers, value{kindNumber, []byte(pair.key)})
		}
		keys = append(keys, fmt.Sprintf("%.40q", pair.key))
	}
	if len(keys) > 8 {
		keys = append(keys[:8], "...")
	}
	l.listed = strings.Join(keys, ", ")
	return l, nil
}

func (l *lookup) translate(v value) (value, error) {
	if result, listed := l.byWord[string(v.word())]; listed && v.scalar() {
		return result, nil
	}
	for _, key := range l.numbers {
		if v.kind != kindString && v.equals(key) {
			return l.byWord[string(key.data)], nil
		}
	}
	return value{}, fmt.Errorf("%s is not in `map`, which has %s", v, l.listed)
}

// condition is one entry of `when`.
type condition struct {
	slot    int
	allowed []value
}

func compileCondition(slot int, raw json.RawMessage) (condition, error) {
	choices := []json.RawMessage{raw}
	if constant(raw).kind == kindArray {
		choices = nil
		if err := json.Unmarshal(raw, &choices); err != nil || len(choices) == 0 || len(choices) > MaxEntries {
			return condition{}, fmt.Errorf("a list must have from 1 to %d values", MaxEntries)
		}
	}
	c := condition{slot: slot}
	for _, choice := range choices {
		want := constant(choice)
		if !want.scalar() && want.kind != kindMissing {
			return condition{}, fmt.Errorf("%s cannot be compared; give a string, number, bool or null, or a list of them", want)
		}
		c.allowed = append(c.allowed, want)
	}
	return c, nil
}

func (c *condition) met(e *encoding) bool {
	got := e.at(c.slot)
	for _, want := range c.allowed {
		if want.kind == kindMissing && got.kind == kindMissing || want.kind != kindMissing && got.equals(want) {
			return true
		}
	}
	return false
}
