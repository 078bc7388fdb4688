// Package supabase keeps policies in a Supabase project, and their status too.
// It calls the functions that the migrations in supabase/migrations define.
package supabase

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/sluice-bridge/sluice/policy"
)

// Options describes a Store. Without Email, Key must be a secret key.
type Options struct {
	URL, OrgID, Email string
	// Key and Password are read again at each sign-in.
	Key, Password func() (string, error)
	// Code is that of the user's second factor. It serves for one sign-in.
	Code string
	// Bridges are the node's, which its reports make known to the org.
	Bridges []string
	Log     *zap.Logger
}

// Store is a policy.Store. It signs in when it is first used.
type Store struct {
	*project
	session *session

	failing atomic.Bool // the last Load failed
}

type timing struct {
	call      time.Duration // the deadline of one call, its sign-in included
	poll      time.Duration
	quietPoll time.Duration // while Realtime is there
	beat      time.Duration // Realtime's heartbeat
	rejoin    time.Duration // the first wait before Realtime is tried again
}

var usualTiming = timing{call: 15 * time.Second, poll: 5 * time.Second, quietPoll: 30 * time.Second, beat: 25 * time.Second, rejoin: time.Second}

// New checks the options and returns a store. It contacts nothing.
func New(options Options) (*Store, error) {
	address, err := url.Parse(strings.TrimSpace(options.URL))
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" || address.User != nil || address.RawQuery != "" || address.Fragment != "" {
		return nil, errors.New(`supabase.url must be the project's address and no more, such as "https://PROJECT.supabase.co"`)
	}
	// The dashboard also shows the address with the REST path.
	address.Path = strings.TrimSuffix(strings.TrimRight(address.Path, "/"), "/rest/v1")
	org, err := uuid.Parse(options.OrgID)
	switch {
	case err != nil:
		return nil, fmt.Errorf("org_id must be the UUID that your org_member rows hold, not %q", options.OrgID)
	case options.Key == nil:
		return nil, errors.New("supabase.key is missing: give the project's publishable key")
	case options.Email != "" && options.Password == nil:
		return nil, errors.New("supabase.password is missing: give the password of the bridge's user")
	}
	p := &project{url: address.String(), org: org.String(), key: options.Key, bridges: options.Bridges, log: options.Log, transport: newTransport(), timing: usualTiming, userTokens: rate.NewLimiter(rate.Every(userTokenEvery), userTokenBurst)}
	if p.log == nil {
		p.log = zap.NewNop()
	}
	return &Store{project: p, session: p.ownSession(strings.TrimSpace(options.Email), options.Password, options.Code)}, nil
}

// Load implements policy.Store. Every status in it is pending, so that it changes only with an edit.
func (s *Store) Load(ctx context.Context) (policy.Snapshot, error) {
	current, _, err := s.load(ctx, false)
	s.failing.Store(err != nil)
	if err != nil {
		return policy.Snapshot{}, err
	}
	return current.snapshot, nil
}

// LoadWithStatus is Load with the status of each row, rule and the lists as of now.
func (s *Store) LoadWithStatus(ctx context.Context) (policy.Snapshot, error) {
	current, statuses, err := s.load(ctx, true)
	if err != nil {
		return policy.Snapshot{}, err
	}
	snapshot := current.snapshot
	snapshot.Rows, snapshot.Rewrites = slices.Clone(snapshot.Rows), slices.Clone(snapshot.Rewrites)
	for i, row := range snapshot.Rows {
		snapshot.Rows[i] = new(*row)
	}
	for _, record := range snapshot.Records() {
		stored := record.Meta()
		if status, known := statuses[stored.ID]; known {
			stored.Status, stored.StatusDetail = policy.State(status[0]), status[1]
		}
	}
	return snapshot, nil
}
