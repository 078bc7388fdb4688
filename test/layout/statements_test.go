package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"testing"
)

// A condition is read for what it tests, so a change of state inside one is easily missed.
func TestAConditionOnlyDeclares(t *testing.T) {
	positions, declarations := token.NewFileSet(), 0
	for _, name := range goFiles(t) {
		file, err := parser.ParseFile(positions, "../../"+name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			var first ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				first = node.Init
			case *ast.SwitchStmt:
				first = node.Init
			case *ast.TypeSwitchStmt:
				first = node.Init
			}
			if assignment, is := first.(*ast.AssignStmt); is && assignment.Tok == token.DEFINE {
				declarations++
			} else if first != nil {
				t.Errorf("%s:%d: an if or a switch may only declare, with :=, so put this statement on a line of its own", name, positions.Position(first.Pos()).Line)
			}
		}
	}
	if declarations == 0 {
		t.Error("no condition was found")
	}
}
