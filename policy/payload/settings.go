package payload

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
)

// MaxEntries limits the keys of `fields`, `when` and `map`.
const MaxEntries = 1024

// Entry is one member of a policy's JSON object.
type Entry struct {
	Key string
	Raw []byte
}

// Entries lists a policy's JSON object in order. Unlike encoding/json it refuses a repeated key,
// of which one would be ignored. An absent object has no entries.
func Entries(raw []byte) ([]Entry, error) {
	object := Constant(raw)
	if !object.Exists() {
		return nil, nil
	}
	if object.Kind != Object || !json.Valid(raw) {
		return nil, fmt.Errorf("%s is not an object", object)
	}
	var list []Entry
	for members := new(Reader).Items(object); members.Next(); {
		if len(list) == MaxEntries {
			return nil, fmt.Errorf("it has more than %d keys", MaxEntries)
		}
		if slices.ContainsFunc(list, func(e Entry) bool { return e.Key == members.Key }) {
			return nil, RepeatedKey(members.Key)
		}
		list = append(list, Entry{strings.Clone(members.Key), members.Raw})
	}
	return list, nil
}

// Settings decodes a policy's JSON object into the targets, which are pointers by key.
// It refuses an unknown key and names the nearest known one.
func Settings(raw []byte, targets map[string]any) error {
	list, err := Entries(raw)
	if err != nil {
		return err
	}
	for _, setting := range list {
		target, known := targets[setting.Key]
		if !known {
			return fmt.Errorf("unknown key %.100q; %s", setting.Key, text.Suggest(setting.Key, slices.Sorted(maps.Keys(targets))))
		}
		var wrongType *json.UnmarshalTypeError
		if err := json.Unmarshal(setting.Raw, target); errors.As(err, &wrongType) {
			return fmt.Errorf("`%s` takes a %s, not %s", setting.Key, strings.Replace(wrongType.Type.String(), "float64", "number", 1), Constant(setting.Raw))
		} else if err != nil {
			return err
		}
	}
	return nil
}
