// Package typescript declares in TypeScript what encoding/json makes of Go types.
//
// It works by reflection, so it also sees unexported types and those of other packages.
package typescript

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Module describes one TypeScript file.
type Module struct {
	// Interfaces holds a value of each struct to declare, by its TypeScript name.
	// A struct that these only refer to is declared too, under its Go name.
	Interfaces map[string]any
	// Aliases holds the types that are not derived from their Go kind: string enums, and those with a MarshalJSON.
	Aliases map[string]Alias
	// Fields narrows single fields, such as "Policy.id", to a type. That makes the field required.
	Fields map[string]string
}

// Alias is the TypeScript definition of the Go type that Of has.
type Alias struct {
	Of         any
	Definition string
}

// Union returns the alias of a string enum.
func Union[T ~string](values ...T) Alias {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(string(value))
	}
	return Alias{T(""), strings.Join(quoted, " | ")}
}

type generator struct {
	names        map[reflect.Type]string
	declarations map[string]string // by name
	unusedFields map[string]string
	problems     []error
}

// Generate returns the module's declarations in the order of their names, formatted as Prettier would.
func (m Module) Generate() (string, error) {
	g := generator{
		names:        map[reflect.Type]string{reflect.TypeFor[time.Time](): "string", reflect.TypeFor[json.RawMessage](): "unknown"},
		declarations: map[string]string{}, unusedFields: maps.Clone(m.Fields),
	}
	for name, alias := range m.Aliases {
		g.name(reflect.TypeOf(alias.Of), name)
		g.declarations[name] = fmt.Sprintf("export type %s = %s;\n", name, alias.Definition)
	}
	for name, value := range m.Interfaces {
		g.name(reflect.TypeOf(value), name)
	}
	for _, value := range m.Interfaces {
		g.declare(reflect.TypeOf(value))
	}
	for field := range g.unusedFields {
		g.failf("the field %s does not exist: remove it from Fields", field)
	}
	var ordered []string
	for _, name := range slices.Sorted(maps.Keys(g.declarations)) {
		ordered = append(ordered, g.declarations[name])
	}
	return strings.Join(ordered, "\n"), errors.Join(g.problems...)
}

func (g *generator) failf(format string, args ...any) {
	g.problems = append(g.problems, fmt.Errorf(format, args...))
}

func (g *generator) name(t reflect.Type, name string) {
	if slices.Contains(slices.Collect(maps.Values(g.names)), name) {
		g.failf("two types are called %s: give %v another name in Interfaces", name, t)
	}
	g.names[t] = name
}

func (g *generator) declare(t reflect.Type) {
	name := g.names[t]
	g.declarations[name] = fmt.Sprintf("export interface %s {\n  %s;\n}\n", name, strings.Join(g.fields(name, t), ";\n  "))
}

// fields lists a struct's fields, with those of embedded structs in their place.
func (g *generator) fields(owner string, t reflect.Type) (fields []string) {
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		key, options, _ := strings.Cut(tag, ",")
		key = cmp.Or(key, field.Name)
		path := owner + "." + key
		switch narrowed := g.unusedFields[path]; {
		case field.Anonymous && tag == "":
			fields = append(fields, g.fields(owner, field.Type)...)
		case !field.IsExported() || tag == "-":
		case narrowed != "":
			delete(g.unusedFields, path)
			fields = append(fields, key+": "+narrowed)
		case strings.Contains(options, "omit"):
			fields = append(fields, key+"?: "+strings.TrimSuffix(g.typeOf(field.Type), " | null"))
		default:
			fields = append(fields, key+": "+g.typeOf(field.Type))
		}
	}
	return fields
}

// typeOf takes slices and maps never to be nil. Where one can be, an alias or Fields has to say so.
func (g *generator) typeOf(t reflect.Type) string {
	if name, known := g.names[t]; known {
		return name
	}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return g.typeOf(t.Elem()) + " | null"
	case t.Implements(reflect.TypeFor[json.Marshaler]()): // only an alias can say what it writes
	case kind == reflect.Bool:
		return "boolean"
	case kind >= reflect.Int && kind <= reflect.Float64:
		return "number"
	case kind == reflect.String, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "string"
	case kind == reflect.Interface:
		return "unknown"
	case kind == reflect.Slice:
		element := g.typeOf(t.Elem())
		if strings.Contains(element, " | ") {
			element = "(" + element + ")"
		}
		return element + "[]"
	case kind == reflect.Map:
		return "Record<string, " + g.typeOf(t.Elem()) + ">"
	case kind == reflect.Struct && t.Name() != "":
		g.name(t, strings.ToUpper(t.Name()[:1])+t.Name()[1:])
		g.declare(t)
		return g.names[t]
	}
	g.failf("the JSON of %v cannot be derived: add it to Aliases", t)
	return "never"
}
