package config

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
)

// A setting is a key of a section. The file, the variables and the flags all
// reach a Config through settings, so each has the same spellings and messages.
type setting struct {
	name   string
	field  string
	isPath bool
	isFile bool // the _file form of a secret
}

var secretType = reflect.TypeFor[Secret]()

func settingsOf(section reflect.Type) (all []setting) {
	for _, field := range reflect.VisibleFields(section) {
		name := field.Tag.Get("toml")
		if name == "" {
			continue
		}
		_, isPath := field.Tag.Lookup("path")
		all = append(all, setting{name: name, field: field.Name, isPath: isPath})
		if field.Type == secretType {
			all = append(all, setting{name: name + "_file", field: field.Name, isPath: true, isFile: true})
		}
	}
	return all
}

func isSection(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return t.Kind() == reflect.Struct && !pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) && !pointer.Implements(reflect.TypeFor[ValueUnmarshaler]())
}

// Keys lists every setting as a dotted path, with N for a position in a list.
func Keys() []string { return keysOf(reflect.TypeFor[Config](), "") }

func keysOf(t reflect.Type, path string) (keys []string) {
	switch {
	case t.Kind() == reflect.Pointer:
		return keysOf(t.Elem(), path)
	case t.Kind() == reflect.Slice && isSection(t.Elem()):
		return keysOf(t.Elem(), join(path, "N"))
	case !isSection(t):
		return []string{path}
	}
	for _, s := range settingsOf(t) {
		field, _ := t.FieldByName(s.field)
		keys = append(keys, keysOf(field.Type, join(path, s.name))...)
	}
	return keys
}

func join(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }

// A fault is what is wrong with the setting at a path, such as bridges.0.server.
type fault struct {
	path string
	err  error
}

func faultf(path, format string, args ...any) *fault {
	return &fault{path, fmt.Errorf(format, args...)}
}

// assign stores a decoded TOML value. Relative paths start at base.
func assign(into reflect.Value, value any, path, base string) *fault {
	switch t := into.Type(); {
	case t.Kind() == reflect.Pointer:
		if into.IsNil() {
			into.Set(reflect.New(t.Elem()))
		}
		return assign(into.Elem(), value, path, base)
	case t.Kind() == reflect.Slice && isSection(t.Elem()):
		return assignSections(into, value, path, base)
	case isSection(t):
		return assignSection(into, value, path, base)
	}
	if err := assignValue(into, value); err != nil {
		return &fault{path, err}
	}
	return nil
}

// element is a section of a list as a variable gives it: by its position.
type element struct {
	position int
	value    any
}

var errNoList = errors.New("it is a list of sections: head each with two pairs of brackets, [[like.this]]")

func assignSections(into reflect.Value, value any, path, base string) *fault {
	var elements []element
	switch value := value.(type) {
	case element:
		elements = append(elements, value)
	case []any:
		for i, each := range value {
			elements = append(elements, element{i, each})
		}
	case map[string]any:
		if into.Type().Elem().Implements(reflect.TypeFor[Single]()) {
			elements = append(elements, element{0, value})
			break
		}
		return &fault{path, errNoList}
	default:
		return &fault{path, errNoList}
	}
	for _, e := range elements {
		if e.position > into.Len() {
			return faultf(path, "number %d comes before number %d is set: count from 0, with no gap", e.position, into.Len())
		}
		if e.position == into.Len() {
			fresh := reflect.New(into.Type().Elem())
			if section, ok := fresh.Interface().(interface{ setDefaults() }); ok {
				section.setDefaults()
			}
			into.Set(reflect.Append(into, fresh.Elem()))
		}
		if f := assign(into.Index(e.position), e.value, join(path, strconv.Itoa(e.position)), base); f != nil {
			return f
		}
	}
	return nil
}

