package template_test

import (
	"slices"
	"testing"

	"github.com/sluice-bridge/sluice/policy/template"
)

// numbered binds $N as like does, and leaves every other reference as text.
func numbered(t *testing.T, source string, like template.Binding) *template.Template {
	t.Helper()
	compiled, err := template.Compile(source, func(r template.Reference) (template.Binding, error) {
		n, ok := r.Number()
		if !ok {
			return template.Literal, nil
		}
		like.Value = n - 1
		return like, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func TestReferencesAreFoundFromTheLeft(t *testing.T) {
	var got []template.Reference
	_, err := template.Compile("$x/$12a/${3}4/#/${a.b}/${}/${open", func(r template.Reference) (template.Binding, error) {
		got = append(got, r)
		return template.Binding{}, nil
	})
	want := []template.Reference{
		{Text: "$12", Name: "12"}, {Text: "${3}", Name: "3"}, {Text: "#", Name: "#"}, {Text: "${a.b}", Name: "a.b"}, {Text: "${}"}, {Text: "${open"},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestExpand(t *testing.T) {
	adjacent, trailing := template.Binding{Absent: template.DropAdjacentSlash}, template.Binding{Absent: template.DropTrailingSlash}
	values := [][]byte{[]byte("x/+#%"), {}, nil}
	for _, c := range []struct {
		source string
		like   template.Binding
		want   string
	}{
		{"plain", template.Binding{}, "plain"},
		{"a/${1}0/$2/$3/b", template.Binding{}, "a/x/+#%0///b"},
		{"${a$1}/$/#", template.Binding{}, "${ax/+#%}/$/#"},
		{"a/$1", template.Binding{OneLevel: true}, "a/x%2F%2B%23%25"},
		{"a/$3/b", adjacent, "a/b"},
		{"a/$2/b", adjacent, "a//b"},
		{"$3/b", adjacent, "b"},
		{"a/$2$3", adjacent, "a/"},
		{"a/$3/b", trailing, "a/b"},
		{"$3/b", trailing, "/b"},
		{"a/$2$3", trailing, "a"},
	} {
		if got := numbered(t, c.source, c.like).Expand([]byte("> "), values...); string(got) != "> "+c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestExpandDoesNotAllocate(t *testing.T) {
	compiled, value := numbered(t, "a/$1/$2", template.Binding{OneLevel: true}), []byte("x/y")
	if got := testing.AllocsPerRun(100, func() { compiled.Expand(make([]byte, 0, 64), value, value) }); got != 0 {
		t.Errorf("%v allocations", got)
	}
}
