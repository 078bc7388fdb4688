package policy

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/internal/topic"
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
	r.decode(data, []field{
		{"source_topic", trimmed(&r.SourceTopic)},
		{"dest_topic", trimmed(&r.DestTopic)},
		{"position", number(&r.Position)},
		{"action", word(&r.Action)},
		{"re", verbatim(&r.Re)},
		{"enabled", boolean(&r.Enabled)},
	})
	return nil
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

	expression *regexp.Regexp
	template   []piece
	usesSender bool
}

// A piece of a template is literal text, then at most one substitution.
type piece struct {
	literal string
	group   int // from 1, or one of the constants below
}

const (
	noGroup = -iota
	usernameGroup
	clientIDGroup
	restGroup
)

var placeholder = regexp.MustCompile(`\$\d+|\$\{[^}]*\}?|#`)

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
	groups, origin := topic.Wildcards(r.SourceTopic), "source_topic has %d wildcards"
	if r.Re != "" {
		var err error
		if rule.expression, err = regexp.Compile(r.Re); err != nil {
			return rule, fmt.Errorf("re is not a regular expression in RE2 syntax: %w", err)
		}
		groups, origin = rule.expression.NumSubexp(), "re has %d groups"
	}
	from := 0
	for _, span := range placeholder.FindAllStringIndex(r.DestTopic, -1) {
		next := piece{literal: r.DestTopic[from:span[0]]}
		switch name := r.DestTopic[span[0]:span[1]]; name {
		case "#":
			if !strings.HasSuffix(r.SourceTopic, "#") {
				return rule, errors.New("dest_topic has a # but source_topic does not: end source_topic with #, or remove it")
			}
			next.group = restGroup
		case "${username}", "${clientid}":
			source := identity.Username
			if next.group = usernameGroup; name == "${clientid}" {
				source, next.group = identity.ClientID, clientIDGroup
			}
			if word := strings.Trim(name, "${}"); !source.Known() && r.Action != OnSubscribe {
				return rule, fmt.Errorf("%s has no source: set %s_level or %[2]s_property under [identity]", name, word)
			}
			rule.usesSender = true
		default:
			var err error
			if next.group, err = strconv.Atoi(strings.Trim(name, "${}")); err != nil || name[1] == '{' && !strings.HasSuffix(name, "}") {
				return rule, fmt.Errorf("dest_topic has the unknown variable %s: use $1, ${username} or ${clientid}", name)
			}
			if next.group < 1 || next.group > groups {
				return rule, fmt.Errorf("dest_topic uses %s, but "+origin, name, groups)
			}
		}
		rule.template, from = append(rule.template, next), span[1]
	}
	rule.template = append(rule.template, piece{literal: r.DestTopic[from:]})
	return rule, nil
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
	var space [8][]byte
	wildcards := topic.Captures(space[:0], r.SourceTopic, rest)
	var spans []int
	if r.expression != nil {
		if spans = r.expression.FindSubmatchIndex(rest); spans == nil {
			return append(dst, name...), nil
		}
	}
	dst = append(dst, prefix...)
	slashOwed := false
	for _, p := range r.template {
		if slashOwed {
			p.literal, slashOwed = strings.TrimPrefix(p.literal, "/"), false
		}
		dst = append(dst, p.literal...)
		switch {
		case p.group == noGroup:
		case p.group == usernameGroup || p.group == clientIDGroup:
			value := sender.Username
			if p.group == clientIDGroup {
				value = sender.ClientID
			}
			if len(value) == 0 {
				return dst, ErrNoIdentity
			}
			dst = appendAsLevel(dst, value)
		case p.group > 0 && spans != nil:
			if start := spans[2*p.group]; start >= 0 {
				dst = append(dst, rest[start:spans[2*p.group+1]]...)
			}
		default:
			position := p.group
			if position == restGroup {
				position = len(wildcards)
			}
			// A # that matched no level takes its slash with it.
			if wildcards[position-1] == nil && strings.HasSuffix(p.literal, "/") {
				dst = bytes.TrimSuffix(dst, []byte("/"))
			} else if wildcards[position-1] == nil {
				slashOwed = p == r.template[0] && p.literal == ""
			}
			dst = append(dst, wildcards[position-1]...)
		}
	}
	return dst, nil
}

// appendAsLevel escapes an identity, so that it can add neither a level nor a wildcard.
func appendAsLevel(dst, identity []byte) []byte {
	for _, b := range identity {
		if b == '/' || b == '+' || b == '#' || b == '%' {
			dst = fmt.Appendf(dst, "%%%02X", b)
		} else {
			dst = append(dst, b)
		}
	}
	return dst
}
