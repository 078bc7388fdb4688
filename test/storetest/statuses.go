package storetest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// StatusCase is what some nodes report of one revision, and the status that must come of it.
type StatusCase struct {
	Name    string
	Kind    policy.Kind
	Live    []int
	Reports []policy.NodeStatus
	Status  policy.State
	Detail  string
}

// StatusCases reads the cases that policy.Merge and the SQL function sluice.merged share.
func StatusCases(t *testing.T) (cases []StatusCase) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(rig.Root(), "testdata", "statuses.json"))
	rig.Must(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&cases); err != nil || len(cases) == 0 {
		t.Fatalf("the cases cannot be read: %v", err)
	}
	for i := range cases {
		c := &cases[i]
		c.Kind = cmp.Or(c.Kind, policy.KindPolicy)
		for j := range c.Reports {
			c.Reports[j].Kind = c.Kind
		}
	}
	return cases
}