func assignSection(into reflect.Value, value any, path, base string) *fault {
	table, ok := value.(map[string]any)
	if !ok {
		return faultf(path, `it is a section: head it with one pair of brackets, [like.this], and put its keys below, or write {key = "value"}`)
	}
	settings := settingsOf(into.Type())
	given := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		name := strings.ToLower(strings.TrimSpace(key))
		at := join(path, name)
		i := slices.IndexFunc(settings, func(s setting) bool { return s.name == name })
		if i < 0 {
			return &fault{at, unknownKey{name, settings}}
		}
		s, field := settings[i], into.FieldByName(settings[i].field)
		if other := given[s.field]; other != "" {
			return faultf(at, "%s sets it too: keep one", other)
		}
		given[s.field] = key
		if s.isFile {
			field = reflect.New(reflect.TypeFor[string]()).Elem()
		}
		if f := assign(field, table[key], at, base); f != nil {
			return f
		}
		if s.isPath {
			resolve(field, base)
		}
		if s.isFile {
			into.FieldByName(s.field).Set(reflect.ValueOf(Secret{file: field.String()}))
		}
	}
	return nil
}

// unknownKey is a name that is none of its section's settings.
type unknownKey struct {
	name     string
	settings []setting
}

func (u unknownKey) Error() string { return u.explain(nil).Error() }

// explain may name another section, from among all the keys of the file.
func (u unknownKey) explain(keys []string) error {
	var known []string
	for _, s := range u.settings {
		known = append(known, s.name)
	}
	if text.Nearest(u.name, known) == "" {
		for _, key := range keys {
			if key == u.name {
				return errors.New("unknown key: it belongs at the top of the file, above the first section")
			}
			if section, found := strings.CutSuffix(key, "."+u.name); found {
				return fmt.Errorf("unknown key: it belongs in the section %s; here, %s", strings.ReplaceAll(section, ".N", ""), text.Choices(known))
			}
		}
	}
	return errors.New("unknown key: " + text.Suggest(u.name, known))
}

func resolve(field reflect.Value, base string) {
	if field.Kind() == reflect.Slice {
		for i := range field.Len() {
			resolve(field.Index(i), base)
		}
	} else if path := field.String(); path != "" && !filepath.IsAbs(path) {
		field.SetString(filepath.Join(base, path))
	}
}

func nested(value any) bool {
	switch value.(type) {
	case []any, map[string]any:
		return true
	}
	return false
}

func assignValue(into reflect.Value, value any) error {
	if custom, ok := into.Addr().Interface().(ValueUnmarshaler); ok {
		return custom.UnmarshalValue(value)
	}
	items, isList := value.([]any)
	if into.Kind() == reflect.Slice {
		if !isList && nested(value) {
			items = []any{value}
		}
		written, fromFlag := value.([]string)
		for _, item := range items {
			if nested(item) {
				return errors.New(`it is a list of plain values, such as ["a", "b"]`)
			}
			written = append(written, fmt.Sprint(item))
		}
		if !isList && !fromFlag {
			written = strings.Split(fmt.Sprint(value), ",")
		}
		list := []string{}
		for _, item := range written {
			item = strings.TrimSpace(item)
			if item != "" {
				list = append(list, item)
			}
		}
		into.Set(reflect.ValueOf(list))
		return nil
	}
	if nested(value) {
		return errors.New("it takes one value, not a list or a section")
	}
	if _, isText := value.(string); !isText && into.Type() == secretType { // TOML would read 1.50 as 1.5
		return errors.New("it is text: put it in quotes")
	}
	written := fmt.Sprint(value)
	if custom, ok := into.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return custom.UnmarshalText([]byte(written))
	}
	written = strings.TrimSpace(written)
	switch into.Kind() {
	case reflect.Bool:
		parsed, err := strconv.ParseBool(strings.ToLower(written))
		if err != nil {
			return fmt.Errorf("%q is neither true nor false", written)
		}
		into.SetBool(parsed)
	case reflect.Int:
		parsed, err := strconv.ParseInt(written, 10, 32)
		if err != nil {
			return fmt.Errorf("%q is not a whole number", written)
		}
		into.SetInt(parsed)
	case reflect.Float64:
		parsed, err := strconv.ParseFloat(written, 64)
		if err != nil {
			return fmt.Errorf("%q is not a number", written)
		}
		into.SetFloat(parsed)
	default:
		into.SetString(written)
	}
	return nil
}
