package layout

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/experiment"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
)

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := fs.ReadFile(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func pages() []string {
	docs, _ := fs.Glob(tree, "docs/*.md")
	top, _ := fs.Glob(tree, "*.md")
	return append(top, docs...)
}

// valueAt follows a key through a configuration. A section that is not there has zero values.
func valueAt(cfg *config.Config, key string) reflect.Value {
	value := reflect.ValueOf(*cfg)
	for name := range strings.SplitSeq(key, ".") {
		if value.Kind() == reflect.Pointer {
			value = reflect.Zero(value.Type().Elem())
		}
		if name == "N" {
			value = value.Index(0)
			continue
		}
		fields := reflect.VisibleFields(value.Type())
		value = value.Field(slices.IndexFunc(fields, func(f reflect.StructField) bool { return f.Tag.Get("toml") == name }))
	}
	return value
}

var referenceRow = regexp.MustCompile("(?m)^\\| `(\\S+)` \\| `(SLUICE_\\w+)` \\| (?:none|`([^`]+)`) \\| (Secret)?")

func TestTheConfigurationReferenceIsTrue(t *testing.T) {
	reference := read(t, "docs/configuration.md")
	t.Chdir(t.TempDir())
	load := func(variables ...string) *config.Config {
		t.Helper()
		cfg, err := config.Load("sluice.toml", variables)
		if err != nil {
			t.Fatal(err)
		}
		return cfg
	}
	if err := os.WriteFile("sluice.toml", []byte("[[rewrites]]\n[[bridges]]\n[[bridges.entries]]\nremote.topic = 'a'"), 0o600); err != nil {
		t.Fatal(err)
	}
	defaults := load()
	defaults.Bridges[0].Entries[0].Remote.Topic = ""
	var documented []string
	for _, row := range referenceRow.FindAllStringSubmatch(reference, -1) {
		key, variable, stated := row[1], row[2], row[3]
		if !slices.Contains(config.Keys(), key) || variable != config.Variable(key) {
			t.Fatalf("there is no key %s with the variable %s", key, variable)
		}
		documented = append(documented, key, strings.Replace(key, "v5.last_will", "v4.last_will", 1))
		if row[4] != "" {
			documented = append(documented, key+"_file")
		}
		actual := valueAt(defaults, key)
		switch {
		case stated == "" && actual.IsZero():
		case stated == "":
			t.Errorf("%s has the default %v, and not none", key, actual)
		case strings.Contains(key, "last_will"): // a will cannot be loaded one key at a time
			if !actual.IsZero() || !slices.Contains([]string{"0", "0s", "false"}, stated) {
				t.Errorf("%s has the default %v, and not %s", key, actual, stated)
			}
		case !reflect.DeepEqual(valueAt(load(strings.ReplaceAll(variable, "_N_", "_0_")+"="+stated), key).Interface(), actual.Interface()):
			t.Errorf("%s has the default %v, and not %s", key, actual, stated)
		}
	}
	for _, key := range config.Keys() {
		if !slices.Contains(documented, key) {
			t.Errorf("%s is not in the reference", key)
		}
	}
}

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	// namedFile finds the settings whose file has to exist.
	namedFile = regexp.MustCompile(`\b(root_cert|client_cert|client_key|config|users_file) *= *"[^"]*"`)
)

