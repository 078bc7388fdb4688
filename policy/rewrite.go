package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/template"
)

// Values of a Rewrite's Action.
const (
	OnPublish   = "publish"
	OnSubscribe = "subscribe"
	OnAll       = "all"
)

// Rewrite is one renaming rule.
type Rewrite struct {
	Stored
	Position    int64  `json:"position"`
	Action      string `json:"action"`
	SourceTopic string `json:"source_topic"`
	DestTopic   string `json:"dest_topic"`
	Re          string `json:"re,omitempty"`
	Enabled     bool   `json:"enabled"`
}

// UnmarshalJSON reads a rule as Row.UnmarshalJSON reads a row.
func (r *Rewrite) UnmarshalJSON(data []byte) error {
	*r = Rewrite{Action: OnPublish, Enabled: true}
	r.decode(data, r.fields())
	return nil
}

// Kind implements Record.
func (Rewrite) Kind() Kind { return KindRewrite }

// Name implements Record.
func (r Rewrite) Name() string { return r.SourceTopic + " => " + r.DestTopic }

func (r *Rewrite) fields() []field {
	return []field{
		{"source_topic", trimmed(&r.SourceTopic)},
		{"dest_topic", trimmed(&r.DestTopic)},
		{"position", number(&r.Position)},
		{"action", word(&r.Action)},
		{"re", verbatim(&r.Re)},
		{"enabled", boolean(&r.Enabled)},
	}
}

// Check says what is wrong with the rule on its own, whatever node it runs on.
func (r Rewrite) Check() error {
	_, err := r.compile(Identity{Username: Source{Level: 1}, ClientID: Source{Level: 1}})
	return err
}

// Renaming is a compiled Rewrite.
type Renaming struct {
	Rewrite
	Problem error // a rule in error still stops the search, and renames nothing
	// Warning says why the rule is never tried, if it is not.
	Warning string

	expression *regexp.Regexp
	template   *template.Template
	usesSender bool
}

// The values of a rule's template. After the wildcards of source_topic come the groups of re.
const (
	usernameValue = iota
	clientIDValue
	firstWildcardValue
)

func (r Rewrite) compile(identity Identity) (*Renaming, error) {
	rule := &Renaming{Rewrite: r}
	if r.Unreadable != "" {
		return rule, errors.New(r.Unreadable)
	}
	if err := oneOf("action", r.Action, OnPublish, OnSubscribe, OnAll); err != nil {
		return rule, err
	}
	if err := topic.CheckFilter(r.SourceTopic); err != nil {
		return rule, fmt.Errorf("source_topic %w", err)
	}
	if strings.Contains(r.DestTopic, "+") {
		return rule, errors.New("dest_topic must not hold +: write $1 for what the first wildcard matched")
	}
	if err := topic.CheckName(strings.ReplaceAll(r.DestTopic, "#", "x")); err != nil {
		return rule, fmt.Errorf("dest_topic %w", err)
	}
	var err error
	if r.Re != "" {
		rule.expression, err = regexp.Compile(r.Re)
		if err != nil {
			return rule, fmt.Errorf("re is not a regular expression in RE2 syntax: %w", err)
		}
	}
	rule.template, err = template.Compile(r.DestTopic, func(ref template.Reference) (template.Binding, error) { return rule.bind(ref, identity) })
	rule.usesSender = err == nil && (rule.template.Uses(usernameValue) || rule.template.Uses(clientIDValue))
	return rule, err
}

// bind says what a reference in dest_topic stands for.
func (r *Renaming) bind(ref template.Reference, identity Identity) (template.Binding, error) {
	wildcards := topic.Wildcards(r.SourceTopic)
	wildcard := func(n int) template.Binding {
		return template.Binding{Value: firstWildcardValue + n - 1, Absent: template.DropAdjacentSlash}
	}
	sender := func(value int, source Source) (template.Binding, error) {
		if !source.Known() && r.Action != OnSubscribe {
			return template.Binding{}, fmt.Errorf("dest_topic cannot be filled, since %s has no source: set %s_level or %[2]s_property under [identity]", ref.Text, ref.Name)
		}
		return template.Binding{Value: value, OneLevel: true}, nil
	}
	switch n, numbered := ref.Number(); {
	case ref.Text == "#" && strings.HasSuffix(r.SourceTopic, "#"):
		return wildcard(wildcards), nil
	case ref.Text == "#":
		return template.Binding{}, errors.New("dest_topic has a # but source_topic does not: end source_topic with #, or remove it")
	case ref.Name == "username":
		return sender(usernameValue, identity.Username)
	case ref.Name == "clientid":
		return sender(clientIDValue, identity.ClientID)
	case !numbered:
		return template.Binding{}, fmt.Errorf("dest_topic has the unknown variable %s: use $1, ${username} or ${clientid}", ref.Text)
	case r.expression != nil && (n < 1 || n > r.expression.NumSubexp()):
		return template.Binding{}, fmt.Errorf("dest_topic uses %s, but re has %d groups", ref.Text, r.expression.NumSubexp())
	case r.expression != nil:
		return template.Binding{Value: firstWildcardValue + wildcards + n - 1}, nil
	case n < 1 || n > wildcards:
		return template.Binding{}, fmt.Errorf("dest_topic uses %s, but source_topic has %d wildcards", ref.Text, wildcards)
	default:
		return wildcard(n), nil
	}
}

// UsesSender reports whether Apply reads its sender.
func (r *Renaming) UsesSender() bool { return r.usesSender }

// keepsTopicsApart reports whether a rule without re uses all that its wildcards match, each as whole levels.
func (r *Renaming) keepsTopicsApart() bool {
	wildcards, levels := topic.Wildcards(r.SourceTopic), strings.Split(r.DestTopic, "/")
	for n := 1; n <= wildcards; n++ {
		if !slices.ContainsFunc(levels, func(level string) bool {
			return level == fmt.Sprintf("$%d", n) || level == fmt.Sprintf("${%d}", n) || level == "#" && n == wildcards
		}) {
			return false
		}
	}
	return true
}

// ErrNoIdentity is returned when a rule needs a user name or client id that the message lacks.
var ErrNoIdentity = errors.New("the rewrite rule needs an identity that the message does not carry")

// Apply appends the new name of a topic or filter that the rule was found for.
func (r *Renaming) Apply(dst, name []byte, sender Sender) ([]byte, error) {
	if r.Problem != nil {
		return append(dst, name...), nil
	}
	prefix, rest := topic.SplitPrefix(name)
	var space [16][]byte
	values := topic.Captures(append(space[:0], sender.Username, sender.ClientID), r.SourceTopic, rest)
	if r.expression != nil {
		spans := r.expression.FindSubmatchIndex(rest)
		if spans == nil {
			return append(dst, name...), nil
		}
		for span := range slices.Chunk(spans[2:], 2) { // a group that took no part is at -1
			values = append(values, rest[max(span[0], 0):max(span[1], 0)])
		}
	}
	for value := range firstWildcardValue {
		if r.usesSender && len(values[value]) == 0 && r.template.Uses(value) {
			return dst, ErrNoIdentity
		}
	}
	return r.template.Expand(append(dst, prefix...), values...), nil
}
