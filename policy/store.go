package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Snapshot is everything that a store holds for one org, read at one moment.
type Snapshot struct {
	Rows     []Row     `json:"policies"`
	Rewrites []Rewrite `json:"rewrites"`
	Access   Access    `json:"access"`
	// Saved differs after each save in a store whose revisions do not, so that saving again still retries.
	Saved int64 `json:"-"`
}

// Store is where policies are kept. It is safe for concurrent use.
type Store interface {
	// Load returns a whole snapshot or an error, never a part. The caller must not change it.
	Load(context.Context) (Snapshot, error)
	// Watch calls changed whenever Load may have a new answer, or a new error,
	// and returns when the context ends.
	Watch(ctx context.Context, changed func()) error

	// Save writes all of rows or none, and returns them as stored. A row with an
	// ID replaces that row; one without replaces the row with its pattern and
	// bridge, or is added. A bad or duplicate row gives a *Refusal.
	Save(ctx context.Context, rows []Row) ([]Row, error)
	// Delete removes all of the rows or, with ErrNotFound, none.
	Delete(ctx context.Context, ids []string) error
	// SaveRewrite replaces the rule with that ID, or adds one that has none.
	SaveRewrite(context.Context, Rewrite) (Rewrite, error)
	DeleteRewrite(ctx context.Context, id string) error
	SaveAccess(context.Context, Access) (Access, error)
}

// Errors of a Store's writes.
var (
	ErrNotFound  = errors.New("it does not exist, or was deleted meanwhile")
	ErrForbidden = errors.New("this account may not change policies")
)

// Refusal is a write that the store turned down. Its text is fit to show beside a Save button.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

// Checked returns a row, a rule or the lists as they will be read back, and what is wrong with them then.
func Checked[T interface{ Check() error }](value T) (read T, err error) {
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, &read)
	}
	if err != nil {
		return read, cmp.Or(value.Check(), err)
	}
	return read, read.Check()
}

// CheckedRows is Checked on each row, with a *Refusal for the first that is bad.
func CheckedRows(rows []Row) ([]Row, error) {
	read := make([]Row, len(rows))
	for i, row := range rows {
		var err error
		if read[i], err = Checked(row); err != nil {
			if len(rows) > 1 {
				err = fmt.Errorf("row %d: %w", i+1, err)
			}
			return nil, &Refusal{Reason: err.Error()}
		}
	}
	return read, nil
}
