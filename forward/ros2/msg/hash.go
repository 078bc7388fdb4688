package msg

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

const (
	shapeStep         = 48 // between the type ids of T, T[N], T[<=N] and T[]
	boundedStringStep = 4  // from string to string<=N, and likewise for wstring
)

// Hash returns the RIHS01 hash of a resolved type. The spacing of the hashed JSON is part of
// the standard, so no JSON encoder can write it.
func (t *Type) Hash() string {
	var referenced []string
	for _, inner := range t.Referenced() {
		referenced = append(referenced, inner.description())
	}
	line := fmt.Appendf(nil, `{"type_description": %s, "referenced_type_descriptions": [%s]}`,
		t.description(), strings.Join(referenced, ", "))
	return fmt.Sprintf("RIHS01_%x", sha256.Sum256(line))
}

func (t *Type) description() string {
	fields := t.Fields
	if len(fields) == 0 {
		fields = []Field{{Name: "structure_needs_at_least_one_member", Kind: Uint8}}
	}
	described := make([]string, len(fields))
	for i, field := range fields {
		typeID := kinds[field.Kind].typeID + shapeStep*int(field.Shape)
		if field.StringBound > 0 {
			typeID += boundedStringStep
		}
		described[i] = fmt.Sprintf(
			`{"name": %q, "type": {"type_id": %d, "capacity": %d, "string_capacity": %d, "nested_type_name": %q}}`,
			field.Name, typeID, field.Length, field.StringBound, field.TypeName)
	}
	return fmt.Sprintf(`{"type_name": %q, "fields": [%s]}`, t.Name, strings.Join(described, ", "))
}
