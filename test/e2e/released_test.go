package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

// A releasedExample is from the first release's manual, with what that release's "sluice explain" said of some messages.
// What is different now is left out of the result, and Changed quotes the changelog on it.
type releasedExample struct {
	Page, Configuration string
	Rows                json.RawMessage
	Messages            []struct {
		Explain []string
		Result  any
		Changed string
	}
}

func TestTheFirstManualsExamplesStillDoWhatItSaid(t *testing.T) {
	t.Parallel()
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(rig.Root(), name))
		rig.Must(t, err)
		return data
	}
	var examples []releasedExample
	rig.Must(t, json.Unmarshal(read("testdata/first-release-examples.json"), &examples))
	equal(t, "examples", len(examples), 10)
	for _, example := range examples {
		sluice := rig.NewSluice(t, "%s", example.Configuration)
		for name, content := range map[string]string{"policies.json": string(example.Rows), "zenoh-users": "user:password", "broker-password": "password"} {
			rig.Write(t, sluice.Folder, name, content)
		}
		for _, m := range example.Messages {
			var got any
			result := sluice.Run(append([]string{"explain", "--json"}, m.Explain...)...)
			if err := json.Unmarshal([]byte(result.Stdout), &got); err != nil {
				t.Fatalf("%s: %s", example.Page, result.Stderr)
			}
			equal(t, fmt.Sprintf("%s: %s", example.Page, m.Explain[0]), narrowed(got, m.Result), m.Result)
			contains(t, "the changelog", string(read("CHANGELOG.md")), m.Changed)
		}
	}
}

// narrowed removes from some JSON the keys that another lacks.
func narrowed(value, model any) any {
	switch value := value.(type) {
	case map[string]any:
		wanted, _ := model.(map[string]any)
		kept := map[string]any{}
		for key := range wanted {
			kept[key] = narrowed(value[key], wanted[key])
		}
		return kept
	case []any:
		wanted, _ := model.([]any)
		for i := range min(len(value), len(wanted)) {
			value[i] = narrowed(value[i], wanted[i])
		}
	}
	return value
}
