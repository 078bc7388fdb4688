package supabase_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
)

const (
	fakeOrg = "7d0f3c1e-5b0a-4c57-9d43-2f6f1a8e9b10"
	// Every secret of the fake holds this word.
	hidden = "hidden"
)

// A fake is a project with one policy, whose services a test can replace with faults.
type fake struct {
	url      string
	faults   sync.Map // by service: auth, rest or realtime
	password atomic.Value
	life     atomic.Int32
	signIns  atomic.Int32
	renewals atomic.Int32
}

func startFake(t *testing.T) (*fake, client) {
	f := &fake{}
	f.password.Store(hidden + "-password")
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.url = server.URL
	return f, connect(t, supabase.Options{
		URL: f.url, OrgID: fakeOrg, Email: "bridge@example.com", Key: fixed("sb_publishable_" + hidden),
		Password: func() (string, error) { return f.password.Load().(string), nil },
	})
}

func (f *fake) fail(service string, fault http.HandlerFunc) { f.faults.Store(service, fault) }

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	service := strings.Split(r.URL.Path, "/")[1]
	switch r.URL.Query().Get("grant_type") {
	case "password":
		f.signIns.Add(1)
	case "refresh_token":
		f.renewals.Add(1)
	}
	if fault, set := f.faults.Load(service); set {
		fault.(http.HandlerFunc)(w, r)
	} else if service == "auth" {
		f.grant(w, r)
	} else {
		f.snapshot(w, r)
	}
}

func (f *fake) grant(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintf(w, `{"access_token": "%s-token-%d", "refresh_token": "%[1]s-refresh", "expires_in": %[3]d}`,
		hidden, f.signIns.Load()+f.renewals.Load(), cmp.Or(f.life.Load(), 3600))
}

func (f *fake) snapshot(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintf(w, `{"org_id": %q, "revision": "1", "snapshot": {"policies": [{"pattern": "a"}], "rewrites": [], "access": {}}}`, fakeOrg)
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func wantNoSecret(t *testing.T, store client, err error) {
	t.Helper()
	said := fmt.Sprint(err)
	for _, line := range store.logs.All() {
		said += fmt.Sprint(line.Message, line.ContextMap())
	}
	if strings.Contains(said, hidden) {
		t.Errorf("a secret is shown: %s", said)
	}
}

func TestFaultsNameTheirCause(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	for _, c := range []struct {
		want  string
		fault http.HandlerFunc
	}{
		{"did not answer in time", hang},
		{"did not answer in time", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, `{"org_id":`)
			w.(http.Flusher).Flush()
			hang(w, r)
		}},
		{"unexpected EOF", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, `{}`)
		}},
		{"out of service (HTTP 503: no database)", answer(503, `{"code": "PGRST000", "message": "no database"}`)},
		{"out of service (HTTP 502: an HTML page)", answer(502, "<html>Bad gateway</html>")},
		{"out of service (HTTP 500: null)", answer(500, "null")},
		{"answered with an HTML page", answer(200, "<!doctype html>Sign in to this network")},
		{"answered with null", answer(200, "null")},
		{"answered with an empty body", answer(204, "")},
		{"answered with JSON of another shape", answer(200, "[]")},
		{"which is not what Supabase sends", answer(200, "{}")},
		{"which is not what Supabase sends", answer(200, `{"org_id": "another", "revision": "2", "snapshot": {"policies": [], "rewrites": []}}`)},
		{"which is not what Supabase sends", answer(200, `{"org_id": "`+fakeOrg+`"}`)},
		{"which is not what Supabase sends", answer(200, `{"org_id": "`+fakeOrg+`", "revision": "2"}`)},
		{"which is not what Supabase sends", answer(200, `{"org_id": "`+fakeOrg+`", "revision": "2", "snapshot": {"policies": null}}`)},
		{"HTTP 300", answer(300, `{"code": "PGRST203"}`)},
		{"over its quota", answer(402, "{}")},
		{"check that supabase.url is", answer(404, "not found")},
		{"redirects to " + elsewhere.URL + ", and", func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere.URL+"/?key="+r.Header.Get("apikey"), http.StatusTemporaryRedirect)
		}},
		{"[secret]", func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.WriteHeader(http.StatusBadGateway)
			_ = json.NewEncoder(w).Encode(map[string]string{"message": fmt.Sprint(r.Header, string(body))})
		}},
	} {
		for _, service := range []string{"auth", "rest"} {
			t.Run(service+" "+c.want, func(t *testing.T) {
				f, store := startFake(t)
				if service == "rest" {
					store.must.Rows()
				}
				f.fail(service, c.fault)
				if strings.Contains(c.want, "in time") {
					store.SetCallTimeout(100 * time.Millisecond)
				}
				err := errorOf(store.Load(t.Context()))
				wantText(t, err, c.want)
				wantNoSecret(t, store, err)
				if errors.Is(err, supabase.ErrBadLogin) {
					t.Errorf("%v passes for a bad login", err)
				}
				f.faults.Clear()
				store.SetCallTimeout(rig.Patience)
				if rows := store.must.Rows(); len(rows) != 1 {
					t.Errorf("got %+v after the fault", rows)
				}
			})
		}
	}
}

