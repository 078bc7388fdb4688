package console

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

const token = "the-token"

func check[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// A site is a console on a real store and backend. The test says what is in force, and what its node reports.
type site struct {
	*testing.T
	handler http.Handler
	options Options
	path    string
	inForce atomic.Pointer[policy.Snapshot]
	local   atomic.Pointer[statepub.Report]
	token   atomic.Pointer[string]
}

func newSite(t *testing.T, changes ...func(*Options)) *site {
	s := &site{T: t, path: filepath.Join(t.TempDir(), "policies.json")}
	s.inForce.Store(&policy.Snapshot{})
	s.local.Store(&statepub.Report{NodeID: 1})
	s.token.Store(new(token))
	s.options = Options{
		Store: file.New(file.Options{Path: s.path, OrgID: "local", Optional: true, StateDir: filepath.Dir(s.path)}), LiveState: transport.NewMemory(),
		Local:   func() statepub.Report { return *s.local.Load() },
		Compile: storetest.Compile,
		InForce: func() policy.Snapshot { return *s.inForce.Load() },
		Explain: func(_ context.Context, question report.Question) (report.Explanation, error) {
			if question.Topic == "" {
				return report.Explanation{}, &policy.Refusal{Reason: "topic is required"}
			}
			return report.Explanation{Topic: question.Topic}, nil
		},
		ROS2Types: func() []string { return nil }, Tokens: func() []string { return []string{*s.token.Load()} },
		Bridges: []config.Bridge{{Name: "main"}}, OrgID: "local", Log: zap.NewNop(),
	}
	for _, change := range changes {
		change(&s.options)
	}
	s.handler = New(s.options)
	return s
}

// as makes a request, such as "GET /status", with a credential and further header names and values.
func (s *site) as(credential, line, body string, header ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(line, " ")
	request := httptest.NewRequest(method, "/api/v1"+path, strings.NewReader(body))
	if credential != "" {
		request.Header.Set("Authorization", "Bearer "+credential)
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	recorder := httptest.NewRecorder()
	s.handler.ServeHTTP(recorder, request)
	return recorder
}

// answers checks the status of a request, and that the body holds some text.
func (s *site) answers(credential, line, body string, status int, text string) {
	s.Helper()
	got := s.as(credential, line, body)
	if got.Code != status || !strings.Contains(got.Body.String(), text) || status != http.StatusNoContent && !json.Valid(got.Body.Bytes()) {
		s.Errorf("%s: got %d %.300s, want %d and JSON with %q", line, got.Code, got.Body, status, text)
	}
}

func decoded[T any](s *site, line, body string) (result T) {
	s.Helper()
	got := s.as(token, line, body)
	if got.Code >= http.StatusMultipleChoices {
		s.Fatalf("%s: %d %s", line, got.Code, got.Body)
	}
	rig.Must(s, json.Unmarshal(got.Body.Bytes(), &result))
	return result
}

func (s *site) signIn(login map[string]string) string {
	s.Helper()
	body, _ := json.Marshal(login)
	return decoded[sessionAnswer](s, "POST /session", string(body)).Session
}

// runPeer puts a node on the site's backend, which reports one thing for as long as the test runs.
func (s *site) runPeer(node statepub.Report) *statepub.Publisher {
	publisher := statepub.NewPublisher(statepub.Options{Backend: s.options.LiveState, NodeID: node.NodeID, Report: func() statepub.Report { return node }, Book: tally.NewBook(),
		Routes: func() *route.Table { return nil }, Log: zap.NewNop()})
	var running sync.WaitGroup
	running.Go(func() { publisher.Run(s.Context()) })
	s.Cleanup(running.Wait)
	return publisher
}
