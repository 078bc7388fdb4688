package cdr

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

type entry struct {
	key string
	raw []byte
}

// entries lists a policy's JSON object in order. Unlike encoding/json it refuses a repeated key,
// of which one would be ignored. An absent object has no entries.
func entries(raw []byte) ([]entry, error) {
	object := constant(raw)
	if object.kind == kindMissing {
		return nil, nil
	}
	if object.kind != kindObject || !json.Valid(raw) {
		return nil, fmt.Errorf("%s is not an object", object)
	}
	var list []entry
	err := eachItem(object.data, func(key, member []byte) error {
		if len(list) == MaxEntries {
			return fmt.Errorf("it has more than %d keys", MaxEntries)
		}
		if slices.ContainsFunc(list, func(e entry) bool { return e.key == string(key) }) {
			return repeatedKey(key)
		}
		list = append(list, entry{string(key), member})
		return nil
	})
	return list, err
}

// Settings decodes a policy's JSON object into the targets, which are pointers by key.
// It refuses an unknown key and names the nearest known one.
func Settings(raw []byte, targets map[string]any) error {
	list, err := entries(raw)
	if err != nil {
		return err
	}
	for _, setting := range list {
		target, known := targets[setting.key]
		if !known {
			return fmt.Errorf("unknown key %.100q; %s", setting.key, text.Suggest(setting.key, slices.Sorted(maps.Keys(targets))))
		}
		var wrongType *json.UnmarshalTypeError
		if err := json.Unmarshal(setting.raw, target); errors.As(err, &wrongType) {
			return fmt.Errorf("`%s` takes a %s, not %s", setting.key, strings.Replace(wrongType.Type.String(), "float64", "number", 1), constant(setting.raw))
		} else if err != nil {
			return err
		}
	}
	return nil
}
