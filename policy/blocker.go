package policy

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// Blocker is a record that cannot be read and may be a restriction. Its table must not
// be put in force, since that could open the topics which the record was written to close.
type Blocker struct {
	Record
	Cause error
}

// Subject names the record in a sentence.
func (b *Blocker) Subject() string {
	switch {
	case b.Kind() == KindAccess:
		return "the row of workspace lists"
	case b.Kind() == KindRewrite:
		return fmt.Sprintf("the rewrite rule %q", b.Name())
	case b.Name() == "":
		return fmt.Sprintf("the row %.200s", text.Printable(b.Meta().AsWritten))
	}
	return fmt.Sprintf("the row %q", b.Name())
}

func (b *Blocker) Error() string {
	return fmt.Sprintf("%s may be a restriction and cannot be read (%v): mend it, disable it or delete it", b.Subject(), b.Cause)
}

// findBlocker returns the table's first, or nil.
func (t *Table) findBlocker(access *Access) *Blocker {
	if err := access.Check(); err != nil {
		return &Blocker{access, err}
	}
	// Beside a row that overrides the workspace's lists, to inherit them is a restriction too.
	inheritingRestricts := (t.Access == nil || !t.Access.Publishers.Open() || !t.Access.Subscribers.Open()) &&
		slices.ContainsFunc(t.Rules, func(rule *Rule) bool { return rule.ACL == ACLOverride })
	for _, rule := range t.Rules {
		if rule.Problem == nil {
			continue
		}
		err := rule.Check()
		if err != nil && (rule.mayRestrict() || inheritingRestricts && topic.CheckFilter(rule.Pattern) != nil) {
			return &Blocker{rule.Row, err}
		}
	}
	for _, rule := range t.Renamings {
		if rule.Problem != nil && t.mayRenameRestricted(rule) {
			return &Blocker{&rule.Rewrite, rule.Problem}
		}
	}
	return nil
}

// mayRenameRestricted reports whether a rule may be meant for topics that have a
// subscribers list. Without it they would land on keys that a router does not guard.
func (t *Table) mayRenameRestricted(renaming *Renaming) bool {
	restricted := func(rule *Rule) bool { return !rule.Audience.Open() }
	switch {
	case renaming.Action == OnSubscribe:
		return false
	case topic.CheckFilter(renaming.SourceTopic) != nil:
		return slices.ContainsFunc(t.Rules, restricted)
	}
	source := topic.NewIndex([]string{renaming.SourceTopic})
	return slices.ContainsFunc(t.Rules, func(rule *Rule) bool { return restricted(rule) && len(source.Overlapping(rule.Pattern)) > 0 })
}

// mayRestrict reports whether the row denies or has a list, or whether a part that could not be read may have said so.
func (r *Row) mayRestrict() bool {
	written := strings.TrimSpace(r.AsWritten)
	switch {
	case r.Action != Forward || r.ACL != ACLInherit && r.ACL != ACLOverride || !r.Publishers.Open() || !r.Subscribers.Open():
		return true
	case r.Unreadable == "":
		return false
	case !strings.HasPrefix(written, "{"):
		return true
	}
	known, seen := append(FieldNames(r), names(r.serverFields())...), map[string]bool{}
	return slices.ContainsFunc(membersOf(r, []byte(written)), func(m member) bool {
		name := fieldName(m.key)
		wasRead := slices.Contains(known, name) && !seen[name]
		seen[name] = true
		return !wasRead && m.mayRestrict(text.Nearest(name, FieldNames(r)))
	})
}

// mayRestrict judges a member that was not read, by the field that its key resembles, if any, and by its value.
func (m member) mayRestrict(resembles string) bool {
	var value any
	_ = json.Unmarshal(m.value, &value)
	if resembles == "action" || resembles == "publishers" || resembles == "subscribers" {
		return true
	}
	switch value := value.(type) {
	case nil, float64:
		return false
	case string:
		return text.Nearest(value, []string{Deny}) != ""
	}
	return resembles == "" || resembles == "acl" // such as "block": true, or "users": ["al"]
}
