package edit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
)

// maxFaults is how many faults a refusal spells out.
const maxFaults = 20

// Compiler does with a snapshot what a node does.
type Compiler func(context.Context, policy.Snapshot) Compiled

// Compiled is what a node makes of a snapshot before it asks a broker.
type Compiled struct {
	// Errors holds each row, rule and the lists that would be in error.
	Errors  []Error
	Explain func(report.Question) (report.Explanation, error)
}

// Error is why one record would not be in force.
type Error struct{ ID, Name, Detail string }

// A review is a draft with what nodes make of the store before and after it.
type review struct {
	draft
	before func() Compiled // compiled only if it is needed
	after  Compiled
	// ids holds each step's id in the compiled snapshots, where new records have stand-ins.
	ids []string
	// overruled is the refusal that force set aside.
	overruled *policy.Refusal
}

type fault struct{ reason, field string }

func (d draft) faultAt(position int, reason string) fault {
	return fault{d.label(position) + reason, fieldOf(d.steps[position].Record(), reason)}
}

func (e Editor) review(ctx context.Context, snapshot policy.Snapshot, d draft) (*review, error) {
	r := &review{draft: d, before: sync.OnceValue(func() Compiled { return e.Compile(ctx, snapshot) })}
	var unfit []fault
	for i, step := range d.steps {
		if err := e.Store.Accepts(step); err != nil {
			unfit = append(unfit, d.faultAt(i, err.Error()))
		}
		if step.Before == nil {
			step.After.Meta().ID = fmt.Sprint("new record ", i)
		}
		r.ids = append(r.ids, step.Record().Meta().ID)
	}
	if unfit != nil {
		return nil, refusalOf(unfit)
	}
	after := snapshot.With(d.steps)
	if len(after.Rows) > max(policy.MaxRows, len(snapshot.Rows)) {
		return nil, &policy.Refusal{Reason: fmt.Sprintf("nothing was saved, because a store is limited to %d rows: use wildcards to merge some", policy.MaxRows)}
	}
	r.after = e.Compile(ctx, after)
	for _, step := range d.steps {
		if step.Before == nil {
			step.After.Meta().ID = ""
		}
	}
	faults := r.ownFaults()
	if faults == nil {
		faults = r.faultsOfOthers()
	}
	if e.LiveTopics == nil { // nothing more is asked of them, and the write needs the room
		r.before, r.after = nil, Compiled{}
	}
	if faults == nil {
		return r, nil
	}
	r.overruled = refusalOf(faults)
	if !e.Force {
		r.overruled.Forcible = true
		return nil, r.overruled
	}
	return r, nil
}

func detailsByID(errors []Error) map[string]string {
	details := make(map[string]string, len(errors))
	for _, e := range errors {
		details[e.ID] = e.Detail
	}
	return details
}

// ownFaults returns those of the records that are written. Nodes skip one that is disabled, so Check has a say too.
func (r *review) ownFaults() (faults []fault) {
	details := detailsByID(r.after.Errors)
	for i, step := range r.steps {
		if step.After == nil {
			continue
		}
		if err := step.After.Check(); err != nil && !step.SwitchesOff() {
			faults = append(faults, r.faultAt(i, err.Error()))
		} else if detail, failed := details[r.ids[i]]; failed {
			faults = append(faults, r.faultAt(i, detail))
		}
	}
	return faults
}

// faultsOfOthers returns those that the write would cause. Records that are in error already hold nothing up.
func (r *review) faultsOfOthers() (faults []fault) {
	if len(r.after.Errors) == 0 {
		return nil
	}
	known := detailsByID(r.before().Errors)
	for _, e := range r.after.Errors {
		if _, old := known[e.ID]; !old {
			faults = append(faults, fault{fmt.Sprintf("it would put %s in error: %s", e.Name, e.Detail), fieldOf(r.steps[0].Record(), e.Detail)})
		}
	}
	return faults
}

func refusalOf(faults []fault) *policy.Refusal {
	var lines []string
	for _, f := range faults[:min(len(faults), maxFaults)] {
		lines = append(lines, f.reason)
	}
	if len(faults) > maxFaults {
		lines = append(lines, fmt.Sprintf("and %d more", len(faults)-maxFaults))
	}
	return &policy.Refusal{Reason: strings.Join(lines, "\n"), Field: faults[0].field}
}

var (
	unknownField = regexp.MustCompile(`^unknown field "([^"]*)"`)
	word         = regexp.MustCompile(`\w+`)
)

// fieldOf returns the field that a fault is about. Every check, in Go and in the database, names that one first.
func fieldOf(record policy.Record, reason string) string {
	if match := unknownField.FindStringSubmatch(reason); match != nil {
		return match[1]
	}
	cause, _, _ := strings.Cut(reason, ": ") // the next step may name other fields
	fields := policy.FieldNames(record)
	for _, name := range word.FindAllString(cause, -1) {
		if slices.Contains(fields, name) {
			return name
		}
	}
	return ""
}
