package file

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/policy"
)

// Accepts implements policy.Store. The file can hold any row, however broken.
func (*Store) Accepts(step policy.Step) error {
	if step.Record().Kind() != policy.KindPolicy {
		return errors.New("without Supabase, rewrite rules and workspace lists are part of the configuration: edit [[rewrites]] or [acl] there, and restart")
	}
	return nil
}

// Update implements policy.Store, also against other processes.
func (s *Store) Update(ctx context.Context, plan func(policy.Snapshot) (policy.Write, error)) (policy.Written, error) {
	var before document
	var modified time.Time
	var write policy.Write
	planned := false
	replan := func(recordedRows func() bool) error {
		doc, at, err := s.readOrStart(recordedRows)
		if err != nil {
			return &policy.Refusal{Reason: "nothing was saved, because " + err.Error()}
		}
		if !planned || doc.digest != before.digest {
			write, err = plan(s.snapshot(doc, at))
		}
		before, modified, planned = doc, at, true
		return err
	}
	// The first plan takes no lock, so that a dry run or a refusal touches nothing.
	if err := replan(func() bool { return s.recordedRows(ctx) }); err != nil || len(write.Steps) == 0 {
		return policy.Written{}, err
	}
	path, unlock, err := s.lock()
	if err != nil {
		return policy.Written{}, unwritable(path, err)
	}
	defer unlock()
	// The history is held across the write, so that a node does not take it for an edit by hand.
	past, unrecorded := s.openHistory(ctx)
	if unrecorded == nil {
		defer past.Close()
	}
	if err := replan(past.HasRows); err != nil {
		return policy.Written{}, err
	}
	after, positions := before.with(write.Steps)
	if err := s.replace(path, &after); err != nil {
		return policy.Written{}, err
	}
	written := policy.Written{Records: make([]policy.Record, len(positions)), Unrecorded: unrecorded}
	for i, at := range positions {
		if write.Steps[i].After != nil {
			written.Records[i] = new(*after.rows[at])
		}
	}
	if unrecorded == nil {
		written.Change, written.Unrecorded = past.Record(
			before.version(byHand(modified)), after.version(policy.Change{At: time.Now(), Author: write.Author, Undoes: write.Undoes}))
	}
	return written, nil
}

// lock keeps other writers out, and returns the path behind any symlink.
func (s *Store) lock() (path string, unlock func(), err error) {
	path = s.options.Path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return path, nil, err
	}
	// The folder is what is locked, since the file is replaced.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return path, nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return path, nil, errors.Join(err, folder.Close())
	}
	return path, func() { _ = folder.Close() }, nil
}

// with returns the document after some steps on rows, and where each step's row is in it.
func (d document) with(steps []policy.Step) (next document, positions []int) {
	positions = make([]int, len(steps))
	stepOf := make(map[string]int, len(steps))
	for i, step := range steps {
		if step.Before != nil {
			stepOf[step.Before.Meta().ID] = i
		}
	}
	most := len(d.rows) + len(steps)
	next = document{rows: make([]*policy.Row, 0, most), sources: make([]json.RawMessage, 0, most), givenIDs: make([]string, 0, most)}
	keep := func(row *policy.Row, text json.RawMessage, givenID string) {
		next.rows, next.sources, next.givenIDs = append(next.rows, row), append(next.sources, text), append(next.givenIDs, givenID)
	}
	// A written row is decoded from its text, so that the document is what a parse of the file gives.
	put := func(position int, given policy.Row) {
		text := source(given)
		row := decodeRow(text)
		positions[position] = len(next.rows)
		keep(row, text, row.ID)
	}
	for at, row := range d.rows {
		switch i, touched := stepOf[row.ID]; {
		case !touched:
			keep(row, d.sources[at], d.givenIDs[at])
		case steps[i].After != nil:
			put(i, *steps[i].After.(*policy.Row))
		}
	}
	for i, step := range steps {
		if step.Before == nil {
			put(i, *step.After.(*policy.Row))
		}
	}
	return next, positions
}

// replace writes a document over the file, and stamps it.
func (s *Store) replace(path string, doc *document) error {
	data := doc.encode()
	if len(doc.rows) > policy.MaxRows || len(data) > MaxBytes {
		return &policy.Refusal{Reason: fmt.Sprintf("the policy file is limited to %d rows and %d MiB: use wildcards to merge some", policy.MaxRows, MaxBytes>>20)}
	}
	doc.digest = xxh3.Hash(data)
	doc.stamp(s.options.OrgID)
	s.parsing.Lock() // or a reader could parse the new file before the document is known
	defer s.parsing.Unlock()
	if err := renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return unwritable(path, err)
	}
	s.parsed.Store(doc.withoutTexts())
	s.saved.Send()
	return nil
}

func unwritable(path string, err error) error {
	return &policy.Refusal{Reason: fmt.Sprintf("%s cannot be written (%v): edit it where it comes from, or make its folder writable", path, err)}
}
