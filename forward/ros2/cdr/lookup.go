package cdr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-bridge/sluice/policy/payload"
)

// lookup is a `map`.
type lookup struct {
	byWord  map[string]payload.Value
	numbers []payload.Value // the keys that are numbers, which 1.0 matches as well as 1
	listed  string
}

func compileLookup(raw []byte, check func(key string, result payload.Value) error) (*lookup, error) {
	list, err := payload.Entries(raw)
	if err != nil {
		return nil, err
	}
	if len(list) == 0 {
		return nil, errors.New("it is empty, so no value could fit")
	}
	l := &lookup{byWord: map[string]payload.Value{}}
	var keys []string
	for _, pair := range list {
		result := payload.Constant(pair.Raw)
		if err := check(pair.Key, result); err != nil {
			return nil, fmt.Errorf("for %.40q, %w", pair.Key, err)
		}
		l.byWord[pair.Key] = result
		if payload.Decimal(pair.Key) {
			l.numbers = append(l.numbers, payload.Value{Kind: payload.Number, Data: []byte(pair.Key)})
		}
		keys = append(keys, fmt.Sprintf("%.40q", pair.Key))
	}
	if len(keys) > 8 {
		keys = append(keys[:8], "...")
	}
	l.listed = strings.Join(keys, ", ")
	return l, nil
}

func (l *lookup) translate(v payload.Value) (payload.Value, error) {
	if result, listed := l.byWord[v.Word()]; listed && (v.Scalar() || v.Kind == payload.Null) {
		return result, nil
	}
	for _, key := range l.numbers {
		if v.Kind != payload.String && v.Equals(key) {
			return l.byWord[string(key.Data)], nil
		}
	}
	return payload.Value{}, fmt.Errorf("%s is not in `map`, which has %s", v, l.listed)
}
