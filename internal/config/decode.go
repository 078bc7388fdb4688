package config

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/sluice-bridge/sluice/internal/text"
)

const maxFileBytes = 8 << 20

// ValueUnmarshaler is a setting that reads its TOML value itself, whatever its shape.
type ValueUnmarshaler interface{ UnmarshalValue(value any) error }

// Single marks a section of which one may stand in place of a list.
type Single interface{ MayStandAlone() }

// Origins is where each setting came from, by a path such as bridges.0.server.
type Origins map[string]string

// Decode reads a TOML file into the struct that a pointer gives, by its fields' toml tags. What names the file in errors.
func Decode(what, file string, into any) (Origins, error) {
	data, err := text.ReadFile(file, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read the %s: %w", what, err)
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")) // or a string of several lines would differ on Windows
	var tree map[string]any
	if err := toml.Unmarshal(data, &tree); err != nil {
		place := file
		if syntax, found := errors.AsType[*toml.DecodeError](err); found {
			line, _ := syntax.Position()
			place += ":" + strconv.Itoa(line)
		}
		return nil, fmt.Errorf(`%s: not valid TOML (%s): write each setting once, as key = "value", with plain spaces and text in straight quotes`,
			place, strings.TrimPrefix(err.Error(), "toml: "))
	}
	origins, root := locate(file, data), reflect.ValueOf(into).Elem()
	f := assign(root, tree, "", filepath.Dir(file))
	if f == nil {
		return origins, nil
	}
	if unknown, found := errors.AsType[unknownKey](f.err); found {
		f.err = unknown.explain(keysOf(root.Type(), ""))
	}
	return nil, origins.Blame(f.path, f.err)
}

// A locator records the line of each key and section of a valid document.
type locator struct {
	Origins
	file    string
	breaks  []uint32       // the offset of each line's end
	lengths map[string]int // of the lists of sections so far
}

func locate(file string, data []byte) Origins {
	l := locator{Origins: Origins{}, file: file, lengths: map[string]int{}}
	for offset, b := range data {
		if b == '\n' {
			l.breaks = append(l.breaks, uint32(offset))
		}
	}
	var parser unstable.Parser
	parser.Reset(data)
	for section := ""; parser.NextExpression(); {
		if expression := parser.Expression(); expression.Kind == unstable.KeyValue {
			l.value(expression.Value(), l.key(expression, section))
		} else {
			section = l.key(expression, "")
		}
	}
	return l.Origins
}

// key notes each part of an expression's key, and returns its path.
func (l locator) key(expression *unstable.Node, path string) string {
	for keys := expression.Key(); keys.Next(); {
		line, _ := slices.BinarySearch(l.breaks, keys.Node().Raw.Offset)
		place := l.file + ":" + strconv.Itoa(line+1)
		l.note(path, place) // a table inside a list has no key of its own
		path = join(path, strings.ToLower(strings.TrimSpace(string(keys.Node().Data))))
		if expression.Kind == unstable.ArrayTable && keys.IsLast() {
			l.note(path, place)
			l.lengths[path]++
		}
		if l.lengths[path] > 0 {
			path = join(path, strconv.Itoa(l.lengths[path]-1))
		}
		l.note(path, place)
	}
	return path
}

func (l locator) value(value *unstable.Node, path string) {
	for children, position := value.Children(), 0; children.Next(); position++ {
		if child := children.Node(); child.Kind == unstable.KeyValue {
			l.value(child.Value(), l.key(child, path))
		} else {
			l.value(child, join(path, strconv.Itoa(position)))
		}
	}
}

func (l locator) note(path, place string) {
	if l.Origins[path] == "" {
		l.Origins[path] = place
	}
}

// Of returns where the setting at a path was set, or else the nearest section around it, or "".
func (o Origins) Of(path string) string {
	for ; path != ""; path = path[:max(0, strings.LastIndex(path, "."))] {
		if origin := o[path]; origin != "" {
			return origin
		}
	}
	return ""
}

var position = regexp.MustCompile(`\.\d+`)

// Blame puts in front of an error the setting at a path, and where it was set.
func (o Origins) Blame(path string, err error) error {
	name := position.ReplaceAllString(path, "")
	if origin := o.Of(path); origin != "" {
		return fmt.Errorf("%s: %s: %w", origin, name, err)
	}
	return fmt.Errorf("%s: %w", name, err)
}
