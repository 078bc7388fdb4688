package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// Audiences is the lists of one kind in the form that a router can enforce: as
// filters over the names that messages have after rewriting.
type Audiences struct {
	// Restricted is kept from everyone who has no grant for it.
	Restricted []string
	Grants     []Grant
}

// Grant lets one user, or Anyone, use Allow less Except.
type Grant struct {
	User          string
	Allow, Except []string
}

// A listKind is a list of the mesh's users.
type listKind struct {
	name string
	// of returns a rule's list, and whether its keys have to do with lists of this kind.
	of func(*Rule) (List, bool)
}

var (
	// Sluice itself has to read an outbound row's keys, so that counts as open.
	subscribersList = listKind{"subscribers", func(r *Rule) (List, bool) { return r.Audience, r.Forwards() }}
	publishersList  = listKind{"publishers", func(r *Rule) (List, bool) { return r.Commanders, r.Forwards() && r.Outbound() }}
)

func (k listKind) unenforceable(cause error) error {
	return fmt.Errorf("the %s list cannot be enforced, because %w", k.name, cause)
}

// A reach is where the messages of some rules land. They all have the same list.
type reach struct {
	filter   string
	audience List
	origins  []origin
	failed   bool
}

type origin struct {
	rule    *Rule
	renamer *Renaming
	denies  []string // the patterns of those that the rule lies wholly inside
}

// planAudiences puts in error each rule whose list a router could not follow exactly.
func planAudiences(kind listKind, rules []*Rule, rewriter *Rewriter, bridges int) Audiences {
	if !slices.ContainsFunc(rules, func(r *Rule) bool { users, counts := kind.of(r); return counts && !users.Open() }) {
		return Audiences{}
	}
	reaches := findReaches(kind, rules, rewriter)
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
		var narrower, broader []*reach
		for _, i := range index.Overlapping(filters[position]) {
			switch other := reaches[i]; {
			case other.audience.Open():
			case i > position:
				narrower = append(narrower, other)
			case i < position:
				broader = append(broader, other)
			}
		}
		users := this.audience
		if users.Open() {
			if !slices.ContainsFunc(broader, func(other *reach) bool { return !other.failed }) {
				continue
			}
			users = List{Anyone}
		}
		if err := this.conflict(users, broader, grants, bridges); err != nil {
			this.failed = true
			for _, o := range this.origins {
				o.rule.Problem = kind.unenforceable(err)
			}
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
				if !slices.Contains(other.audience, user) {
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
func findReaches(kind listKind, rules []*Rule, rewriter *Rewriter) []*reach {
	byFilter, deniesAround := map[string]*reach{}, indexDenies(rules)
	for _, rule := range rules {
		users, counts := kind.of(rule)
		if !counts {
			continue
		}
		filter, renamer, err := rewriter.image(rule.Pattern)
		from := origin{rule, renamer, deniesAround(rule.Pattern)}
		switch twin := byFilter[filter]; {
		case err != nil && users.Open():
		case err != nil:
			rule.Problem = kind.unenforceable(err)
		case twin == nil:
			byFilter[filter] = &reach{filter: filter, audience: users, origins: []origin{from}}
		case sameUsers(twin.audience, users):
			twin.origins = append(twin.origins, from)
		default:
			rule.Problem = kind.unenforceable(errSharedKeys(twin.origins[0].rule))
		}
	}
	return slices.SortedFunc(maps.Values(byFilter), func(a, b *reach) int { return topic.Compare(b.filter, a.filter) })
}

// indexDenies returns a function that gives the patterns of the denies which cover a pattern.
func indexDenies(rules []*Rule) func(pattern string) []string {
	denies := map[string]bool{}
	for _, rule := range rules {
		if rule.Action == Deny {
			denies[rule.Pattern] = true
		}
	}
	patterns := slices.Collect(maps.Keys(denies))
	index := topic.NewIndex(patterns)
	return func(pattern string) (around []string) {
		for _, position := range index.Overlapping(pattern) {
			if topic.Covers(patterns[position], pattern) {
				around = append(around, patterns[position])
			}
		}
		return around
	}
}

func (r *reach) conflict(users List, broader []*reach, grants map[string]*Grant, bridges int) error {
	for _, other := range broader {
		for _, theirs := range other.origins {
			displaces := func(ours origin) bool { return ours.displaces(theirs, bridges) }
			if !other.failed && !sameUsers(other.audience, r.audience) && !slices.ContainsFunc(r.origins, displaces) {
				return errSharedKeys(theirs.rule)
			}
		}
		for _, user := range users {
			if grant := grants[user]; grant != nil && slices.Contains(grant.Except, other.filter) {
				return fmt.Errorf("%s already takes %q out of a broader row, "+
					"and a router cannot let a user back in below that: narrow one of the rows", other.origins[0].rule.Name(), user)
			}
		}
	}
	return nil
}

// displaces reports whether a broader rule puts nothing on the keys that it shares with this one.
// A router sees only keys, so whatever it did put there would go to this one's audience.
func (o origin) displaces(broader origin, bridges int) bool {
	everywhere := o.rule.Bridge == "" || o.rule.Bridge == broader.rule.Bridge || bridges == 1
	// Inside a deny that crosses this rule, the broader one wins after all.
	overruled := slices.ContainsFunc(broader.denies, func(deny string) bool { return !topic.Covers(deny, o.rule.Pattern) })
	return everywhere && !overruled && o.renamer == broader.renamer &&
		(o.renamer == nil || o.renamer.keepsTopicsApart() && topic.Compare(o.rule.Pattern, broader.rule.Pattern) < 0)
}

func errSharedKeys(other *Rule) error {
	return fmt.Errorf("%s uses the same keys with another list: give both the same list", other.Name())
}

func sameUsers(a, b List) bool {
	return a.Open() && b.Open() || a.Open() == b.Open() && slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
