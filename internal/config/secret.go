package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
)

// Secret is a value that is given in place, or by the key's _file form. It never prints.
type Secret struct {
	value *string // a pointer, so that not even %#v shows it
	file  string
}

// NewSecret returns a secret that is given in place.
func NewSecret(value string) Secret {
	if value == "" {
		return Secret{}
	}
	return Secret{value: &value}
}

var variable = regexp.MustCompile(`\$\{ENV:(\w+)\}`)

// UnmarshalText replaces ${ENV:NAME} with that variable, as rmqtt does.
func (s *Secret) UnmarshalText(data []byte) (err error) {
	*s = NewSecret(variable.ReplaceAllStringFunc(string(data), func(reference string) string {
		name := variable.FindStringSubmatch(reference)[1]
		value, set := os.LookupEnv(name)
		if !set {
			err = fmt.Errorf("it refers to the variable %s, which is not set", name)
		}
		return value
	}))
	return err
}

// Set reports whether the secret was given.
func (s Secret) Set() bool { return s != Secret{} }

// Read returns the value, from the file as it is now. Spaces and line breaks around it there are not part of it.
func (s Secret) Read() (string, error) {
	if s.value != nil {
		return *s.value, nil
	}
	if s.file == "" {
		return "", nil
	}
	data, err := text.ReadFile(s.file, 64<<10)
	value := strings.TrimSpace(string(data))
	if err == nil && value == "" {
		err = fmt.Errorf("%s is empty: write the secret into it", s.file)
	}
	return value, err
}

func (Secret) String() string { return "(secret)" }
