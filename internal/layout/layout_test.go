// Package layout holds the tests that span the tree: its import rules, and its docs.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sluice-bridge/sluice/"

var tree = os.DirFS("../..")

// imports returns what each package imports from the module, and "C". Test files do not count.
func imports(t *testing.T) map[string][]string {
	t.Helper()
	graph := map[string][]string{}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "node_modules"):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours || imported == "C" {
				graph[path.Dir(name)] = append(graph[path.Dir(name)], imported)
			}
		}
		return nil
	})
	if err != nil || !slices.Contains(graph["forward/zenoh"], "C") {
		t.Fatalf("the tree cannot be read: %v", err)
	}
	return graph
}

func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// route returns a chain of imports from a package into one of some folders, or nil.
func route(graph map[string][]string, from string, folders ...string) []string {
	for _, next := range graph[from] {
		if within(next, folders...) {
			return []string{from, next}
		}
		if rest := route(graph, next, folders...); rest != nil {
			return append([]string{from}, rest...)
		}
	}
	return nil
}

// These serve tests, and are no part of the binary.
var scaffolding = []string{"internal/rig", "internal/bench", "internal/demo", "internal/soak", "policy/storetest"}

func TestDataFlowsOneWay(t *testing.T) {
	graph := imports(t)
	for folder, barred := range map[string][]string{
		"policy":  {"bridge", "forward", "statepub", "internal/app", "internal/config", "internal/console", "internal/reconcile"},
		"bridge":  {"forward", "statepub", "policy/supabase", "internal/console"},
		"forward": {"bridge", "statepub", "policy/supabase", "internal/console"},
		"cmd":     scaffolding,
	} {
		for pkg := range graph {
			if chain := route(graph, pkg, barred...); within(pkg, folder) && !within(pkg, scaffolding...) && chain != nil {
				t.Errorf("%s must not depend on %s: %s", folder, chain[len(chain)-1], strings.Join(chain, " -> "))
			}
		}
	}
}

func TestCgoStaysInOnePackage(t *testing.T) {
	for pkg, imported := range imports(t) {
		if slices.Contains(imported, "C") && pkg != "forward/zenoh" {
			t.Errorf("%s uses cgo", pkg)
		}
		if slices.Contains(imported, "forward/zenoh") && !within(pkg, "internal/app", "internal/cli") && !within(pkg, scaffolding...) {
			t.Errorf("%s imports the cgo package", pkg)
		}
	}
}
