package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestEveryRouteNeedsALoginAndIsDocumented(t *testing.T) {
	s := newSite(t)
	manual, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "api.md"))
	rig.Must(t, err)
	for _, route := range (&console{}).routes() {
		s.answers("", route.pattern, "{}", http.StatusUnauthorized, "sign in first")
		check(t, route.pattern+" is in docs/api.md", strings.Contains(string(manual), "`"+route.pattern+"`"), true)
	}
}

func TestASessionEndsWithSignOutOrANewToken(t *testing.T) {
	s := newSite(t)
	first, second := s.signIn(map[string]string{"token": " " + token + "\n"}), s.signIn(map[string]string{"token": token})
	s.answers(first, "GET /session", "", http.StatusOK, `"role":"admin"`)
	s.answers(first, "DELETE /session", "", http.StatusNoContent, "")
	for range 2 * maxAttempts { // a page that keeps polling locks nobody out
		s.answers(first, "GET /status", "", http.StatusUnauthorized, "session has ended")
	}
	s.answers(second, "GET /status", "", http.StatusOK, "")
	s.token.Store(new("another"))
	s.answers(second, "GET /status", "", http.StatusUnauthorized, "session has ended")
	s.token.Store(new(""))
	s.answers("", "POST /session", `{"token": " "}`, http.StatusUnauthorized, "not valid")
}

func TestFailedLoginsAreLimitedByAddress(t *testing.T) {
	s := newSite(t)
	session := s.signIn(map[string]string{"token": token})
	for range maxAttempts / 2 {
		s.answers("guess", "GET /status", "", http.StatusUnauthorized, "not valid")
		s.answers("", "POST /session", `{"token": "guess"}`, http.StatusUnauthorized, "not valid")
	}
	s.answers(token, "GET /status", "", http.StatusTooManyRequests, "wait a minute")
	s.answers(session, "GET /status", "", http.StatusOK, "")

	request, recorder := httptest.NewRequest(http.MethodGet, "/api/v1/status", nil), httptest.NewRecorder()
	request.RemoteAddr = "192.0.2.99:1"
	request.Header.Set("Authorization", "bearer "+token)
	s.handler.ServeHTTP(recorder, request)
	check(t, "another address", recorder.Code, http.StatusOK)
}

func TestOtherSitesAreRefused(t *testing.T) {
	s := newSite(t)
	for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Origin", "https://elsewhere.example"}} {
		check(t, header[0], s.as(token, "POST /policies", `{"pattern": "#"}`, header...).Code, http.StatusForbidden)
	}
	s.answers(token, "GET /policies", "", http.StatusOK, "[]")
	check(t, "the content policy", s.as("", "GET /login", "").Header().Get("Content-Security-Policy"), contentPolicy)
}

func TestPages(t *testing.T) {
	built := fstest.MapFS{"index.html": {Data: []byte("<title>built")}, "assets/main.js": {Data: []byte("script")}}
	get := func(files fstest.MapFS, path, tag string) *httptest.ResponseRecorder {
		request, recorder := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header.Set("If-None-Match", tag)
		pagesOf(files).ServeHTTP(recorder, request)
		return recorder
	}
	check(t, "without a bundle", strings.Contains(get(nil, "/", "").Body.String(), "make build"), true)
	check(t, "a view's address", get(built, "/policies/new", "").Body.String(), "<title>built")
	check(t, "an unchanged file", get(built, "/assets/main.js", get(built, "/assets/main.js", "").Header().Get("ETag")).Code, http.StatusNotModified)
	check(t, "an unknown address", get(built, "/nothing", "").Code, http.StatusNotFound)
}

func TestSupabaseUsersActUnderTheirOwnRole(t *testing.T) {
	t.Parallel()
	project := rig.StartSupabase(t)
	org := project.NewOrg()
	fixed := func(value string) func() (string, error) { return func() (string, error) { return value, nil } }
	email, password := project.AddUser(org, supabase.RoleBridge)
	store, err := supabase.New(supabase.Options{URL: project.URL, OrgID: org, Email: email, Key: fixed(project.PublishableKey), Password: fixed(password)})
	rig.Must(t, err)
	s := newSite(t, func(o *Options) { o.Store, o.Supabase, o.OrgID = store, store, org })

	adminEmail, adminPassword := project.AddUser(org, supabase.RoleAdmin)
	admin := s.signIn(map[string]string{"email": adminEmail, "password": adminPassword})
	s.answers(admin, "POST /policies", `{"pattern": "robots/#"}`, http.StatusCreated, `"status":"pending"`)
	s.answers(admin, "POST /policies", `{"pattern": "robots/#"}`, http.StatusConflict, "already exists")
	s.answers(admin, "POST /rewrites", `{"source_topic": "a/#", "dest_topic": "b/#"}`, http.StatusCreated, `"id"`)
	s.answers(admin, "PUT /access", `{"publishers": ["ann"], "subscribers": ["*"]}`, http.StatusOK, "ann")
	s.answers(token, "POST /policies", `{"pattern": "other/#"}`, http.StatusForbidden, "sign in with an admin's email")

	viewer := project.AccessToken(project.AddUser(org, supabase.RoleViewer))
	for line, text := range map[string]string{"GET /policies": "robots/#", "GET /rewrites": "b/#", "GET /access": "ann", "GET /topics": "[]"} {
		s.answers(viewer, line, "", http.StatusOK, text)
	}
	for _, route := range (&console{}).routes() {
		if !strings.HasPrefix(route.pattern, "GET") && route.pattern != "POST /explain" && route.pattern != "DELETE /session" {
			s.answers(viewer, route.pattern, "{}", http.StatusForbidden, "may look but not change")
		}
	}

	strangerEmail, strangerPassword := project.AddUser(project.NewOrg(), supabase.RoleAdmin)
	s.answers("", "POST /session", fmt.Sprintf(`{"email": %q, "password": %q}`, strangerEmail, strangerPassword), http.StatusForbidden, "not a member")
	s.answers(project.AccessToken(strangerEmail, strangerPassword), "GET /topics", "", http.StatusForbidden, "not a member")
	s.answers("", "POST /session", fmt.Sprintf(`{"email": %q, "password": "wrong"}`, adminEmail), http.StatusUnauthorized, "refused")

	project.Stop()
	s.answers(admin, "GET /policies", "", http.StatusOK, "robots/#")
	s.answers(admin, "POST /publish", `{"topic": "a"}`, http.StatusServiceUnavailable, project.URL)
	project.Start()
	project.Exec("delete from public.org_member where role <> 'bridge'")
	s.answers(admin, "POST /publish", `{"topic": "a"}`, http.StatusUnauthorized, "not a member")
	rig.Until(t, "a viewer who was removed can no longer read", func() bool { return s.as(viewer, "GET /topics", "").Code != http.StatusOK })
}
