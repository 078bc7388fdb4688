package console

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/view"
	"github.com/sluice-bridge/sluice/test/typescript"
)

var update = flag.Bool("update", false, "write "+typesFile+" afresh")

const (
	typesFile   = "web/src/lib/types.ts"
	typesHeader = "// Code generated from the Go types by `make types`. DO NOT EDIT.\n// What the API sends. console/types_test.go lists the types, and docs/api.md describes each field.\n\n"
)

// apiTypes lists the answers that the pages read.
var apiTypes = typescript.Module{
	Interfaces: map[string]any{
		"Session":  sessionAnswer{},
		"Status":   statusAnswer{},
		"Overview": Overview{},
		"Point":    traffic.Point{},

		"Stored":        policy.Stored{},
		"Row":           policy.Row{},
		"Policy":        shownRow{},
		"Counters":      report.Account{},
		"PolicySummary": policySummary{},
		"Rewrite":       policy.Rewrite{},
		"Access":        policy.Access{},
		"Explanation":   report.Explanation{},
		"RosField":      report.Field{},
		"Properties":    view.Properties{},
		"Match":         report.Match{},
		"Outcome":       edit.Outcome{},
		"Change":        edit.Change{},
		"Failure":       errorAnswer{},

		"Tree":         view.Tree{},
		"TopicSummary": view.Summary{},
		"TopicDetail":  view.Detail{},
		"TopicOutcome": view.Outcome{},
		"TopicFailure": view.Failure{},

		"Dismissed": dismissAnswer{},
		"Sent":      sentAnswer{},
		"Confirmed": report.Topic{},

		"Clients": clientsAnswer{},
		"Kicked":  command.Kicked{},
	},
	Aliases: map[string]typescript.Alias{
		"State":       typescript.Union(policy.Active, policy.Pending, policy.Error),
		"VerdictTone": typescript.Union(Good, Neutral, Warn, Bad),
		"Users":       {Of: policy.List{}, Definition: "string[] | null"},
		"Count":       {Of: admin.Unknown, Definition: "number | null"},
	},
	Fields: map[string]string{
		"Policy.id":            "string",
		"PolicySummary.counts": `Record<State | "` + disabled + `", number>`,
		"Explanation.matches":  "Match[] | null",
		"Sample.encoding":      `"text" | "base64"`,
	},
}

func TestTypeScriptTypes(t *testing.T) {
	declarations, err := apiTypes.Generate()
	if err != nil {
		t.Fatal(err)
	}
	buckets, _ := json.Marshal(report.CallBuckets)
	want := typesHeader + declarations + "\nexport const callBuckets = " + strings.ReplaceAll(string(buckets), ",", ", ") + ";\n"
	if *update {
		if err := os.WriteFile(typesFile, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(typesFile)
	if err != nil {
		t.Fatalf("%v: run `make types`", err)
	}
	if difference := cmp.Diff(string(got), want); difference != "" {
		t.Fatalf("%s is stale: run `make types`\n%s", typesFile, difference)
	}
}
