package state

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

func TestALongListIsPackedAndEitherFormIsRead(t *testing.T) {
	var texts []string
	for n := range longList + 1 {
		texts = append(texts, fmt.Sprintf("fleet/\"%d\"\n", n))
	}
	plain, _ := json.Marshal(texts)
	packed, err := json.Marshal(List[string](texts))
	if err != nil || len(packed) > len(plain)/3 {
		t.Errorf("%d bytes are packed into %d: %v", len(plain), len(packed), err)
	}
	for _, data := range [][]byte{plain, packed} {
		var read List[string]
		if err := json.Unmarshal(data, &read); err != nil || !slices.Equal(read, texts) {
			t.Errorf("%.20s is read as %d elements: %v", data, len(read), err)
		}
	}
	if short, _ := json.Marshal(List[string]{"a"}); string(short) != `["a"]` {
		t.Errorf("a short list is %s, which the first release cannot read", short)
	}
}
