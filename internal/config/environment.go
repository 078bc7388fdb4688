package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
)

// Variable is the name of the variable for a key of Keys.
func Variable(key string) string {
	return "SLUICE_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

var (
	// Shorthands are the variables that stand for flags.
	shorthands = map[string]string{"SLUICE_BROKER": "bridges.0.server", "SLUICE_FORWARD": "policies.forward"}
	// Kubernetes sets these for each Service whose name starts with sluice.
	foreign          = regexp.MustCompile(`^SLUICE_(CONFIG$|(\w+_)?(SERVICE_HOST$|SERVICE_PORT|PORT$|PORT_\d))`)
	variablePosition = regexp.MustCompile(`_(\d+)_`)
)

func readEnvironment(environment []string) ([]Override, error) {
	paths := maps.Clone(shorthands)
	for _, key := range Keys() {
		paths[Variable(key)] = key
	}
	var overrides []Override
	for _, entry := range environment {
		name, written, _ := strings.Cut(entry, "=")
		value, quoted := unquote(written)
		if !strings.HasPrefix(name, "SLUICE_") || foreign.MatchString(name) || value == "" {
			continue
		}
		general := variablePosition.ReplaceAllString(name, "_N_")
		path := paths[general]
		for _, found := range variablePosition.FindAllStringSubmatch(name, -1) {
			path = strings.Replace(path, "N", found[1], 1)
		}
		if path == "" || strings.Contains(path, "N") {
			advice := "see docs/configuration.md for the names"
			if nearest := text.Nearest(general, slices.Sorted(maps.Keys(paths))); nearest != "" {
				advice = "did you mean " + strings.ReplaceAll(nearest, "_N_", "_0_") + "?"
			}
			return nil, fmt.Errorf("%s: unknown variable: %s", text.Printable(name), advice)
		}
		if strings.Contains(value, "\r") { // the later lines of an .env file, whose secrets no message may show
			return nil, fmt.Errorf("%s: the value holds a carriage return: save its file with LF or CRLF line ends", name)
		}
		if !quoted && strings.Contains(value, " #") {
			return nil, fmt.Errorf("%s: the value seems to end in a comment: move that to a line of its own, or put the whole value in quotes", name)
		}
		for _, other := range overrides {
			if strings.TrimSuffix(other.Path, "_file") == strings.TrimSuffix(path, "_file") && other.Origin != name {
				return nil, fmt.Errorf("%s: %s sets it too: keep one", name, other.Origin)
			}
		}
		overrides = append(overrides, Override{Origin: name, Path: path, Value: value})
	}
	// A list's sections are made in the order of their numbers.
	padded := func(o Override) string {
		return position.ReplaceAllStringFunc(o.Path, func(n string) string { return fmt.Sprintf(".%09s", n[1:]) })
	}
	slices.SortFunc(overrides, func(a, b Override) int { return strings.Compare(padded(a), padded(b)) })
	return overrides, nil
}

// unquote undoes what .env files leave on a value when a tool passes their lines on as they are.
func unquote(value string) (_ string, quoted bool) {
	value = strings.TrimSpace(value)
	if last := len(value) - 1; last > 0 && value[0] == value[last] && strings.ContainsRune(`"'`, rune(value[0])) {
		return value[1:last], true
	}
	return value, false
}
