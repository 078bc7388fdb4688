package cdr

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// writeObject appends a message from JSON whose keys are its field names.
func (e *encoding) writeObject(t *msg.Type, object payload.Value) error {
	if len(t.Fields) == 0 && (!e.strict || !new(e.reader.Items(object)).Next()) {
		e.filled++
		e.writeBits(1, 0)
		return nil
	}
	members := e.reader.Slots(len(t.Fields))
	if err := e.findMembers(t, object, members); err != nil {
		return err
	}
	for i := range t.Fields {
		field := &t.Fields[i]
		var err error
		if members[i] == nil {
			err = e.writeDefault(field, 0)
		} else {
			err = e.writeField(field, e.reader.Value(members[i]), &asIs)
		}
		if err != nil {
			return within(field.Name, err)
		}
	}
	e.reader.Release(members)
	return nil
}

// findMembers leaves the raw JSON for each field of t in members. It refuses an object whose gaps are no
// wish for defaults, such as {"lat": 1} for a Point, or {"Linear": {}, "angular": {}} for a Twist.
func (e *encoding) findMembers(t *msg.Type, object payload.Value, members [][]byte) error {
	known, unknown := 0, 0
	for items := e.reader.Items(object); items.Next(); {
		switch i := t.Index(items.Key); {
		case len(t.Fields) == 0:
			return fmt.Errorf("%s has no fields; write {}", t.Name)
		case i < 0 && e.strict:
			return fmt.Errorf("%s has no field %.100q; %s", t.Name, items.Key, text.Suggest(items.Key, t.FieldNames()))
		case i < 0:
			unknown++
		case members[i] == nil:
			members[i] = items.Raw
			known++
		case !bytes.Equal(members[i], items.Raw):
			return payload.RepeatedKey(t.Fields[i].Name)
		}
	}
	if unknown > 0 && known < len(members) {
		if err := e.findStrayKey(t, object, members); err != nil {
			return err
		}
	}
	if known == 0 && unknown > 0 {
		return errFillsNothing(t)
	}
	if name := keystone(t); known > 0 && name != "" && t.Index(name) >= 0 && members[t.Index(name)] == nil {
		return within(name, fmt.Errorf("it is missing, and the other parts of a %s mean nothing without it", t.Name))
	}
	return nil
}

// findStrayKey refuses an unknown key that may be meant for a field which has no value.
func (e *encoding) findStrayKey(t *msg.Type, object payload.Value, members [][]byte) error {
	for items := e.reader.Items(object); items.Next(); {
		if t.Index(items.Key) >= 0 {
			continue
		}
		for i := range t.Fields {
			if name := t.Fields[i].Name; members[i] == nil && payload.Resembles(items.Key, name) {
				return within(name, fmt.Errorf("it is missing, but there is a key %.100q; correct that, or map the payload with `fields`", items.Key))
			}
		}
	}
	return nil
}

// keystone names the field whose default would turn the rest of a type into another rotation or another time.
func keystone(t *msg.Type) string {
	switch t.Name {
	case quaternionType:
		return "w"
	case timeType:
		return "sec"
	}
	return ""
}

func errFillsNothing(t *msg.Type) error {
	return errors.New("the payload fills no field of " + t.Name + ", which has " + strings.Join(t.FieldNames(), ", "))
}
