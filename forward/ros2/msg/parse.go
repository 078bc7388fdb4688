package msg

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/sluice-bridge/sluice/internal/text"
)

// Limits on a definition.
const (
	MaxFileBytes = 1 << 20
	MaxFields    = 1024
	MaxNesting   = 32
)

type patterns struct{ typeName, fieldType, fieldName, constantName *regexp.Regexp }

// grammar is compiled on first use, since most runs never read a definition.
var grammar = sync.OnceValue(func() patterns {
	return patterns{
		typeName:     regexp.MustCompile(`^([a-z][a-z0-9_]*)/(?:(msg|srv)/)?([A-Z][A-Za-z0-9]*)$`),
		fieldType:    regexp.MustCompile(`^([\w/]+)(?:<=(\d+))?(\[(<=)?(\d*)\])?$`),
		fieldName:    regexp.MustCompile(`^[a-z](_?[a-z0-9])*$`),
		constantName: regexp.MustCompile(`^[A-Z](_?[A-Z0-9])*$`),
	}
})

// FullName turns pkg/Name or pkg/msg/Name into pkg/msg/Name, and reports whether name was either.
func FullName(name string) (string, bool) { return messages.fullName(name) }

func (f family) fullName(name string) (string, bool) {
	match := grammar().typeName.FindStringSubmatch(name)
	if match == nil || match[2] != "" && match[2] != f.folder {
		return name, false
	}
	return match[1] + "/" + f.folder + "/" + match[3], true
}

// Parse reads the text of the .msg file that defines name. Nested types are left unresolved.
// Constants are checked and then dropped, since they are neither sent nor hashed.
func Parse(name, source string) (*Type, error) {
	name, ok := FullName(name)
	if !ok {
		return nil, fmt.Errorf("%q is not a type name such as my_msgs/msg/Status", name)
	}
	return parseLines(name, linesOf(source), 1)
}

// linesOf returns a file's lines without their comments.
func linesOf(source string) (lines []string) {
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(source, "\uFEFF"))) {
		lines = append(lines, strings.TrimSpace(splitUnquoted(line, '#')[0]))
	}
	return lines
}

func parseLines(name string, lines []string, firstNumber int) (*Type, error) {
	parsed := &Type{Name: name}
	for i, line := range lines {
		if line == "" {
			continue
		}
		if err := parsed.declare(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", firstNumber+i, err)
		}
	}
	return parsed, nil
}

func (t *Type) declare(line string) error {
	spelling, rest := cutBefore(line, unicode.IsSpace)
	name, rest := cutBefore(rest, func(r rune) bool { return r == '=' || unicode.IsSpace(r) })
	if name == "" {
		return fmt.Errorf("%.60q is not a type followed by a name", line)
	}
	ownPackage, _, _ := strings.Cut(t.Name, "/")
	field, err := parseType(spelling, ownPackage)
	if err != nil {
		return err
	}
	field.Name = name
	field.Stamp = t.Name == "std_msgs/msg/Header" && name == "stamp" && field.TypeName == "builtin_interfaces/msg/Time"
	field.Reading = slices.Contains(readings[t.Name], name)
	if literal, isConstant := strings.CutPrefix(rest, "="); isConstant {
		return checkConstant(&field, strings.TrimSpace(literal))
	}
	switch {
	case !grammar().fieldName.MatchString(name):
		return fmt.Errorf("field name %.60q must be lower-case words joined by single underscores", name)
	case t.Index(name) >= 0:
		return fmt.Errorf("field %s is declared twice", name)
	case len(t.Fields) == MaxFields:
		return fmt.Errorf("a type may have at most %d fields", MaxFields)
	}
	if rest != "" {
		field.Default, err = parseDefault(&field, rest)
		if err != nil {
			return fmt.Errorf("default of %s: %w", name, err)
		}
	}
	t.Fields = append(t.Fields, field)
	return nil
}

func checkConstant(constant *Field, literal string) error {
	if !grammar().constantName.MatchString(constant.Name) {
		return fmt.Errorf("constant name %.60q must be upper case; a field's default takes no =", constant.Name)
	}
	if constant.Shape != Single {
		return fmt.Errorf("constant %s cannot be an array", constant.Name)
	}
	if _, err := parseDefault(constant, literal); err != nil {
		return fmt.Errorf("constant %s: %w", constant.Name, err)
	}
	return nil
}

func parseType(spelling, ownPackage string) (Field, error) {
	match := grammar().fieldType.FindStringSubmatch(spelling)
	if match == nil {
		return Field{}, fmt.Errorf("%.60q is not a type such as int32, string<=8, float64[3] or pkg/Name[]", spelling)
	}
	base, stringBound, brackets, atMost, length := match[1], match[2], match[3], match[4], match[5]
	field, err := parseBase(base, ownPackage)
	if err != nil {
		return Field{}, err
	}
	if stringBound != "" {
		if field.Kind != String && field.Kind != WString {
			return Field{}, fmt.Errorf("only a string takes <=; a bounded array is written %s[<=%s]", base, stringBound)
		}
		field.StringBound, err = parseBound(stringBound)
		if err != nil {
			return Field{}, err
		}
	}
	switch {
	case brackets == "":
	case brackets == "[]":
		field.Shape = Unbounded
	case atMost != "":
		field.Shape = Bounded
		field.Length, err = parseBound(length)
	default:
		field.Shape = Fixed
		field.Length, err = parseBound(length)
	}
	return field, err
}

func parseBase(base, ownPackage string) (Field, error) {
	var primitives []string
	for kind := Bool; kind <= WString; kind++ {
		if kind.String() == base {
			return Field{Kind: kind}, nil
		}
		primitives = append(primitives, kind.String())
	}
	if base == "time" || base == "duration" {
		return Field{}, errors.New(base + " is a ROS 1 type; use builtin_interfaces/Time or builtin_interfaces/Duration")
	}
	qualified := base
	if !strings.Contains(base, "/") {
		qualified = ownPackage + "/" + base
	}
	name, ok := FullName(qualified)
	if !ok {
		return Field{}, fmt.Errorf("unknown type %.60q; %s", base, text.Suggest(base, primitives))
	}
	return Field{Kind: Message, TypeName: name}, nil
}

func parseBound(digits string) (int, error) {
	bound, err := strconv.ParseInt(digits, 10, 32)
	if err != nil || bound < 1 {
		return 0, fmt.Errorf("size %.20q must be from 1 to 2147483647", digits)
	}
	return int(bound), nil
}

// cutBefore splits s at the first rune that ends a word, and trims what follows.
func cutBefore(s string, ends func(rune) bool) (word, rest string) {
	if i := strings.IndexFunc(s, ends); i >= 0 {
		return s[:i], strings.TrimSpace(s[i:])
	}
	return s, ""
}
