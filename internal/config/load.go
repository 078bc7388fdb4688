package config

import (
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

// Override is one setting given outside the file.
type Override struct {
	Origin string // the flag or variable, for messages
	Path   string // such as bridges.0.server
	Value  any    // a string, or a list of them
}

type loader struct {
	config Config
	file   string
}

// Load reads the file, if one is named, then the environment, then the flags. Later ones win.
func Load(file string, environment []string, flags ...Override) (*Config, error) {
	l := &loader{file: file}
	l.config.setDefaults()
	l.config.origins = map[string]string{}
	if file != "" {
		if err := l.readFile(); err != nil {
			return nil, err
		}
	}
	variables, err := readEnvironment(environment)
	if err != nil {
		return nil, err
	}
	for _, override := range append(variables, flags...) {
		if err := l.override(override); err != nil {
			return nil, err
		}
	}
	if f := l.config.finish(file); f != nil {
		return nil, l.config.Blame(f.path, f.err)
	}
	return &l.config, nil
}

func (l *loader) readFile() error {
	data, err := text.ReadFile(l.file, maxFileBytes)
	if err != nil {
		return fmt.Errorf("cannot read the configuration: %w", err)
	}
	var tree map[string]any
	if err := toml.Unmarshal(data, &tree); err != nil {
		place := l.file
		if syntax := (*toml.DecodeError)(nil); errors.As(err, &syntax) {
			line, _ := syntax.Position()
			place += ":" + strconv.Itoa(line)
		}
		return fmt.Errorf(`%s: not valid TOML (%s): write each setting once, as key = "value", with plain spaces and text in straight quotes`,
			place, strings.TrimPrefix(err.Error(), "toml: "))
	}
	l.locate(data)
	if f := assign(reflect.ValueOf(&l.config).Elem(), tree, "", filepath.Dir(l.file)); f != nil {
		return l.config.Blame(f.path, f.err)
	}
	return nil
}

// locate records the line of each key and section of a valid document.
func (l *loader) locate(data []byte) {
	var parser unstable.Parser
	parser.Reset(data)
	section, lengths := "", map[string]int{}
	line, counted := 1, uint32(0)
	for parser.NextExpression() {
		expression := parser.Expression()
		path := ""
		if expression.Kind == unstable.KeyValue {
			path = section
		}
		for keys := expression.Key(); keys.Next(); {
			offset := keys.Node().Raw.Offset
			line, counted = line+strings.Count(string(data[counted:offset]), "\n"), offset
			path = join(path, strings.ToLower(strings.TrimSpace(string(keys.Node().Data))))
			if expression.Kind == unstable.ArrayTable && keys.IsLast() {
				l.note(path, line)
				lengths[path]++
			}
			if lengths[path] > 0 {
				path = join(path, strconv.Itoa(lengths[path]-1))
			}
			l.note(path, line)
		}
		if expression.Kind != unstable.KeyValue {
			section = path
		}
	}
}

func (l *loader) note(path string, line int) {
	if l.config.origins[path] == "" {
		l.config.origins[path] = l.file + ":" + strconv.Itoa(line)
	}
}

func (l *loader) override(o Override) error {
	value := o.Value
	for _, name := range slices.Backward(strings.Split(o.Path, ".")) {
		if position, err := strconv.Atoi(name); err == nil {
			value = element{position, value}
		} else {
			value = map[string]any{name: value}
		}
	}
	l.config.origins[o.Path] = o.Origin
	if f := assign(reflect.ValueOf(&l.config).Elem(), value, "", "."); f != nil {
		return fmt.Errorf("%s: %w", o.Origin, f.err)
	}
	return nil
}

var position = regexp.MustCompile(`\.\d+`)

// Blame puts in front of an error the setting at a path, such as bridges.0.server, and where it was set.
func (c *Config) Blame(path string, err error) error {
	name := position.ReplaceAllString(path, "")
	for ; path != ""; path = path[:max(0, strings.LastIndex(path, "."))] {
		if origin := c.origins[path]; origin != "" {
			return fmt.Errorf("%s: %s: %w", origin, name, err)
		}
	}
	return fmt.Errorf("%s: %w", name, err)
}
