package policy

import (
	"context"
	"errors"
	"slices"
)

// Snapshot is everything that a store holds for one org, read at one moment.
type Snapshot struct {
	// Rows never change, so one snapshot shares with the next those that an edit left alone.
	Rows     []*Row    `json:"policies"`
	Rewrites []Rewrite `json:"rewrites"`
	Access   Access    `json:"access"`
	// Saved differs after each save in a store whose revisions do not, so that saving again still retries.
	Saved int64 `json:"-"`
}

// Store is where policies are kept. It is safe for concurrent use. Writes go through edit.Editor, which checks them.
type Store interface {
	// Load returns a whole snapshot or an error, never a part. The caller must not change it.
	Load(context.Context) (Snapshot, error)
	// Watch calls changed whenever Load may have a new answer, or a new error,
	// and returns when the context ends.
	Watch(ctx context.Context, changed func()) error

	// Accepts says why the store cannot hold the result of a step, even by force.
	Accepts(Step) error
	// Update stores all or none of the write that plan makes of the current snapshot. If
	// another write comes between, it calls plan again. A write with no steps touches nothing.
	Update(ctx context.Context, plan func(Snapshot) (Write, error)) (Written, error)
	History(context.Context, HistoryQuery) (HistoryPage, error)
}

// Step replaces one record. Before is nil where it adds one, and After where it deletes one.
type Step struct{ Before, After Record }

// Record is the step's record as it will be or, if it is deleted, as it was.
func (s Step) Record() Record {
	if s.After != nil {
		return s.After
	}
	return s.Before
}

// SwitchesOff reports whether the step disables a record and changes nothing else, which even a broken one allows.
func (s Step) SwitchesOff() bool {
	if s.Before == nil || s.After == nil {
		return false
	}
	differences := s.Differences()
	return len(differences) == 1 && differences[0].Field == "enabled" && string(differences[0].After) == "false"
}

// Write is steps that are stored together, as one Change.
type Write struct {
	Steps []Step
	// Author is for a store that does not know its caller.
	Author string
	Undoes int64
}

// Written is the result of a Write.
type Written struct {
	// Records holds each step's record as it is stored, and nil for a deletion.
	Records []Record
	// Change is the write's number in the history. It is zero if nothing differs, or with Unrecorded.
	Change int64
	// Unrecorded says why the history lacks the write.
	Unrecorded error
}

// Records returns the rows, the rules and the lists. They point into the snapshot.
func (s *Snapshot) Records() []Record {
	records := make([]Record, 0, len(s.Rows)+len(s.Rewrites)+1)
	for _, row := range s.Rows {
		records = append(records, row)
	}
	for i := range s.Rewrites {
		records = append(records, &s.Rewrites[i])
	}
	return append(records, &s.Access)
}

// With returns the snapshot after some steps. A record keeps its place, and a new one comes last.
func (s Snapshot) With(steps []Step) Snapshot {
	replaced, added := map[string]Record{}, []Record{}
	for _, step := range steps {
		if row, isRow := step.After.(*Row); isRow { // its owner may go on changing it
			step.After = new(*row)
		}
		if step.Before == nil {
			added = append(added, step.After)
		} else {
			replaced[step.Before.Meta().ID] = step.After
		}
	}
	next := Snapshot{Rows: make([]*Row, 0, len(s.Rows)+len(added)), Rewrites: []Rewrite{}}
	for _, record := range slices.Concat(s.Records(), added) {
		if replacement, found := replaced[record.Meta().ID]; found {
			record = replacement
		}
		switch record := record.(type) {
		case *Row:
			next.Rows = append(next.Rows, record)
		case *Rewrite:
			next.Rewrites = append(next.Rewrites, *record)
		case *Access:
			next.Access = *record
		}
	}
	return next
}

// Errors of writes.
var (
	ErrNotFound  = errors.New("it does not exist, or was deleted meanwhile")
	ErrForbidden = errors.New("this account may not change policies")
	ErrUncertain = errors.New("the write may have been saved, and sending it again does not make it twice")
)

// Refusal is a write that was turned down. Its text is fit to show beside a Save button.
type Refusal struct {
	Reason string
	// Field is the one at fault, if there is one.
	Field string
	// Conflict means that the write rests on something that has changed since.
	Conflict bool
	// Forcible means that the write is stored if it is forced.
	Forcible bool
}

func (r *Refusal) Error() string { return r.Reason }
