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

// A family is the messages or the services.
type family struct {
	folder  string // in a package, and also how its files end
	builtin []definition
}

var messages = family{"msg", builtin}

// Library finds types in folders of .msg files, and then among the built-in ones.
// It keeps nothing in memory, so a corrected file counts from the next Resolve on.
type Library struct {
	Humble bool     // use Humble's built-in definitions where they differ from Jazzy's
	Paths  []string // absolute; the first that has a type wins
}

// Names lists the types that the library has, sorted, without reading any of them.
func (l Library) Names() []string { return l.names(messages) }

func (l Library) names(f family) (names []string) {
	for _, known := range f.builtin {
		names = append(names, known.name)
	}
	for _, root := range l.Paths {
		for _, pattern := range f.layouts(root, "*", "*") {
			// The patterns are constant and well formed, which is all that Glob can object to.
			files, _ := fs.Glob(os.DirFS(root), pattern)
			for _, file := range files {
				if name, ok := f.nameOfFile(filepath.Join(root, file)); ok {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// layouts lists where a file may lie under root, which is a folder of packages, an install
// prefix, a workspace, a package, or a package's msg or srv folder.
func (f family) layouts(root, pkg, name string) []string {
	file := name + "." + f.folder
	inPackage := path.Join(pkg, f.folder, file)
	places := []string{inPackage, "share/" + inPackage, "src/" + inPackage, f.folder + "/" + file}
	if filepath.Base(root) == f.folder {
		places = append(places, file)
	}
	return places
}

func (f family) nameOfFile(file string) (string, bool) {
	pkg := filepath.Base(filepath.Dir(filepath.Dir(file)))
	return f.fullName(pkg + "/" + strings.TrimSuffix(filepath.Base(file), "."+f.folder))
}

// Resolve returns the named type with every nested type filled in.
func (l Library) Resolve(name string) (*Type, error) {
	name, ok := FullName(name)
	if !ok {
		return nil, l.unknown(messages, name)
	}
	return l.newResolver().resolve(name, nil)
}

func (l Library) newResolver() *resolver {
	return &resolver{library: l, done: map[string]*Type{}, height: map[*Type]int{}}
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
	return r.fill(loaded, outer)
}

// fill resolves the nested types of one that has been parsed.
func (r *resolver) fill(loaded *Type, outer []string) (_ *Type, err error) {
	name := loaded.Name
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
	source, origin, err := l.find(messages, name)
	if err != nil {
		return nil, err
	}
	parsed, err := Parse(name, source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return parsed, nil
}

// find returns the text that defines a type, and where that is from.
func (l Library) find(f family, name string) (source, origin string, err error) {
	pkg, short, _ := strings.Cut(name, "/"+f.folder+"/")
	for _, root := range l.Paths {
		for _, place := range f.layouts(root, pkg, short) {
			file := filepath.Join(root, place)
			if found, _ := f.nameOfFile(file); found != name {
				continue
			}
			if source, err := text.ReadFile(file, MaxFileBytes); !errors.Is(err, fs.ErrNotExist) {
				return string(source), file, err
			}
		}
	}
	table := f.builtin
	if l.Humble {
		table = slices.Concat(humble, table)
	}
	for _, known := range table {
		if known.name == name {
			return strings.ReplaceAll(known.fields, ";", "\n"), name, nil
		}
	}
	return "", "", l.unknown(f, name)
}

func (l Library) unknown(f family, name string) error {
	custom := fmt.Sprintf("a custom type needs its PACKAGE/%s/NAME.%[1]s under one of [ros2] msg_paths", f.folder)
	names := l.names(f)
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
