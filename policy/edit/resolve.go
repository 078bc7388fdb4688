package edit

import (
	"fmt"

	"github.com/sluice-bridge/sluice/policy"
)

// A draft is a request turned into steps. Its saves come first, in the request's order.
type draft struct {
	steps []policy.Step
	// label says which step a message is about.
	label func(position int) string
}

func (d draft) saves() (count int) {
	for _, step := range d.steps {
		if step.After != nil {
			count++
		}
	}
	return count
}

// An identity tells records apart where no id is given.
type identity struct {
	kind            policy.Kind
	pattern, bridge string
	rule            any // a policy.Rewrite, which would make the identity of each row several times larger
}

// identityOf takes a rule by all its fields, so that a write which is sent twice adds it once.
func identityOf(record policy.Record) identity {
	id := identity{kind: record.Kind()}
	switch record := record.(type) {
	case *policy.Row:
		id.pattern, id.bridge = record.Pattern, record.Bridge
	case *policy.Rewrite:
		rule := *record
		rule.Stored = policy.Stored{}
		id.rule = rule
	}
	return id
}

// An index finds the records of a snapshot.
type index struct {
	records []policy.Record
	byID    map[string]policy.Record
	lists   policy.Record
}

func indexOf(snapshot policy.Snapshot) index {
	x := index{records: snapshot.Records(), byID: make(map[string]policy.Record, len(snapshot.Rows))}
	for _, record := range x.records {
		x.byID[record.Meta().ID] = record
	}
	x.lists = x.records[len(x.records)-1]
	return x
}

func (x index) find(kind policy.Kind, id string) policy.Record {
	if kind == policy.KindAccess {
		return x.lists
	}
	if record := x.byID[id]; record != nil && record.Kind() == kind {
		return record
	}
	return nil
}

// namesakes returns, for the identity of each of some records, the stored ones that have it.
func (x index) namesakes(records []policy.Record) map[identity][]policy.Record {
	found := make(map[identity][]policy.Record, len(records))
	for _, record := range records {
		found[identityOf(record)] = nil
	}
	for _, stored := range x.records {
		id := identityOf(stored)
		if others, wanted := found[id]; wanted {
			found[id] = append(others, stored)
		}
	}
	return found
}

func checkRevision(stored policy.Record, rev int64) error {
	if rev == 0 || rev == stored.Meta().Rev {
		return nil
	}
	return &policy.Refusal{Conflict: true, Reason: fmt.Sprintf("nothing was saved, because somebody changed %s meanwhile: look at that change, then try again", subject(stored))}
}

// subject names a record inside a sentence.
func subject(record policy.Record) string {
	return map[policy.Kind]string{policy.KindPolicy: "the policy ", policy.KindRewrite: "the rule ", policy.KindAccess: "the "}[record.Kind()] + record.Name()
}

func (x index) current(ref Ref) (policy.Record, error) {
	stored := x.find(ref.Kind, ref.ID)
	if stored == nil {
		return nil, policy.ErrNotFound
	}
	return stored, checkRevision(stored, ref.Rev)
}

func (r Request) label(position int) string {
	switch {
	case position >= len(r.Saves) || len(r.Saves) == 1 && r.Source == "":
		return ""
	case r.Source == "":
		return fmt.Sprintf("row %d: ", position+1)
	}
	return fmt.Sprintf("%s: row %d: ", r.Source, position+1)
}

func (x index) resolve(request Request) (draft, error) {
	d := draft{label: request.label}
	var err error
	d.steps, err = x.stepsByID(request)
	if err != nil {
		return d, err
	}
	claimed := map[policy.Record]bool{}
	var saves []policy.Record
	for i, step := range d.steps {
		if step.Before != nil && claimed[step.Before] {
			return d, &policy.Refusal{Reason: fmt.Sprintf("%sthe id %s is given twice: keep one", d.label(i), step.Before.Meta().ID)}
		}
		claimed[step.Before] = true
		if step.After != nil {
			saves = append(saves, step.After)
		}
	}
	namesakes := x.namesakes(saves)
	for i, step := range d.steps {
		if step.Before != nil || request.OnlyNew && step.After.Kind() == policy.KindPolicy {
			continue
		}
		if stored := firstUnclaimed(namesakes[identityOf(step.After)], claimed); stored != nil {
			if err := checkRevision(stored, step.After.Meta().Rev); err != nil {
				return d, err
			}
			d.steps[i].Before, step.After.Meta().ID, claimed[stored] = stored, stored.Meta().ID, true
		}
	}
	if request.Prune {
		for _, stored := range x.records {
			if stored.Kind() == policy.KindPolicy && !claimed[stored] {
				d.steps, claimed[stored] = append(d.steps, policy.Step{Before: stored}), true
			}
		}
	}
	return d, d.checkTwins(namesakes, claimed)
}

// stepsByID returns a step for each part of a request. A save with no id has no Before yet.
func (x index) stepsByID(request Request) (steps []policy.Step, err error) {
	for i, given := range request.Saves {
		var step policy.Step
		step.After, err = policy.Reread(given)
		if err != nil {
			return nil, &policy.Refusal{Reason: request.label(i) + err.Error(), Field: fieldOf(given, err.Error())}
		}
		if meta := step.After.Meta(); meta.ID != "" {
			step.Before, err = x.current(Ref{given.Kind(), meta.ID, meta.Rev})
			if err != nil {
				return nil, err
			}
			meta.ID = step.Before.Meta().ID
		}
		steps = append(steps, step)
	}
	for _, patch := range request.Patches {
		var step policy.Step
		step.Before, err = x.current(patch.Ref)
		if err != nil {
			return nil, err
		}
		step.After, err = policy.Patched(step.Before, patch.Fields)
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	for _, ref := range request.Deletes {
		stored, err := x.current(ref)
		if err != nil {
			return nil, err
		}
		steps = append(steps, policy.Step{Before: stored})
	}
	return steps, nil
}

func firstUnclaimed(records []policy.Record, claimed map[policy.Record]bool) policy.Record {
	for _, record := range records {
		if !claimed[record] {
			return record
		}
	}
	return nil
}

// checkTwins refuses a step that gives a record the identity of another. Twins that a file already holds may be edited.
func (d draft) checkTwins(namesakes map[identity][]policy.Record, claimed map[policy.Record]bool) error {
	saved := map[identity]int{}
	for _, step := range d.steps {
		if step.After != nil {
			saved[identityOf(step.After)]++
		}
	}
	for i, step := range d.steps {
		if step.After == nil {
			continue
		}
		id := identityOf(step.After)
		switch {
		case step.Before != nil && identityOf(step.Before) == id:
		case saved[id] > 1:
			return &policy.Refusal{Reason: fmt.Sprintf("%s%s is given twice: keep one", d.label(i), step.After.Name())}
		case firstUnclaimed(namesakes[id], claimed) == nil:
		case id.kind == policy.KindPolicy:
			return &policy.Refusal{Conflict: true, Field: "pattern", Reason: fmt.Sprintf("%sa policy for %s already exists: edit that one", d.label(i), step.After.Name())}
		default:
			return &policy.Refusal{Conflict: true, Reason: "the same rule already exists: delete this one, or change it"}
		}
	}
	return nil
}
