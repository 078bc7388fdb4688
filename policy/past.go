package policy

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/sluice-bridge/sluice/internal/text"
)

// Past is what a table needs of the one before it, so that a row in error stays subscribed. Its JSON is a stored format.
type Past struct {
	Rows  []*Row  `json:"-"`
	rules []*Rule // that table's, in this process
	// Failed holds the ids of the rows that were in error.
	Failed map[string]bool `json:"failed,omitempty"`
	// Working holds the last version that worked of each such row, under the id that the row has now.
	Working []*Row `json:"working,omitempty"`
}

// addStandIns adds to the distinct rules a stand-in for each row that forwarded before and is in
// error now. It has the settings that last worked, so the subscription and the queue stay the same.
func (t *Table) addStandIns(distinct []*Rule, past Past) []*Rule {
	t.Past.Failed = map[string]bool{}
	for _, rule := range t.Rules {
		if rule.Problem != nil {
			t.Past.Failed[rule.ID] = true
		}
	}
	if len(t.Past.Failed) == 0 || len(past.Rows) == 0 {
		return distinct
	}
	edit := t.editSince(past, distinct)
	for _, row := range past.subscribed() {
		successor := edit.successor(row)
		if successor == nil || successor.Problem == nil || successor.elsewhere || successor.StandsFor != nil {
			continue
		}
		row = new(*row)
		row.Stored = Stored{ID: successor.ID, Rev: row.Rev}
		standIn := &Rule{Row: new(*row), Problem: successor.Problem, StandsFor: successor}
		if row.Outbound() {
			standIn.Names, _ = t.Publish.namesOf(row.Pattern)
		}
		if position, taken := edit.positions[row.identity()]; taken {
			standIn.Action = distinct[position].Action // a deny still beats the rows that it crosses
			distinct[position] = standIn
		} else {
			distinct = append(distinct, standIn)
		}
		t.Past.Working = append(t.Past.Working, row)
	}
	return distinct
}

// subscribed returns the rows that had a subscription, as they last worked.
func (p Past) subscribed() []*Row {
	rows := slices.Clone(p.Working)
	for _, row := range p.Rows {
		if row.Enabled && row.Action == Forward && !p.Failed[row.ID] && row.Check() == nil {
			rows = append(rows, row)
		}
	}
	return rows
}

// An edit tells what has become of the rows of the table before.
type edit struct {
	distinct  []*Rule
	positions map[identity]int
	disabled  map[identity]bool
	byID      map[string]*Rule // nil for a row that is disabled
	// newlyBroken holds the rows in error that have a new id, by name. In a
	// file that is what a typo in the pattern or the bridge makes of a row.
	newlyBroken map[string]*Rule
	newNames    []string
}

// maxGuesses bounds the search for the nearest name among rows that are newly broken.
const maxGuesses = 16

func (t *Table) editSince(past Past, distinct []*Rule) edit {
	e := edit{distinct: distinct, positions: map[identity]int{}, disabled: map[identity]bool{}, byID: map[string]*Rule{}, newlyBroken: map[string]*Rule{}}
	for position, rule := range distinct {
		e.positions[rule.identity()] = position
	}
	for _, row := range t.Past.Rows {
		if !row.Enabled {
			e.disabled[row.identity()], e.byID[row.ID] = true, nil
		}
	}
	known := make(map[string]bool, len(past.Rows))
	for _, row := range past.Rows {
		known[row.ID] = true
	}
	for _, rule := range t.Rules {
		e.byID[rule.ID] = rule
		if rule.Problem != nil && !rule.elsewhere && !known[rule.ID] && rule.Action == Forward && len(e.newNames) < maxGuesses {
			e.newlyBroken[rule.Name()], e.newNames = rule, append(e.newNames, rule.Name())
		}
	}
	return e
}

// successor returns the rule that an earlier row has become, or nil if it was deleted or disabled. A row that
// went as a broken one came counts as that one: a wrong guess only parks messages until the broken one is mended.
func (e edit) successor(row *Row) *Rule {
	if position, found := e.positions[row.identity()]; found {
		return e.distinct[position]
	}
	if rule, found := e.byID[row.ID]; found {
		return rule
	}
	if e.disabled[row.identity()] || len(e.newNames) == 0 {
		return nil
	}
	return e.newlyBroken[cmp.Or(text.Nearest(row.Name(), e.newNames), e.newNames[0])]
}

// shareRules replaces each plain rule with the earlier table's for the same row, since both tables are held during an edit.
func (t *Table) shareRules(distinct []*Rule, past Past) {
	earlier := make(map[*Row]*Rule, len(past.rules))
	for _, rule := range past.rules {
		if rule.plain() {
			earlier[rule.Row] = rule
		}
	}
	for _, rules := range [][]*Rule{t.Rules, distinct} {
		for i, rule := range rules {
			if same := earlier[rule.Row]; same != nil && rule.plain() {
				rules[i] = same
			}
		}
	}
	t.Past.rules = t.Rules
}

// plain reports whether compiling has added nothing to the row.
func (r *Rule) plain() bool {
	added := *r
	added.Row = nil
	return reflect.ValueOf(&added).Elem().IsZero()
}
