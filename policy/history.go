package policy

import (
	"encoding/json"
	"time"
)

// Limits on a history. Past either, the oldest changes go whole. The newest always stays.
const (
	MaxHistoryEdits = 100_000
	MaxHistoryBytes = 128 << 20
)

// Change is one write in the history. Changes are numbered from 1, with no gaps. Its JSON is a stored format.
type Change struct {
	Number int64     `json:"number"`
	At     time.Time `json:"at"`
	Author string    `json:"author"`
	// Undoes is the number of the change that this one rolled back, if any.
	Undoes int64 `json:"undoes,omitempty"`
	// Count is how many edits it has, of which Edits may be only the first.
	Count int    `json:"count"`
	Edits []Edit `json:"edits,omitempty"`
}

// Edit is a Step as the history keeps it: each side is a record's JSON, or is left out.
type Edit struct {
	Kind   Kind            `json:"kind"`
	ID     string          `json:"id"`
	Before json.RawMessage `json:"before,omitempty"`
	After  json.RawMessage `json:"after,omitempty"`
}

// Step decodes both sides.
func (e Edit) Step() Step {
	side := func(text json.RawMessage) Record {
		if text == nil {
			return nil
		}
		record := Decode(e.Kind, text)
		record.Meta().ID = e.ID
		return record
	}
	return Step{side(e.Before), side(e.After)}
}

// HistoryQuery selects changes, newest first.
type HistoryQuery struct {
	// Number selects that change alone, if it is not zero.
	Number int64 `json:"number"`
	Offset int   `json:"offset"`
	Limit  int   `json:"limit"`
	// Edits is how many of each change's edits are wanted.
	Edits int `json:"edits"`
}

// HistoryPage is the answer to a HistoryQuery.
type HistoryPage struct {
	Changes []Change `json:"changes"`
	// Total is how many changes the history holds.
	Total int `json:"total"`
}
