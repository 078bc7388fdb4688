package rig

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
)

const liteConfig = `[api]
port = %s
max_rows = 1000
[db]
driver = "postgres"
url = %q
[auth]
enabled = true
jwt_secret = %q
publishable_key = %q
secret_key = %q
%s
[auth.email]
enable_confirmations = false
`

// Supabase is Supabase Lite on PostgreSQL, with the shipped migrations. Lite has
// no Realtime, so URL is that of a front which adds a mock of it.
type Supabase struct {
	*Postgres
	URL, PublishableKey, SecretKey string
	Realtime                       *Realtime

	lite, address string
	front         *http.Server
}

// StartSupabase runs a project with no org yet. Settings are lines for [auth], such as "jwt_expiry = 4".
func StartSupabase(t T, settings ...string) *Supabase {
	t.Helper()
	program := filepath.Join(Root(), ".deps", "supabase-lite", "node_modules", "@supabase", "lite", "dist", "cli", "index.js")
	if _, err := os.Stat(program); err != nil {
		t.Fatalf("Supabase Lite is missing: run \"make deps\"")
	}
	liteAddress := FreeAddress(t)
	s := &Supabase{
		Postgres: StartPostgres(t), PublishableKey: "sb_publishable_" + rand.Text(), SecretKey: "sb_secret_" + rand.Text(),
		lite: "http://" + liteAddress, address: FreeAddress(t),
	}
	s.URL = "http://" + s.address

	folder := t.TempDir()
	Must(t, os.CopyFS(filepath.Join(folder, "supabase", "migrations"), os.DirFS(migrations())))
	Write(t, filepath.Join(folder, "supabase"), "config.toml", fmt.Sprintf(liteConfig,
		Port(liteAddress), s.DatabaseURL, rand.Text()+rand.Text(), s.PublishableKey, s.SecretKey, strings.Join(settings, "\n")))
	lite := func(args ...string) *exec.Cmd {
		cmd := exec.Command(Tool(t, "node"), append([]string{program, "--no-telemetry"}, args...)...)
		cmd.Dir, cmd.Env = folder, append(os.Environ(), "DO_NOT_TRACK=1", "LITE_TELEMETRY=0")
		return cmd
	}
	// A hosted project has these from its start.
	s.Exec("create role service_role nologin bypassrls; create publication supabase_realtime")
	if output, err := lite("migration", "up").CombinedOutput(); err != nil {
		t.Fatalf("lite migration up: %v: %s", err, output)
	}
	s.Realtime = startRealtime(s)
	Start(t, lite("start", "--no-admin")).AwaitListening(t, liteAddress)
	// Lite grants everything to everyone at its first REST request, which a hosted project does not.
	s.request(http.MethodGet, "/rest/v1/org_member", s.SecretKey, "")
	s.Migrate("*_grants.sql")

	s.Start()
	t.Cleanup(s.Stop)
	return s
}

// Start opens URL again after Stop.
func (s *Supabase) Start() {
	s.t.Helper()
	target, err := url.Parse(s.lite)
	Must(s.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	routes := http.NewServeMux()
	routes.Handle("/", proxy)
	routes.Handle("/realtime/v1/websocket", s.Realtime)
	listener, err := net.Listen("tcp", s.address)
	Must(s.t, err)
	front := &http.Server{Handler: routes}
	s.front = front
	go func() { _ = front.Serve(listener) }()
}

// Stop cuts every connection to URL and refuses new ones. Exec and Query go on working.
func (s *Supabase) Stop() {
	_ = s.front.Close()
	s.Realtime.Cut()
}

// NewOrg returns the id of a new org, which has no member yet.
func (s *Supabase) NewOrg() string {
	s.t.Helper()
	return s.Text("insert into sluice_org (org_id) values ($1) returning org_id::text", uuid.NewString())
}

// AddUser signs up a new user and makes it a member of an org.
func (s *Supabase) AddUser(org, role string) (email, password string) {
	s.t.Helper()
	email, password = role+"-"+strings.ToLower(rand.Text()[:8])+"@example.com", rand.Text()
	s.request(http.MethodPost, "/auth/v1/signup", s.PublishableKey, login(email, password))
	s.Exec("insert into org_member (org_id, user_id, role) select $1, id, $2 from auth.users where email = $3", org, role, email)
	return email, password
}

// AccessToken signs a user in.
func (s *Supabase) AccessToken(email, password string) string {
	s.t.Helper()
	var session struct {
		AccessToken string `json:"access_token"`
	}
	Must(s.t, json.Unmarshal(s.request(http.MethodPost, "/auth/v1/token?grant_type=password", s.PublishableKey, login(email, password)), &session))
	return session.AccessToken
}

// Auth makes a request of Auth as a signed-in user, such as "PUT /user".
func (s *Supabase) Auth(accessToken, line, body string) {
	s.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	s.request(method, "/auth/v1"+path, s.PublishableKey, body, "Authorization", "Bearer "+accessToken)
}

func login(email, password string) string {
	return fmt.Sprintf(`{"email": %q, "password": %q}`, email, password)
}

func (s *Supabase) request(method, path, key, body string, header ...string) []byte {
	s.t.Helper()
	request, err := http.NewRequest(method, s.lite+path, strings.NewReader(body))
	Must(s.t, err)
	request.Header.Set("apikey", key)
	request.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	Must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		s.t.Fatalf("%s %s: %s %s (%v)", method, path, response.Status, answer, err)
	}
	return answer
}
