package file

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file/history"
)

// ByHand is the author of a change that was found in the file: an editor's, or that of a Sluice with another state folder.
const ByHand = "an edit of the file"

func byHand(modified time.Time) policy.Change { return policy.Change{At: modified, Author: ByHand} }

func (d document) version(change policy.Change) history.Version {
	ids := make([]string, len(d.rows))
	for i := range d.rows {
		ids[i] = d.rows[i].ID
	}
	return history.Version{Digest: d.digest, IDs: ids, Texts: d.sources, Change: change}
}

// historyPath depends on the file's name alone: a folder that is moved or mounted elsewhere is the same store.
func (s *Store) historyPath() string {
	return filepath.Join(s.options.StateDir, filepath.Base(s.options.Path)+".history.db")
}

func (s *Store) openHistory(ctx context.Context) (*history.File, error) {
	if s.options.StateDir == "" {
		return nil, errors.New("there is no state folder")
	}
	return history.Open(ctx, s.historyPath())
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// recordedRows reports whether the file held rows when the history last saw it.
func (s *Store) recordedRows(ctx context.Context) bool {
	if missing(s.historyPath()) {
		return false
	}
	past, err := s.openHistory(ctx)
	if err != nil {
		return false
	}
	defer past.Close()
	return past.HasRows()
}

// catchUp records what was done to the file since the history last looked, and then lets read use
// the history. Where there is no state folder, which only a write or a node makes, it does nothing.
func (s *Store) catchUp(ctx context.Context, read func(*history.File) error) error {
	if missing(s.options.StateDir) {
		return nil
	}
	past, err := s.openHistory(ctx)
	if err != nil {
		return err
	}
	defer past.Close()
	// A file that is broken or gone is no change: the last good set stays in force.
	if doc, modified, unread := s.read(); unread == nil || errors.Is(unread, fs.ErrNotExist) && !past.HasRows() {
		if _, err := past.Record(doc.version(byHand(modified))); err != nil {
			return err
		}
	}
	return read(past)
}

func (s *Store) recordEdits(ctx context.Context, edited nudge.Chan) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-edited:
		}
		err := s.catchUp(ctx, func(*history.File) error { return nil })
		if err != nil && ctx.Err() == nil {
			s.options.Log.Warn("cannot record the policy file in the history", zap.Error(err))
		}
	}
}

// History implements policy.Store.
func (s *Store) History(ctx context.Context, query policy.HistoryQuery) (page policy.HistoryPage, err error) {
	err = s.catchUp(ctx, func(past *history.File) (err error) {
		page, err = past.Read(query)
		return err
	})
	return page, err
}