func TestAWriteIsNotDoneOnAProxysWord(t *testing.T) {
	f, store := startFake(t)
	f.fail("rest", answer(200, "null"))
	for _, err := range []error{
		errorOf(store.must.Save(policy.NewRow("a"))),
		store.must.Delete(policy.KindPolicy, fakeOrg),
		errorOf(store.Report(t.Context(), 1, supabase.Report{})),
		errorOf(store.Nodes(t.Context())),
	} {
		wantText(t, err, "answered with null")
	}
}

var (
	expired  = answer(401, `{"code": "PGRST303", "message": "JWT expired"}`)
	badLogin = answer(400, `{"code": 400, "error_code": "invalid_credentials", "msg": "Invalid login credentials"}`)
)

func (f *fake) wantRequests(t *testing.T, signIns, renewals int32) {
	t.Helper()
	if f.signIns.Load() != signIns || f.renewals.Load() != renewals {
		t.Errorf("got %d sign-ins and %d refreshes, want %d and %d", f.signIns.Load(), f.renewals.Load(), signIns, renewals)
	}
}

func TestAnExpiredTokenIsReplacedOnce(t *testing.T) {
	f, store := startFake(t)
	f.fail("rest", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.Header.Get("Authorization"), "token-1") {
			expired(w, r)
		} else {
			f.snapshot(w, r)
		}
	})
	f.fail("auth", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("grant_type") == "refresh_token" {
			badLogin(w, r)
		} else {
			f.grant(w, r)
		}
	})
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if _, err := store.Load(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	f.fail("rest", expired)
	wantText(t, errorOf(store.Load(t.Context())), "access token has expired", "JWT expired")
	f.wantRequests(t, 2, 1)
}

func TestAWrongPasswordWaitsUntilItChanges(t *testing.T) {
	f, store := startFake(t)
	f.fail("auth", badLogin)
	for range 3 {
		wantIs(t, errorOf(store.Load(t.Context())), supabase.ErrBadLogin)
	}
	f.faults.Clear()
	f.password.Store("corrected")
	store.must.Rows()
	f.wantRequests(t, 2, 0)
}

func TestARateLimitIsHeeded(t *testing.T) {
	f, store := startFake(t)
	f.fail("auth", answer(429, `{"error_code": "over_request_rate_limit", "msg": "Request rate limit reached"}`))
	for range 3 {
		wantText(t, errorOf(store.Load(t.Context())), "limits the rate")
	}
	f.wantRequests(t, 1, 0)
}

