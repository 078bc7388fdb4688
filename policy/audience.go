package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/policy/topic"
)

// Audiences is the subscriber lists in the form that a router can enforce: as
// filters over the names that messages have after rewriting.
type Audiences struct {
	// Restricted is kept from everyone who has no grant for it.
	Restricted []string
	Grants     []Grant
}

// Grant lets one user, or Anyone, read Allow less Except.
type Grant struct {
	User          string
	Allow, Except []string
}

// A reach is where a rule's messages land.
type reach struct {
	rule    *Rule
	filter  string
	renamer *Renaming
}

// planAudiences puts in error each rule whose list a router could not follow exactly.
func planAudiences(rules []*Rule, rewriter *Rewriter) Audiences {
	if !slices.ContainsFunc(rules, func(r *Rule) bool { return r.Forwards() && !r.Audience.Open() }) {
		return Audiences{}
	}
	reaches := findReaches(rules, rewriter)
	filters := make([]string, len(reaches))
	for i, r := range reaches {
		// Unlike MQTT's, a router's wildcards match a name that starts with $.
		filters[i] = strings.ReplaceAll(r.filter, "$", "\x00")
	}
	index := topic.NewIndex(filters)

	var plan Audiences
	grants := map[string]*Grant{}
	// Broad rules come first, so that the exceptions which a rule may fall under are known by its turn.
	for position, this := range reaches {
		var narrower, broader []reach
		for _, i := range index.Overlapping(filters[position]) {
			switch other := reaches[i]; {
			case other.rule.Audience.Open() || !other.rule.Forwards():
			case i > position:
				narrower = append(narrower, other)
			case i < position:
				broader = append(broader, other)
			}
		}
		users := this.rule.Audience
		if users.Open() {
			if len(broader) == 0 {
				continue
			}
			users = List{Anyone}
		}
		if this.rule.Problem = this.conflict(users, broader, grants); this.rule.Problem != nil {
			continue
		}
		if !users.Open() {
			plan.Restricted = append(plan.Restricted, this.filter)
		}
		for _, user := range users {
			if grants[user] == nil {
				grants[user] = &Grant{User: user}
			}
			grant := grants[user]
			grant.Allow = append(grant.Allow, this.filter)
			for _, other := range narrower {
				if !slices.Contains(other.rule.Audience, user) {
					grant.Except = append(grant.Except, other.filter)
				}
			}
		}
	}
	for _, user := range slices.Sorted(maps.Keys(grants)) {
		plan.Grants = append(plan.Grants, *grants[user])
	}
	return plan
}

// findReaches returns one reach for each filter, broadest first.
func findReaches(rules []*Rule, rewriter *Rewriter) []reach {
	var reaches []reach
	taken := map[string]*Rule{}
	for _, rule := range rules {
		if !rule.Forwards() {
			continue
		}
		filter, renamer, err := rewriter.image(rule.Pattern)
		if err != nil {
			if !rule.Audience.Open() {
				rule.Problem = fmt.Errorf("the subscribers list cannot be enforced, because %w", err)
			}
			continue
		}
		if twin := taken[filter]; twin == nil {
			taken[filter] = rule
			reaches = append(reaches, reach{rule, filter, renamer})
		} else if !sameUsers(twin.Audience, rule.Audience) {
			rule.Problem = errSharedKeys(twin)
		}
	}
	slices.SortFunc(reaches, func(a, b reach) int { return topic.Compare(b.filter, a.filter) })
	return reaches
}

func (this reach) conflict(users List, broader []reach, grants map[string]*Grant) error {
	for _, other := range broader {
		if other.renamer != this.renamer && !sameUsers(other.rule.Audience, this.rule.Audience) {
			return errSharedKeys(other.rule)
		}
		for _, user := range users {
			if grant := grants[user]; grant != nil && slices.Contains(grant.Except, other.filter) {
				return fmt.Errorf("the subscribers list cannot be enforced, because %s already takes %q out of a broader row, "+
					"and a router cannot let a user back in below that: narrow one of the rows", other.rule.Name(), user)
			}
		}
	}
	return nil
}

func errSharedKeys(other *Rule) error {
	return fmt.Errorf("the subscribers list cannot be enforced, because %s publishes on the same keys with another list: give both the same list", other.Name())
}

func sameUsers(a, b List) bool {
	return a.Open() && b.Open() || a.Open() == b.Open() && slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
