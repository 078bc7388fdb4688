package payload

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// ErrFiltered means that a payload does not meet a `when`.
var ErrFiltered = errors.New("the payload does not meet `when`")

// When is the conditions of a `when`, all of which must hold.
type When []condition

type condition struct {
	path            Path
	allowed         []Value
	absent, present bool  // no value meets it, or any does
	unmet           error // made once, so that filtering allocates nothing
}

// CompileWhen checks a `when`. It has add compile each path, so that the caller can read others in the same pass.
func CompileWhen(raw []byte, add func(path string) (Path, error)) (When, error) {
	list, err := Entries(raw)
	if err != nil {
		return nil, err
	}
	var when When
	for _, entry := range list {
		path, err := add(entry.Key)
		if err != nil {
			return nil, err
		}
		c := condition{path: path}
		if err := c.compile(entry.Raw); err != nil {
			return nil, fmt.Errorf("%.100q: %w", entry.Key, err)
		}
		when = append(when, c)
	}
	return when, nil
}

func (c *condition) compile(raw json.RawMessage) error {
	choices := []json.RawMessage{raw}
	if Constant(raw).Kind == Array {
		choices = nil
		if err := json.Unmarshal(raw, &choices); err != nil || len(choices) == 0 || len(choices) > MaxEntries {
			return fmt.Errorf("a list must have from 1 to %d values", MaxEntries)
		}
	}
	var wanted []string
	for _, choice := range choices {
		want := Constant(choice)
		var exists *bool
		switch {
		case want.Scalar():
			c.allowed, wanted = append(c.allowed, want), append(wanted, want.String())
		case want.Kind != Null && (Settings(choice, map[string]any{"exists": &exists}) != nil || exists == nil):
			return fmt.Errorf(`%s cannot be compared; give a string, number, bool, null or {"exists": true}, or a list of them`, want)
		case exists != nil && *exists:
			c.present, wanted = true, append(wanted, "present")
		default:
			c.absent, wanted = true, append(wanted, "absent")
		}
	}
	c.unmet = fmt.Errorf("%w: %.100q must be %.200s", ErrFiltered, c.path.Text, strings.Join(wanted, " or "))
	return nil
}

// Check returns nil, or an ErrFiltered that names the first condition which the values miss.
func (w When) Check(values Values) error {
	return w.CheckBy(func(position int) Value { return values.At(w[position].path) })
}

// CheckBy is Check for values that are not JSON. It asks for them by the order in which their paths were added.
func (w When) CheckBy(at func(position int) Value) error {
	for i := range w {
		if !w[i].met(at(i)) {
			return w[i].unmet
		}
	}
	return nil
}

func (c *condition) met(got Value) bool {
	if !got.Exists() {
		return c.absent
	}
	return c.present || slices.ContainsFunc(c.allowed, got.Equals)
}

// Filter is a `when` on its own, for payloads of any format. It is safe for concurrent use.
type Filter struct {
	paths Paths
	when  When
}

// CompileFilter checks a `when`. It returns nil for one that every payload meets.
func CompileFilter(raw []byte) (*Filter, error) {
	f := new(Filter)
	when, err := CompileWhen(raw, f.paths.Add)
	if len(when) == 0 {
		return nil, err
	}
	f.when = when
	return f, nil
}

var readers = sync.Pool{New: func() any { return new(Reader) }}

// Check returns nil, an ErrFiltered, or why the payload cannot be read.
func (f *Filter) Check(data []byte) error {
	reader := readers.Get().(*Reader)
	defer readers.Put(reader)
	defer reader.Reset()
	values, err := reader.Any(&f.paths, data)
	if err != nil {
		return err
	}
	return f.when.Check(values)
}