func TestATokenServesToItsEndWhileAuthIsAway(t *testing.T) {
	f, store := startFake(t)
	f.life.Store(2)
	signedIn := time.Now()
	store.must.Rows()
	f.fail("auth", answer(503, ""))
	rig.Until(t, "a load fails", func() bool { return errorOf(store.Load(t.Context())) != nil })
	if served := time.Since(signedIn); served < 2*time.Second {
		t.Errorf("the token served for %v of its 2 s", served)
	}
}

func TestMissingMigrationsAsPostgRESTSaysIt(t *testing.T) {
	f, store := startFake(t)
	f.fail("rest", answer(404, `{"code": "PGRST202", "message": "Could not find the function public.sluice_snapshot"}`))
	wantText(t, errorOf(store.Load(t.Context())), "lacks Sluice's migrations")
}

func realtime(frames ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		for _, frame := range frames {
			_ = conn.Write(r.Context(), websocket.MessageText, []byte(frame))
		}
		for err == nil {
			_, _, err = conn.Read(r.Context())
		}
	}
}

const subscribed = `{"topic": "realtime:sluice", "event": "system", "payload": {"extension": "postgres_changes", "status": "ok"}}`

func TestRealtimeFaultsFallBackOnThePoll(t *testing.T) {
	for want, fault := range map[string]http.HandlerFunc{
		"got 403":                    answer(403, ""),
		"got 302":                    func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.String(), http.StatusFound) },
		"apikey=[secret]":            func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"does not answer heartbeats": realtime(subscribed),
		"ended the channel":          realtime(subscribed, `{"topic": "realtime:sluice", "event": "phx_close", "payload": {}}`),
		"bad token [secret]": realtime(`{"topic": "realtime:sluice", "event": "phx_reply",
			"payload": {"status": "error", "response": {"reason": "bad token ` + hidden + `-token-1"}}}`),
	} {
		t.Run(want, func(t *testing.T) {
			f, store := startFake(t)
			f.fail("realtime", fault)
			beat := time.Hour
			if strings.Contains(want, "heartbeats") {
				beat = 50 * time.Millisecond
			}
			store.SetPace(10*time.Millisecond, beat)
			latest := store.must.Follow()
			rig.Until(t, "the warning", func() bool { return store.logs.Len() > 0 })
			wantText(t, errors.New(store.logs.All()[0].ContextMap()["error"].(string)), want)
			f.fail("realtime", answer(404, ""))
			f.fail("rest", answer(503, ""))
			rig.Until(t, "a poll meets the outage", func() bool { return strings.Contains(latest(), "out of service") })
			wantNoSecret(t, store, nil)
		})
	}
}

func TestAFailedLoadIsTriedAgainWhileRealtimeIsThere(t *testing.T) {
	f, store := startFake(t)
	f.fail("realtime", realtime(subscribed))
	var loads atomic.Int32
	f.fail("rest", func(w http.ResponseWriter, r *http.Request) {
		if loads.Add(1) > 4 {
			f.snapshot(w, r)
		}
	})
	store.SetPace(10*time.Millisecond, time.Hour)
	latest := store.must.Follow()
	rig.Until(t, "a load succeeds", func() bool { return latest() == "a" })
}

func TestNewRefusesBadOptions(t *testing.T) {
	for _, address := range []string{"", "project.example", "postgres://127.0.0.1", "http://user:" + hidden + "@127.0.0.1", "http://127.0.0.1?apikey=" + hidden, "http://%"} {
		err := errorOf(supabase.New(supabase.Options{URL: address, OrgID: fakeOrg, Key: fixed("key")}))
		wantText(t, err, "supabase.url must be")
		if strings.Contains(fmt.Sprint(err), hidden) {
			t.Errorf("a secret is shown: %v", err)
		}
	}
	wantText(t, errorOf(supabase.New(supabase.Options{URL: "http://127.0.0.1", OrgID: "local", Key: fixed("key")})), "org_id must be the UUID")
}
