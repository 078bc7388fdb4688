// Package layout holds the tests that span the tree: its rules for imports and statements, and its docs.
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

// goFiles returns the path of every Go file in the tree.
func goFiles(t *testing.T) (names []string) {
	t.Helper()
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "node_modules"):
			return fs.SkipDir
		case strings.HasSuffix(name, ".go"):
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

// imports returns what each package imports from the module, and "C". Test files do not count.
func imports(t *testing.T) map[string][]string {
	t.Helper()
	graph := map[string][]string{}
	for _, name := range goFiles(t) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours || imported == "C" {
				graph[path.Dir(name)] = append(graph[path.Dir(name)], imported)
			}
		}
	}
	if !slices.Contains(graph["forward/zenoh"], "C") {
		t.Fatal("the tree's imports were not found")
	}
	return graph
}

func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// layers lists the top folders. A package imports only from its own folder and from later lines.
var layers = [][]string{{"test"}, {"cmd"}, {"experiment"}, {"node"}, {"console"}, {"statepub"}, {"bridge", "forward"}, {"delivery"}, {"policy"}, {"internal"}}

func layerOf(t *testing.T, pkg string) (folder string, layer int) {
	t.Helper()
	folder, _, _ = strings.Cut(pkg, "/")
	layer = slices.IndexFunc(layers, func(folders []string) bool { return slices.Contains(folders, folder) })
	if layer < 0 {
		t.Fatalf("%s is in no layer", pkg)
	}
	return folder, layer
}

func TestImportsRunOneWay(t *testing.T) {
	for pkg, imported := range imports(t) {
		folder, layer := layerOf(t, pkg)
		for _, other := range slices.DeleteFunc(imported, func(name string) bool { return name == "C" }) {
			if otherFolder, otherLayer := layerOf(t, other); otherFolder != folder && otherLayer <= layer {
				t.Errorf("%s must not import %s", pkg, other)
			}
		}
	}
}

func TestCgoStaysInOnePackage(t *testing.T) {
	for pkg, imported := range imports(t) {
		if slices.Contains(imported, "C") && pkg != "forward/zenoh" {
			t.Errorf("%s uses cgo", pkg)
		}
		if slices.Contains(imported, "forward/zenoh") && pkg != "node" && !within(pkg, "cmd", "test") {
			t.Errorf("%s imports the cgo package", pkg)
		}
	}
}
