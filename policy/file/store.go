// Package file keeps policies in a JSON file.
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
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
	// Rewrites and Access come from the configuration, and are read-only.
	Rewrites []policy.Rewrite
	Access   policy.Access
}

// Store is a policy.Store. Every row's revision is a digest of the file.
type Store struct {
	options Options
	seen    atomic.Bool
	saved   nudge.Chan
}

// New returns a store on a file, which need not exist yet.
func New(options Options) *Store { return &Store{options: options, saved: nudge.New()} }

// Load reads the file.
func (s *Store) Load(context.Context) (policy.Snapshot, error) {
	doc, saved, err := s.read()
	if errors.Is(err, fs.ErrNotExist) {
		if !s.options.Optional || s.seen.Load() {
			return policy.Snapshot{}, fmt.Errorf(`%s does not exist: create it with rows such as [{"pattern": "robots/#"}]`, s.options.Path)
		}
	} else if err != nil {
		return policy.Snapshot{}, err
	}
	return policy.Snapshot{Rows: doc.rows, Rewrites: s.options.Rewrites, Access: s.options.Access, Saved: saved}, nil
}

func (s *Store) read() (doc document, saved int64, err error) {
	file, err := os.Open(s.options.Path)
	if err != nil {
		return doc, 0, err
	}
	defer file.Close()
	s.seen.Store(true)
	info, err := file.Stat()
	if err != nil {
		return doc, 0, err
	}
	if doc, err = parse(s.options.Path, file); err != nil {
		return doc, 0, err
	}
	doc.stamp(s.options.OrgID)
	return doc, info.ModTime().UnixNano(), nil
}

// Watch reports each change of the file, and once at its start.
func (s *Store) Watch(ctx context.Context, changed func()) error {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	last, _ := os.Stat(s.options.Path)
	changed()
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
		}
	}
}

func same(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}