func TestConfigurationExamplesLoad(t *testing.T) {
	folder, examples := t.TempDir(), 0
	file, standIn := filepath.Join(folder, "sluice.toml"), filepath.Join(folder, "stand-in")
	for _, page := range pages() {
		for _, block := range codeBlock.FindAllStringSubmatch(read(t, page), -1) {
			if block[1] != "toml" || experimentExample.MatchString(block[2]) {
				continue
			}
			examples++
			content := namedFile.ReplaceAllString(block[2], `$1 = "stand-in"`)
			content = strings.ReplaceAll(content, `"ORG_ID"`, `"00000000-0000-0000-0000-000000000001"`) // the reader's to fill in
			if err := cmp.Or(os.WriteFile(standIn, []byte("user:password"), 0o600), os.WriteFile(file, []byte(content), 0o600)); err != nil {
				t.Fatal(err)
			}
			var variables []string
			if strings.Contains(content, "[supabase]") && strings.Contains(read(t, page), "SLUICE_SUPABASE_PASSWORD") {
				variables = []string{"SLUICE_SUPABASE_PASSWORD=as the page says"}
			}
			cfg, err := config.Load(file, variables)
			if err != nil {
				t.Errorf("%s: %v in\n%s", page, err, block[2])
				continue
			}
			for _, rule := range reconcile.FileOptions(cfg).Rewrites {
				if err := rule.Check(); err != nil {
					t.Errorf("%s: %v in\n%s", page, err, block[2])
				}
			}
		}
	}
	if examples == 0 {
		t.Error("no example was found")
	}
}

var experimentExample = regexp.MustCompile(`\[\[(devices|steps)`)

func TestExperimentExamplesLoad(t *testing.T) {
	cfg, err := config.Load("", nil)
	if err != nil {
		t.Fatal(err)
	}
	workspace, _ := node.Compile(cfg, policy.Snapshot{})
	file, examples := filepath.Join(t.TempDir(), "example.toml"), 0
	for _, page := range pages() {
		for _, block := range codeBlock.FindAllStringSubmatch(read(t, page), -1) {
			if block[1] != "toml" || !experimentExample.MatchString(block[2]) {
				continue
			}
			examples++
			err := os.WriteFile(file, []byte(block[2]+"[[steps]]\nexpect.mesh = 'a'"), 0o600)
			if err == nil {
				_, err = experiment.Load(file, workspace)
			}
			if err != nil {
				t.Errorf("%s: %v in\n%s", page, err, block[2])
			}
		}
	}
	if examples == 0 {
		t.Error("no example was found")
	}
}

// policyExample tells a row, or a list of rows, from other JSON.
var policyExample = regexp.MustCompile(`^[\s\[]*\{\s*"pattern"`)

func TestPolicyExamplesCompile(t *testing.T) {
	catalog, err := ros2.NewCatalog(ros2.Options{})
	if err != nil {
		t.Fatal(err)
	}
	can := policy.Capabilities{SubscriberACL: "a router", Identity: policy.Identity{Username: policy.Source{Property: "user"}}, CheckOutputs: func(row *policy.Row) error {
		source := ros2.Source{Pattern: row.Pattern, Answered: row.Reply != nil}
		_, err := catalog.Compile(row.ROS2, source)
		if row.Outbound() {
			_, err = catalog.CompileInlets(row.ROS2, source)
		}
		return err
	}}
	examples := 0
	for _, page := range pages() {
		for _, block := range codeBlock.FindAllStringSubmatch(read(t, page), -1) {
			source := strings.TrimSpace(block[2])
			if block[1] != "json" || !policyExample.MatchString(source) {
				continue
			}
			examples++
			if source[0] == '{' {
				source = "[" + source + "]"
			}
			var rows []*policy.Row
			if err := json.Unmarshal([]byte(source), &rows); err != nil {
				t.Errorf("%s: %v in\n%s", page, err, source)
			}
			for _, row := range rows {
				can.Bridges = append(can.Bridges, row.Bridge)
			}
			for _, rule := range policy.Compile(policy.Snapshot{Rows: rows}, can).Rules {
				if rule.Problem != nil {
					t.Errorf("%s: %s: %v", page, rule.Name(), rule.Problem)
				}
			}
		}
	}
	if examples == 0 {
		t.Error("no example was found")
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)\s]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestRelativeLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, found := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(read(t, page), ""), -1) {
			target, anchor := path.Join(path.Dir(page), cmp.Or(found[1], path.Base(page))), found[2]
			if _, err := fs.Stat(tree, target); err != nil {
				t.Errorf("%s links to %s, which is not there", page, target)
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s links to #%s, which is no heading of %s", page, anchor, target)
			}
		}
	}
}
