package supabase

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/sluice-bridge/sluice/policy"
)

// The database deals rows and statuses into buckets, and sends those whose digests we lack.

// A policyBucket's exported fields are what the database sends, and what a copy on disk holds.
type policyBucket struct {
	Digest  string          `json:"digest"`
	Rows    json.RawMessage `json:"rows"`
	Created []int64         `json:"created"` // of each row, by which the snapshot is sorted

	rows []*policy.Row
}

func (b *policyBucket) decode() bool {
	return json.Unmarshal(b.Rows, &b.rows) == nil && len(b.rows) == len(b.Created) && !slices.Contains(b.rows, nil)
}

type statusBucket struct {
	Digest   string               `json:"digest"`
	Statuses map[string][2]string `json:"statuses"` // the status and its detail, by id
}

// loaded never changes.
type loaded struct {
	revision string
	snapshot policy.Snapshot
	// These may be older than the snapshot, which a write brings up to date without them.
	buckets        map[string]*policyBucket
	rewritesDigest string
}

// known is the argument of sluice_changes: the digests of what we have.
type known struct {
	Revision string            `json:"revision"`
	Policies map[string]string `json:"policies"`
	Rewrites string            `json:"rewrites"`
	Statuses map[string]string `json:"statuses,omitzero"` // nil asks for none
}

// changes is the answer of sluice_changes or, in its last two fields, of sluice_snapshot.
type changes struct {
	envelope
	Revision       string                   `json:"revision"`
	PolicyBuckets  map[string]*policyBucket `json:"policy_buckets"`
	RewritesDigest string                   `json:"rewrites_digest"`
	Rewrites       []policy.Rewrite         `json:"rewrites"`
	Access         *policy.Access           `json:"access"`
	StatusBuckets  map[string]*statusBucket `json:"status_buckets"`

	Snapshot *policy.Snapshot     `json:"snapshot"`
	Statuses map[string][2]string `json:"statuses"`
}

func digests[Bucket any](buckets map[string]*Bucket, digest func(*Bucket) string) map[string]string {
	all := make(map[string]string, len(buckets))
	for key, bucket := range buckets {
		all[key] = digest(bucket)
	}
	return all
}

// merged returns some buckets after changes, in which nil stands for one that is gone.
func merged[Bucket any](before, changed map[string]*Bucket) map[string]*Bucket {
	all := maps.Collect(maps.All(before))
	maps.Copy(all, changed)
	maps.DeleteFunc(all, func(_ string, bucket *Bucket) bool { return bucket == nil })
	return all
}

// load returns the snapshot and, if asked, each id's status and detail.
func (s *Store) load(ctx context.Context, withStatus bool) (*loaded, map[string][2]string, error) {
	last, lastStatuses := cmp.Or(s.last.Load(), &loaded{}), *cmp.Or(s.lastStatuses.Load(), new(map[string]*statusBucket))
	have := known{Revision: last.revision, Policies: digests(last.buckets, func(b *policyBucket) string { return b.Digest }), Rewrites: last.rewritesDigest}
	if withStatus {
		have.Statuses = digests(lastStatuses, func(b *statusBucket) string { return b.Digest })
	}
	var answer changes
	err := s.call(ctx, "sluice_changes", arguments{"known": asText{have}}, &answer)
	if refused := (*httpError)(nil); errors.As(err, &refused) && refused.unmigrated() { // a node has to forward before the project is migrated
		err = s.call(ctx, "sluice_snapshot", arguments{"known": last.revision, "with_status": withStatus}, &answer)
	}
	if err != nil {
		return nil, nil, err
	}
	if answer.StatusBuckets != nil {
		buckets := merged(lastStatuses, answer.StatusBuckets)
		s.lastStatuses.Store(&buckets)
		answer.Statuses = map[string][2]string{}
		for _, bucket := range buckets {
			maps.Copy(answer.Statuses, bucket.Statuses)
		}
	}
	current := last
	if answer.Revision != last.revision {
		current = s.apply(last, answer)
	}
	if current == nil || answer.Revision == "" || withStatus && answer.Statuses == nil {
		return nil, nil, s.unexpected("half an answer")
	}
	return current, answer.Statuses, nil
}

// apply returns what is loaded after some changes, or nil if they are not whole.
func (p *project) apply(last *loaded, answer changes) *loaded {
	if whole := answer.Snapshot; whole != nil && whole.Rows != nil && !slices.Contains(whole.Rows, nil) && whole.Rewrites != nil && answer.Revision != "" {
		return p.remember(loaded{revision: answer.Revision, snapshot: *whole})
	}
	if answer.Rewrites == nil && answer.RewritesDigest == last.rewritesDigest {
		answer.Rewrites = slices.Clone(last.snapshot.Rewrites)
	}
	if answer.Revision == "" || answer.PolicyBuckets == nil || answer.Rewrites == nil || answer.Access == nil {
		return nil
	}
	for _, bucket := range answer.PolicyBuckets {
		if bucket != nil && !bucket.decode() {
			return nil
		}
		if bucket != nil && p.copyPath == "" {
			bucket.Rows = nil
		}
	}
	next := loaded{revision: answer.Revision, buckets: merged(last.buckets, answer.PolicyBuckets), rewritesDigest: answer.RewritesDigest}
	next.snapshot = policy.Snapshot{Rows: gather(next.buckets), Rewrites: answer.Rewrites, Access: *answer.Access}
	if p.copyPath != "" && len(answer.PolicyBuckets) > 0 {
		p.saveCopy(next.buckets)
	}
	return p.remember(next)
}

// gather returns the rows of some buckets, oldest first.
func gather(buckets map[string]*policyBucket) []*policy.Row {
	type entry struct {
		created int64
		row     *policy.Row
	}
	var entries []entry
	for _, bucket := range buckets {
		for i, row := range bucket.rows {
			entries = append(entries, entry{bucket.Created[i], row})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.row.ID, b.row.ID))
	})
	rows := make([]*policy.Row, len(entries))
	for i, e := range entries {
		rows[i] = e.row
	}
	return rows
}

// remember keeps a snapshot for as long as the database says that its revision is the latest.
func (p *project) remember(current loaded) *loaded {
	for _, record := range current.snapshot.Records() {
		// Rows of an earlier snapshot are as they should be, and others are reading them.
		if stored := record.Meta(); stored.OrgID != p.org || stored.Status != policy.Pending || stored.StatusDetail != "" {
			stored.OrgID, stored.Status, stored.StatusDetail = p.org, policy.Pending, ""
		}
	}
	p.last.Store(&current)
	return &current
}

// KeepCopy has the store keep the rows in a file, so that the next process too fetches only what has changed. Call it
// before any load. The database confirms each part before it is used, so a copy that is old or cannot be read only costs time.
func (s *Store) KeepCopy(path string) {
	s.copyPath = path
	var buckets map[string]*policyBucket
	if data, err := os.ReadFile(path); err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(&buckets) == nil {
		maps.DeleteFunc(buckets, func(_ string, bucket *policyBucket) bool { return !bucket.decode() })
		s.last.Store(&loaded{buckets: buckets})
	}
}

func (p *project) saveCopy(buckets map[string]*policyBucket) {
	var data bytes.Buffer
	if gob.NewEncoder(&data).Encode(buckets) == nil {
		_ = renameio.WriteFile(p.copyPath, data.Bytes(), 0o600, renameio.WithTempDir(filepath.Dir(p.copyPath)))
	}
}
