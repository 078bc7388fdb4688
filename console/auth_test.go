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
	"testing/synctest"
	"time"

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
	for range 2 * maxGuesses { // a page that keeps polling locks nobody out
		s.answers(first, "GET /status", "", http.StatusUnauthorized, "session has ended")
	}
	s.answers(second, "GET /status", "", http.StatusOK, "")
	s.token.Store(new("another"))
	s.answers(second, "GET /status", "", http.StatusUnauthorized, "http.token has changed")
	s.token.Store(new(""))
	s.answers("", "POST /session", `{"token": " "}`, http.StatusUnauthorized, "not valid")
}

func TestGuessesAreSlowedAndLockNobodyOut(t *testing.T) {
	s := newSite(t)
	session := s.signIn(map[string]string{"token": token})
	for range 3 * maxGuesses {
		s.answers("an old token", "GET /status", "", http.StatusUnauthorized, "not valid")
	}
	guesses := 0
	rig.Until(t, "guesses are limited", func() bool {
		guesses++
		return s.as("", "POST /session", fmt.Sprintf(`{"token": "guess %d"}`, guesses)).Code == http.StatusTooManyRequests
	})
	check(t, "the old token counted once", guesses >= maxGuesses, true)
	s.answers(token, "GET /status", "", http.StatusOK, "")
	s.answers(session, "GET /status", "", http.StatusOK, "")
	s.signIn(map[string]string{"token": token})
}

func TestAWrongGuessHoldsUpTheNextOfItsAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle, began := newThrottle(tokenPause), time.Now()
		guess := func(address string, n int) {
			request := httptest.NewRequest(http.MethodGet, "/", nil)
			request.RemoteAddr = address
			_, _ = throttle.attempt(request, fmt.Sprint(address, n), func() (*login, error) { return nil, errWrongToken })
		}
		for n := range maxGuesses + 5 {
			guess("192.0.2.1:1", n)
		}
		guess("192.0.2.2:1", 0)
		check(t, "the wait, on the test's own clock", time.Since(began), 4*tokenPause)
	})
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

func newSiteOnSupabase(t *testing.T, settings ...string) (s *site, project *rig.Supabase, org string) {
	t.Parallel()
	project = rig.StartSupabase(t, settings...)
	org = project.NewOrg()
	fixed := func(value string) func() (string, error) { return func() (string, error) { return value, nil } }
	email, password := project.AddUser(org, supabase.RoleBridge)
	store, err := supabase.New(supabase.Options{URL: project.URL, OrgID: org, Email: email, Key: fixed(project.PublishableKey), Password: fixed(password)})
	rig.Must(t, err)
	return newSite(t, func(o *Options) { o.Store, o.Supabase, o.OrgID = store, store, org }), project, org
}

func TestASessionIsRefreshedUntilSupabaseEndsIt(t *testing.T) {
	s, project, org := newSiteOnSupabase(t, "jwt_expiry = 8")
	email, password := project.AddUser(org, supabase.RoleAdmin)
	signIn := func() string { return s.signIn(map[string]string{"email": email, "password": password}) }
	count := func(table string) string {
		return project.Text("select count(*)::text from auth."+table+" t join auth.users u on u.id::text = t.user_id::text where u.email = $1", email)
	}
	write := func(session string, status int, text string) {
		s.Helper()
		s.answers(session, "POST /policies?dry_run=true", `{"pattern": "a"}`, status, text)
	}
	before := count("sessions")
	s.answers(signIn(), "DELETE /session", "", http.StatusNoContent, "")
	check(t, "Supabase's sessions after a sign-out", count("sessions"), before)

	session := signIn()
	issued := count("refresh_tokens")
	rig.Until(t, "the token is refreshed", func() bool {
		write(session, http.StatusOK, "added")
		time.Sleep(250 * time.Millisecond)
		return count("refresh_tokens") != issued
	})
	write(session, http.StatusOK, "added")

	project.Auth(project.AccessToken(email, password), "PUT /user", `{"password": "another-password"}`)
	password = "another-password"
	write(session, http.StatusUnauthorized, "change of password")
	s.answers(session, "GET /status", "", http.StatusUnauthorized, "change of password")

	session, bare := signIn(), project.AccessToken(email, password)
	write(bare, http.StatusOK, "added")
	project.Auth(bare, "POST /logout?scope=global", "")
	write(session, http.StatusUnauthorized, "sign in again")
	write(bare, http.StatusUnauthorized, "sign in again")
}

func TestSupabaseUsersActUnderTheirOwnRole(t *testing.T) {
	s, project, org := newSiteOnSupabase(t)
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
