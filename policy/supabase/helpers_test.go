package supabase_test

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

// A client is a store under test, with its log.
type client struct {
	*supabase.Store
	must storetest.Store
	logs *observer.ObservedLogs
}

func fixed(secret string) func() (string, error) {
	return func() (string, error) { return secret, nil }
}

func connect(t testing.TB, options supabase.Options) client {
	t.Helper()
	core, logs := observer.New(zap.DebugLevel)
	options.Log = zap.New(core)
	store, err := supabase.New(options)
	rig.Must(t, err)
	return client{store, storetest.Store{Store: store, T: t}, logs}
}

func newMember(project *rig.Supabase, org, role string) supabase.Options {
	email, password := project.AddUser(org, role)
	return supabase.Options{URL: project.URL, OrgID: org, Email: email, Key: fixed(project.PublishableKey), Password: fixed(password)}
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }
