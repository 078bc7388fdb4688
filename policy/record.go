package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/go-faster/jx"
)

// Record is a *Row, a *Rewrite or an *Access: what is saved, revised and undone as one.
type Record interface {
	json.Unmarshaler
	Kind() Kind
	Meta() *Stored
	// Name is what people call it.
	Name() string
	Check() error

	fields() []field
}

// Meta returns what the server sets.
func (s *Stored) Meta() *Stored { return s }

// Decode reads a record from valid JSON. What it cannot read makes the record's Check fail.
func Decode(kind Kind, text []byte) Record {
	var record Record = &Row{}
	switch kind {
	case KindRewrite:
		record = &Rewrite{}
	case KindAccess:
		record = &Access{}
	}
	_ = record.UnmarshalJSON(text)
	return record
}

// FieldNames lists the fields that users set.
func FieldNames(record Record) []string { return names(record.fields()) }

// textOf is a record's JSON with nothing lost, so one that could not be read is as it was written.
func textOf(record Record) ([]byte, error) {
	written := []byte(record.Meta().AsWritten)
	switch {
	case len(written) == 0:
		return json.Marshal(record)
	case !json.Valid(written):
		return nil, errors.New("as_written is not valid JSON: leave it out")
	}
	return written, nil
}

// Reread returns a copy of a record as a store would read it back, with its id and revision.
func Reread(record Record) (Record, error) {
	text, err := textOf(record)
	if err != nil {
		return nil, cmp.Or(record.Check(), err)
	}
	return inPlaceOf(record, text), nil
}

func inPlaceOf(record Record, text []byte) Record {
	read := Decode(record.Kind(), text)
	meta := read.Meta()
	*meta = Stored{ID: record.Meta().ID, Rev: record.Meta().Rev, Unreadable: meta.Unreadable, AsWritten: meta.AsWritten}
	return read
}

type member struct {
	key   string
	value json.RawMessage
}

// membersOf splits a valid JSON object, keeping its order and its repeats. Any other
// value counts as the record's first field, so that even that can be shown and switched off.
func membersOf(record Record, text []byte) (members []member) {
	err := jx.DecodeBytes(text).Obj(func(decoder *jx.Decoder, key string) error {
		value, err := decoder.Raw()
		members = append(members, member{key, bytes.TrimSpace(value)})
		return err
	})
	if err != nil {
		return []member{{record.fields()[0].name, text}}
	}
	return members
}

// Patched returns a copy of a record with the members of a JSON object set, or removed where they
// are null. The rest stays as it is, what could not be read included.
func Patched(record Record, patch json.RawMessage) (Record, error) {
	text, err := textOf(record)
	if err != nil {
		return nil, err
	}
	changes, changed := membersOf(record, patch), map[string]bool{}
	for _, change := range changes {
		changed[fieldName(change.key)] = true
	}
	kept := slices.DeleteFunc(membersOf(record, text), func(m member) bool { return changed[fieldName(m.key)] })
	var encoder jx.Encoder
	encoder.ObjStart()
	for _, m := range slices.Concat(kept, slices.DeleteFunc(changes, func(m member) bool { return isNull(m.value) })) {
		encoder.FieldStart(m.key)
		encoder.Raw(m.value)
	}
	encoder.ObjEnd()
	return inPlaceOf(record, encoder.Bytes()), nil
}

func isNull(value json.RawMessage) bool { return value == nil || string(value) == "null" }

// valuesOf returns what users set, by field. Where a record could not be read, that is what they wrote.
func valuesOf(record Record) map[string]json.RawMessage {
	values := map[string]json.RawMessage{}
	read, _ := json.Marshal(record)
	for _, text := range [][]byte{read, []byte(record.Meta().AsWritten)} {
		if len(text) == 0 {
			continue
		}
		for _, m := range membersOf(record, text) {
			if !isNull(m.value) {
				values[fieldName(m.key)] = m.value
			}
		}
	}
	for _, serverField := range new(Stored).serverFields() {
		delete(values, serverField.name)
	}
	return values
}

// defaultValues holds the valuesOf an empty record of each kind, which nobody may change.
var defaultValues = sync.OnceValue(func() map[Kind]map[string]json.RawMessage {
	values := map[Kind]map[string]json.RawMessage{}
	for _, kind := range []Kind{KindPolicy, KindRewrite, KindAccess} {
		values[kind] = valuesOf(Decode(kind, []byte("{}")))
	}
	return values
})

// Difference is one field that a step changes. A side is left out where the field is not set.
type Difference struct {
	Field  string          `json:"field"`
	Before json.RawMessage `json:"before,omitempty"`
	After  json.RawMessage `json:"after,omitempty"`
}

// Differences lists the fields that the step changes. For a record that is
// added or deleted, those are the ones that differ from their defaults.
func (s Step) Differences() []Difference {
	record := s.Record()
	side := func(side Record) map[string]json.RawMessage {
		if side == nil {
			return defaultValues()[record.Kind()]
		}
		return valuesOf(side)
	}
	before, after := side(s.Before), side(s.After)
	all := maps.Clone(before)
	maps.Copy(all, after)
	known := FieldNames(record)
	for _, name := range known {
		delete(all, name)
	}
	differences := []Difference{}
	for _, name := range append(known, slices.Sorted(maps.Keys(all))...) {
		difference := Difference{name, before[name], after[name]}
		switch {
		case sameValue(difference.Before, difference.After):
			continue
		case s.Before == nil:
			difference.Before = nil
		case s.After == nil:
			difference.After = nil
		}
		differences = append(differences, difference)
	}
	return differences
}

// sameValue compares by meaning, since a database gives JSON back with its keys in another order.
func sameValue(a, b json.RawMessage) bool {
	var x, y any
	return bytes.Equal(a, b) || json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
