// Package file keeps policies in a JSON file.
package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy"
)

// pollEvery paces the look at the file. Polling follows renames, symlink swaps
// and bind mounts alike, none of which a watch on the file would survive.
const pollEvery = 200 * time.Millisecond

// Options describes a Store.
type Options struct {
	Path  string
	OrgID string
	// Optional lets a file that has not been seen yet stand for no rows.
	Optional bool
	// StateDir is the folder that holds the history. Without one, none is kept.
	StateDir string
	Log      *zap.Logger
	// Rewrites and Access come from the configuration, and are read-only.
	Rewrites []policy.Rewrite
	Access   policy.Access
}

// Store is a policy.Store. A row's revision is a digest of its text.
type Store struct {
	options Options
	seen    atomic.Bool
	parsed  atomic.Pointer[document] // saves parsing the same text again
	parsing sync.Mutex               // so that those who see one change at once parse it once
	saved   nudge.Chan
}

// New returns a store on a file, which need not exist yet.
func New(options Options) *Store {
	options.Log = cmp.Or(options.Log, zap.NewNop())
	return &Store{options: options, saved: nudge.New()}
}

// Expect gives the rows that the file has held before, so that it is a fault if it is missing. Load shares those that it still holds.
func (s *Store) Expect(rows []*policy.Row) {
	s.seen.Store(true)
	s.parsed.CompareAndSwap(nil, &document{rows: rows})
}

// Load reads the file.
func (s *Store) Load(ctx context.Context) (policy.Snapshot, error) {
	doc, modified, err := s.readOrStart(func() bool { return s.recordedRows(ctx) })
	if err == nil && modified.IsZero() && !s.options.Optional {
		err = fmt.Errorf(`%s does not exist: create it with rows such as [{"pattern": "robots/#"}]`, s.options.Path)
	}
	if err != nil {
		return policy.Snapshot{}, err
	}
	return s.snapshot(doc, modified), nil
}

func (s *Store) snapshot(doc document, modified time.Time) policy.Snapshot {
	snapshot := policy.Snapshot{Rows: doc.rows, Rewrites: s.options.Rewrites, Access: s.options.Access}
	if !modified.IsZero() {
		snapshot.Saved = modified.UnixNano()
	}
	return snapshot
}

// readOrStart is read, but a file that has never been there is an empty document with no time.
// One that has gone is an error: taken for empty, it would drop every message.
func (s *Store) readOrStart(recordedRows func() bool) (doc document, modified time.Time, err error) {
	doc, modified, err = s.read()
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return doc, modified, err
	case !s.seen.Load() && !recordedRows():
		return doc, modified, nil
	}
	// Those rows may be from a first write that has landed since the file was missing.
	doc, modified, err = s.read()
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s does not exist any more: put it back, or write [] there to mean no policies", s.options.Path)
	}
	return doc, modified, err
}

func (s *Store) read() (doc document, modified time.Time, err error) {
	file, err := os.Open(s.options.Path)
	if err != nil {
		return doc, modified, err
	}
	defer file.Close()
	s.seen.Store(true)
	info, err := file.Stat()
	if err != nil {
		return doc, modified, err
	}
	data, err := text.Read(file, MaxBytes)
	if err != nil {
		return doc, modified, fmt.Errorf("%s: %w", s.options.Path, err)
	}
	s.parsing.Lock()
	defer s.parsing.Unlock()
	known := cmp.Or(s.parsed.Load(), &document{})
	if known.digest == xxh3.Hash(data) {
		doc = *known
		doc.sources, err = policy.SplitRows(data)
		return doc, info.ModTime(), err
	}
	doc, err = parse(s.options.Path, data, *known)
	if err != nil {
		return document{}, modified, err
	}
	doc.stamp(s.options.OrgID)
	s.parsed.Store(doc.withoutTexts())
	return doc, info.ModTime(), nil
}

// Watch reports each change of the file, and once at its start. It records edits by hand in the history.
func (s *Store) Watch(ctx context.Context, changed func()) error {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	// The history has its own goroutine, so that a wait for its lock never delays an edit.
	edited := nudge.New()
	var recorder sync.WaitGroup
	defer recorder.Wait()
	recorder.Go(func() { s.recordEdits(ctx, edited) })
	last, _ := os.Stat(s.options.Path)
	changed()
	edited.Send()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		case <-s.saved:
		}
		if now, _ := os.Stat(s.options.Path); !same(last, now) {
			last = now
			changed()
			edited.Send()
		}
	}
}

func same(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}
