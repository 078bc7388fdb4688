package watch

import (
	"testing"

	"github.com/sluice-bridge/sluice/internal/message"
)

func TestAPartOfJSON(t *testing.T) {
	for _, c := range []struct {
		want, got, miss string
		tolerance       float64
	}{
		{want: `{"a": {"b": 1}}`, got: "\uFEFF" + `{"c": 2, "a": {"b": 1.0, "d": 3}}` + "\x00"},
		{want: `[{"a": null}, "x"]`, got: `[{"a": null, "b": 1}, "x"]`},
		{want: `0.5`, got: `0.504`, tolerance: 0.01},
		{want: `0.5`, got: `0.52`, tolerance: 0.01, miss: "the payload is 0.52, not 0.5"},
		{want: `{"a": null}`, got: `{}`, miss: "a is missing"},
		{want: `{"a": 1}`, got: `{"a": "1"}`, miss: `a is "1", not 1`},
		{want: `{"a": "1"}`, got: `{"a": {}}`, miss: `a is {}, not "1"`},
		{want: `{"a": [1]}`, got: `{"a": [1, 2]}`, miss: "a is [1,2], not [1]"},
		{want: `{"id": 9007199254740993}`, got: `{"id": 9007199254740992}`, miss: "id is 9007199254740992, not 9007199254740993"},
		{want: `{"id": -9007199254740993}`, got: `{"id": -9007199254740992}`, miss: "id is -9007199254740992, not -9007199254740993"},
		{want: `{}`, got: `{} {}`, miss: "the payload is not JSON"},
	} {
		if miss := (Want{JSON: []byte(c.want), Tolerance: c.tolerance}).Miss(OfMessage(message.Message{Payload: []byte(c.got)})); miss != c.miss {
			t.Errorf("%s in %s gave %q, and not %q", c.want, c.got, miss, c.miss)
		}
	}
}
