package config

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Override is one setting given outside the file.
type Override struct {
	Origin string // the flag or variable, for messages
	Path   string // such as bridges.0.server
	Value  any    // a string, or a list of them
}

type loader struct{ config Config }

// Load reads the file, if one is named, then the environment, then the flags. Later ones win.
func Load(file string, environment []string, flags ...Override) (*Config, error) {
	l := new(loader)
	l.config.setDefaults()
	l.config.origins = map[string]string{}
	if file != "" {
		origins, err := Decode("configuration", file, &l.config)
		if err != nil {
			return nil, err
		}
		l.config.origins = origins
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

// Blame puts in front of an error the setting at a path, such as bridges.0.server, and where it was set.
func (c *Config) Blame(path string, err error) error { return Origins(c.origins).Blame(path, err) }
