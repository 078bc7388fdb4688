package policy_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
)

// rules reads "source => dest [re]", joined by " ; ".
func rules(written string) (all []policy.Rewrite) {
	for rule := range strings.SplitSeq(written, " ; ") {
		source, rest, _ := strings.Cut(rule, " => ")
		dest, re, _ := strings.Cut(rest, " [")
		all = append(all, policy.Rewrite{Action: policy.OnAll, SourceTopic: source, DestTopic: dest, Re: strings.TrimSuffix(re, "]"), Enabled: true})
	}
	return all
}

func compileRules(all []policy.Rewrite) *policy.Table {
	return policy.Compile(policy.Snapshot{Rewrites: all}, capable())
}

var sender = policy.Sender{Username: []byte("user1"), ClientID: []byte("device001")}

func rename(t *testing.T, rewriter *policy.Rewriter, name string, sender policy.Sender) string {
	t.Helper()
	rule := rewriter.Find([]byte(name))
	if rule == nil {
		return name
	}
	renamed, err := rule.Apply(nil, []byte(name), sender)
	wantFault(t, name, err, "")
	return string(renamed)
}

func TestRewriteCases(t *testing.T) {
	data, err := os.ReadFile("../testdata/rewrite.tsv")
	_, cases, found := strings.Cut(string(data), "rules\tuse\tinput\tresult\n")
	if !found || cases == "" {
		t.Fatalf("the cases cannot be read: %v", err)
	}
	for line := range strings.Lines(cases) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		table := compileRules(rules(fields[0]))
		rewriter := map[string]*policy.Rewriter{"publish": table.Publish, "subscribe": table.Subscribe}[fields[1]]
		if got := rename(t, rewriter, fields[2], sender); got != fields[3] {
			t.Errorf("%q: got %q", fields, got)
		}
	}
}

func TestTemplates(t *testing.T) {
	for _, c := range [][3]string{
		{"a/+/+ => $2/${1}0/$2", "a/x/y", "y/x0/y"},
		{"a/+/# => b/$2/$1", "a/x/y/z", "b/y/z/x"},
		{"a/# => b/#/c", "a", "b/c"},
		{"a/# => #/c", "a", "c"},
		{"a/# => b/#", "a/", "b/"},
		{"a/# => b/$1$2 [^a/(x)?(y)$]", "a/y", "b/y"},
		{"a/# => $1/# [^a/(x)]", "a/x/y", "x/x/y"},
		{"a/+/# => b/$1/#", "a/+/#", "b/+/#"},
		{"# => all/#", "$SYS/x", "$SYS/x"},
		{"$SYS/# => $SYS2/#", "$SYS/x", "$SYS2/x"},
		{"+/+/+/+/+/+/+/+/+/+ => $10/$1", "a/b/c/d/e/f/g/h/i/j", "j/a"},
	} {
		if got := rename(t, compileRules(rules(c[0])).Publish, c[1], sender); got != c[2] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}

func TestPositionActionAndEnabledPickTheRule(t *testing.T) {
	all := rules("a/b => late ; a/# => early ; a/# => off ; a/+ => filter")
	all[0].Position, all[1].Position, all[1].Action, all[2].Enabled, all[3].Action = 20, 10, policy.OnPublish, false, policy.OnSubscribe
	table := compileRules(all)
	if published, subscribed := rename(t, table.Publish, "a/b", sender), rename(t, table.Subscribe, "a/b", sender); published != "early" || subscribed != "filter" {
		t.Errorf("got %q and %q, want early and filter", published, subscribed)
	}
}

func TestAnIdentityStaysOneLevel(t *testing.T) {
	rewriter := compileRules(rules("a => ${username}/${clientid}")).Publish
	if got := rename(t, rewriter, "a", policy.Sender{Username: []byte("x/../#"), ClientID: []byte("+%")}); got != "x%2F..%2F%23/%2B%25" {
		t.Errorf("got %q", got)
	}
	if _, err := rewriter.Find([]byte("a")).Apply(nil, []byte("a"), policy.Sender{Username: []byte("x")}); !errors.Is(err, policy.ErrNoIdentity) {
		t.Errorf("without a client id: got %v", err)
	}
}

func TestARuleInErrorSaysWhyAndRenamesNothing(t *testing.T) {
	for rule, want := range map[string]string{
		"a/# => b [(]":       "not a regular expression",
		"a/# => b [(?=x)]":   "RE2",
		"a/# => $2 [^(a)]":   "uses $2, but re has 1 groups",
		"a/+ => $2":          "uses $2, but source_topic has 1 wildcards",
		"a/+ => $0":          "uses $0",
		"a/+ => b/#":         "dest_topic has a # but source_topic does not",
		"a/+ => b/+":         "write $1",
		"a/+ => ":            "dest_topic is required",
		"a/+ => ${user}":     "unknown variable ${user}",
		"a/+ => ${1":         "unknown variable ${1",
		"a/+ => ${username}": "set username_level or username_property",
		"a/+ => ${clientid}": "set clientid_level or clientid_property",
	} {
		table := policy.Compile(policy.Snapshot{Rewrites: rules(rule + " ; # => later")}, policy.Capabilities{})
		wantFault(t, rule, table.Renamings[0].Problem, want)
		if got := rename(t, table.Publish, "a/x", sender); got != "a/x" {
			t.Errorf("%s: the topic became %q", rule, got)
		}
	}
	wantFault(t, "a bad source", rules("a/#/b => c")[0].Check(), "source_topic may have # only")
	wantFault(t, "a bad action", decode[policy.Rewrite](t, `{"source_topic": "a", "dest_topic": "b", "action": "both"}`).Check(), "use one of publish, subscribe, all")
	wantFault(t, "a misspelt field", decode[policy.Rewrite](t, `{"source_topic": "a", "dst_topic": "b"}`).Check(), `did you mean "dest_topic"?`)
}

func TestAWildcardRuleDoesNotAllocate(t *testing.T) {
	rewriter, name, buffer := compileRules(rules("a/+/# => ${username}/$1/#")).Publish, []byte("a/x/y/z"), make([]byte, 0, 100)
	if allocations := testing.AllocsPerRun(100, func() { _, _ = rewriter.Find(name).Apply(buffer, name, sender) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestARuleThatIsNeverTriedHasAWarning(t *testing.T) {
	var rules []policy.Rewrite
	for i, rule := range [][2]string{{"a/+", policy.OnPublish}, {"a/b", policy.OnPublish}, {"a/#", policy.OnPublish}, {"a/+/c/#", policy.OnPublish}, {"a/c", policy.OnAll}, {"b/+", policy.OnPublish}} {
		rules = append(rules, policy.Rewrite{Position: int64(i), SourceTopic: rule[0], Action: rule[1], DestTopic: "x", Enabled: true})
	}
	for _, rule := range policy.Compile(policy.Snapshot{Rewrites: rules}, policy.Capabilities{}).Renamings {
		if want := rule.SourceTopic == "a/b" || rule.SourceTopic == "a/+/c/#"; want != (rule.Warning != "") {
			t.Errorf("%s has the warning %q", rule.SourceTopic, rule.Warning)
		}
	}
}
