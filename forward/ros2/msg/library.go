package msg

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
)

// definition is a built-in type. Its fields are lines of a .msg file, joined by semicolons.
type definition struct{ name, fields string }

// Library finds types in folders of .msg files, and then among the built-in ones.
// It keeps nothing in memory, so a corrected file counts from the next Resolve on.
type Library struct {
	Humble bool     // use Humble's built-in definitions where they differ from Jazzy's
	Paths  []string // absolute; the first that has a type wins
}

// Names lists the types that the library has, sorted, without reading any of them.
func (l Library) Names() []string {
	var names []string
	for _, known := range builtin {
		names = append(names, known.name)
	}
	for _, root := range l.Paths {
		for _, pattern := range layouts(root, "*", "*") {
			// The patterns are constant and well formed, which is all that Glob can object to.
			files, _ := fs.Glob(os.DirFS(root), pattern)
			for _, file := range files {
				if name, ok := nameOfFile(filepath.Join(root, file)); ok {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// layouts lists where a file may lie under root, which is a folder of packages, an install
// prefix, a workspace, a package, or a package's msg folder.
func layouts(root, pkg, name string) []string {
	file := name + ".msg"
	inPackage := path.Join(pkg, "msg", file)
	places := []string{inPackage, "share/" + inPackage, "src/" + inPackage, "msg/" + file}
	if filepath.Base(root) == "msg" {
		places = append(places, file)
	}
	return places
}

func nameOfFile(file string) (string, bool) {
	pkg := filepath.Base(filepath.Dir(filepath.Dir(file)))
	return FullName(pkg + "/" + strings.TrimSuffix(filepath.Base(file), ".msg"))
}

// Resolve returns the named type with every nested type filled in.
func (l Library) Resolve(name string) (*Type, error) {
	name, ok := FullName(name)
	if !ok {
		return nil, l.unknown(name)
	}
	r := resolver{library: l, done: map[string]*Type{}, height: map[*Type]int{}}
	return r.resolve(name, nil)
}

type resolver struct {
	library Library
	done    map[string]*Type
	height  map[*Type]int // levels of nesting below a type
}

var errNesting = fmt.Errorf("types are nested more than %d deep", MaxNesting)

func (r *resolver) resolve(name string, outer []string) (*Type, error) {
	if done := r.done[name]; done != nil {
		return done, nil
	}
	if slices.Contains(outer, name) {
		return nil, fmt.Errorf("%s contains itself, which ROS does not allow", name)
	}
	if len(outer) > MaxNesting {
		return nil, errNesting
	}
	loaded, err := r.library.load(name)
	if err != nil {
		return nil, err
	}
	for i := range loaded.Fields {
		field := &loaded.Fields[i]
		if field.Kind != Message {
			continue
		}
		field.Type, err = r.resolve(field.TypeName, append(outer, name))
		if errors.Is(err, errNesting) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("field %s of %s: %w", field.Name, name, err)
		}
		r.height[loaded] = max(r.height[loaded], r.height[field.Type]+1)
	}
	if r.height[loaded] > MaxNesting {
		return nil, errNesting
	}
	r.done[name] = loaded
	return loaded, nil
}

func (l Library) load(name string) (*Type, error) {
	pkg, short, _ := strings.Cut(name, "/msg/")
	for _, root := range l.Paths {
		for _, place := range layouts(root, pkg, short) {
			file := filepath.Join(root, place)
			if found, _ := nameOfFile(file); found != name {
				continue
			}
			source, err := text.ReadFile(file, MaxFileBytes)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return nil, err
			}
			parsed, err := Parse(name, string(source))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			return parsed, nil
		}
	}
	table := builtin
	if l.Humble {
		table = slices.Concat(humble, builtin)
	}
	for _, known := range table {
		if known.name == name {
			return Parse(name, strings.ReplaceAll(known.fields, ";", "\n"))
		}
	}
	return nil, l.unknown(name)
}

func (l Library) unknown(name string) error {
	const custom = "a custom type needs its PACKAGE/msg/NAME.msg under one of [ros2] msg_paths"
	names := l.Names()
	var namesakes []string
	for _, known := range names {
		if strings.EqualFold(path.Base(known), path.Base(name)) {
			namesakes = append(namesakes, known)
		}
	}
	nearest := text.Nearest(name, names)
	if len(namesakes) > 0 {
		nearest = cmp.Or(text.Nearest(name, namesakes), namesakes[0])
	}
	if nearest == "" {
		return fmt.Errorf("unknown type %.100q; %s", name, custom)
	}
	return fmt.Errorf("unknown type %.100q; did you mean %q? If not, %s", name, nearest, custom)
}
