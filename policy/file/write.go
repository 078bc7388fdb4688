package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/google/uuid"

	"github.com/sluice-bridge/sluice/policy"
)

// Save implements policy.Store.
func (s *Store) Save(_ context.Context, rows []policy.Row) ([]policy.Row, error) {
	rows, err := policy.CheckedRows(rows)
	if err != nil {
		return nil, err
	}
	positions := make([]int, len(rows))
	doc, err := s.edit(func(doc *document) error {
		byID, byName := map[string]int{}, map[string]int{}
		for i, row := range doc.rows {
			byID[row.ID], byName[row.Name()] = i, i
		}
		written := map[int]bool{}
		for i, row := range rows {
			at, exists := byID[row.ID]
			twin, taken := byName[row.Name()]
			switch {
			case row.ID != "" && !exists:
				return policy.ErrNotFound
			case taken && (written[twin] || exists && doc.rows[at].Name() != row.Name()):
				return &policy.Refusal{Reason: fmt.Sprintf("a policy for %s already exists: edit that one", row.Name())}
			case exists && written[at]:
				return &policy.Refusal{Reason: fmt.Sprintf("the row with id %s is given twice: keep one", row.ID)}
			case exists:
				delete(byName, doc.rows[at].Name())
			case taken:
				at, row.ID = twin, doc.rows[twin].ID
			default:
				at, row.ID = len(doc.rows), DerivedID(row.Name())
				if _, used := byID[row.ID]; used { // by a row that once had this pattern
					row.ID = uuid.NewString()
				}
				doc.rows, doc.sources = append(doc.rows, row), append(doc.sources, nil)
			}
			doc.rows[at], doc.sources[at] = row, source(row)
			positions[i], written[at], byName[row.Name()] = at, true, at
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	saved := make([]policy.Row, len(rows))
	for i, at := range positions {
		saved[i] = doc.rows[at]
	}
	return saved, nil
}

// Delete implements policy.Store.
func (s *Store) Delete(_ context.Context, ids []string) error {
	_, err := s.edit(func(doc *document) error {
		doomed := map[string]bool{}
		for _, id := range ids {
			doomed[id] = true
		}
		var kept document
		for i, row := range doc.rows {
			if !doomed[row.ID] {
				kept.rows, kept.sources = append(kept.rows, row), append(kept.sources, doc.sources[i])
			}
		}
		if len(kept.rows)+len(doomed) != len(doc.rows) {
			return policy.ErrNotFound
		}
		*doc = kept
		return nil
	})
	return err
}

// edit changes the file as one step, also against other processes.
func (s *Store) edit(change func(*document) error) (document, error) {
	path := s.options.Path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return document{}, unwritable(path, err)
	}
	// The folder is what is locked, since the file is replaced.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return document{}, unwritable(path, err)
	}
	defer folder.Close()
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return document{}, unwritable(path, err)
	}
	doc, _, err := s.read()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return doc, &policy.Refusal{Reason: "nothing was saved, because " + err.Error()}
	}
	if err := change(&doc); err != nil {
		return doc, err
	}
	data := doc.encode()
	if len(doc.rows) > policy.MaxRows || len(data) > MaxBytes {
		return doc, &policy.Refusal{Reason: fmt.Sprintf("the policy file is limited to %d rows and %d MiB: use wildcards to merge some", policy.MaxRows, MaxBytes>>20)}
	}
	if err := renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return doc, unwritable(path, err)
	}
	s.saved.Send()
	doc.rev = revisionOf(data)
	doc.stamp(s.options.OrgID)
	return doc, nil
}

func unwritable(path string, err error) error {
	return &policy.Refusal{Reason: fmt.Sprintf("%s cannot be written (%v): edit it where it comes from, or make its folder writable", path, err)}
}

var errConfigured = &policy.Refusal{Reason: "without Supabase, rewrite rules and workspace lists are part of the configuration: edit [[rewrites]] or [acl] there, and restart"}

// SaveRewrite refuses: the rules are in the configuration.
func (*Store) SaveRewrite(context.Context, policy.Rewrite) (policy.Rewrite, error) {
	return policy.Rewrite{}, errConfigured
}

// DeleteRewrite refuses: the rules are in the configuration.
func (*Store) DeleteRewrite(context.Context, string) error { return errConfigured }

// SaveAccess refuses: the lists are in the configuration.
func (*Store) SaveAccess(context.Context, policy.Access) (policy.Access, error) {
	return policy.Access{}, errConfigured
}
