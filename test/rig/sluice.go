package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
)

// Token opens the API of every Sluice that the rig starts.
const Token = "the-rig-token"

// Sluice is the real binary, run in a folder of its own on the sluice.toml there.
type Sluice struct {
	*Process
	Folder  string
	Address string   // of its HTTP server
	Env     []string // further variables
	Program string

	t T
}

// NewSluice prepares a node with a configuration, to which the address and token of its API are added.
func NewSluice(t T, format string, args ...any) *Sluice {
	t.Helper()
	s := &Sluice{Folder: t.TempDir(), Address: FreeAddress(t), Program: Build(t, "./cmd/sluice"), t: t}
	s.Configure(format, args...)
	return s
}

// Configure replaces sluice.toml.
func (s *Sluice) Configure(format string, args ...any) {
	s.t.Helper()
	Write(s.t, s.Folder, "sluice.toml", fmt.Sprintf(format, args...))
}

// SetPolicies replaces policies.json in one step, as an editor does. Each row is a JSON object, or a bare pattern.
func (s *Sluice) SetPolicies(rows ...string) {
	s.t.Helper()
	rows = slices.Clone(rows)
	for i, row := range rows {
		if !strings.HasPrefix(row, "{") {
			rows[i] = fmt.Sprintf(`{"pattern": %q}`, row)
		}
	}
	Must(s.t, os.Rename(Write(s.t, s.Folder, "policies.new", "["+strings.Join(rows, ",\n")+"]"), filepath.Join(s.Folder, "policies.json")))
}

// Command prepares the binary with arguments, in the node's folder.
func (s *Sluice) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.Program, args...)
	cmd.Dir = s.Folder
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "SLUICE_") })
	cmd.Env = append(append(cmd.Env, "SLUICE_HTTP_LISTEN="+s.Address, "SLUICE_HTTP_TOKEN="+Token), s.Env...)
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command to its end.
func (s *Sluice) Run(args ...string) Result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := s.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	process := Start(s.t, cmd)
	defer time.AfterFunc(2*Patience, process.Kill).Stop() // so that a command which never ends fails its own test
	code := process.Wait()
	return Result{stdout.String(), stderr.String(), code}
}

// Launch starts "sluice run", or another command that serves, and waits only for its HTTP server.
func (s *Sluice) Launch(args ...string) {
	s.t.Helper()
	if len(args) == 0 {
		args = []string{"run"}
	}
	s.Process = Start(s.t, s.Command(args...))
	s.AwaitListening(s.t, s.Address)
}

// Start is Launch, and a wait until the node is ready.
func (s *Sluice) Start(args ...string) {
	s.t.Helper()
	s.Launch(args...)
	Until(s.t, "Sluice is ready", s.Ready)
}

// Ready asks /readyz.
func (s *Sluice) Ready() bool {
	status, _ := s.Request(http.MethodGet, "/readyz", "")
	return status == http.StatusOK
}

// Request calls the node with the token. The status is zero if there is no answer.
func (s *Sluice) Request(method, path, body string) (status int, answer string) {
	request, _ := http.NewRequest(method, "http://"+s.Address+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// Get reads a JSON answer of a node's API.
func Get[Answer any](s *Sluice, path string) (answer Answer) {
	s.t.Helper()
	status, body := s.Request(http.MethodGet, "/api/v1"+path, "")
	if status != http.StatusOK {
		s.t.Fatalf("GET %s: %d %s", path, status, body)
	}
	Must(s.t, json.Unmarshal([]byte(body), &answer))
	return answer
}

// Row is what the API says of a policy.
type Row struct {
	ID       string         `json:"id"`
	Pattern  string         `json:"pattern"`
	Rev      int64          `json:"rev"`
	Status   policy.State   `json:"status"`
	Detail   string         `json:"status_detail"`
	ReadOnly bool           `json:"read_only"`
	Counters report.Account `json:"counters"`
}

// Rows lists the policies.
func (s *Sluice) Rows() []Row {
	s.t.Helper()
	return Get[[]Row](s, "/policies")
}

// AwaitRow waits until the first row with a pattern meets a condition.
func (s *Sluice) AwaitRow(pattern, what string, holds func(Row) bool) (row Row) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the row was last %+v", row)
		}
	}()
	Until(s.t, pattern+" "+what, func() bool {
		rows := s.Rows()
		position := slices.IndexFunc(rows, func(r Row) bool { return r.Pattern == pattern })
		if position >= 0 {
			row = rows[position]
		}
		return position >= 0 && holds(row)
	})
	return row
}

// AwaitStatus waits until a row has a status whose detail holds some text.
func (s *Sluice) AwaitStatus(pattern string, state policy.State, detail string) Row {
	s.t.Helper()
	return s.AwaitRow(pattern, fmt.Sprintf("is %s with %q", state, detail), func(row Row) bool {
		return row.Status == state && strings.Contains(row.Detail, detail)
	})
}

// Edit is SetPolicies, and a wait until every row of the new file is past pending.
func (s *Sluice) Edit(rows ...string) {
	s.t.Helper()
	s.SetPolicies(rows...)
	Until(s.t, "the edit is in force", func() bool { return len(s.Rows()) == len(rows) && s.InForce() })
}

// InForce reports whether every row is that of the file as it is now, and past pending.
func (s *Sluice) InForce() bool {
	s.t.Helper()
	saved, err := file.New(file.Options{Path: filepath.Join(s.Folder, "policies.json")}).Load(context.Background())
	Must(s.t, err)
	rows := s.Rows()
	return !slices.ContainsFunc(rows, func(row Row) bool { return row.Status == policy.Pending }) &&
		slices.EqualFunc(slices.DeleteFunc(rows, func(row Row) bool { return row.ReadOnly }), saved.Rows, func(shown Row, row *policy.Row) bool { return shown.Rev == row.Rev })
}

// Settled waits until a row has received some messages and has none queued.
func (s *Sluice) Settled(pattern string, received uint64) report.Account {
	s.t.Helper()
	return s.AwaitRow(pattern, fmt.Sprintf("has dealt with %d messages", received), func(row Row) bool {
		return row.Counters.Received >= received && row.Counters.Queued == 0
	}).Counters
}

// Status is what /api/v1/status says.
type Status struct {
	Ready  bool            `json:"ready"`
	Health []report.Health `json:"health"`
	Spool  report.Spool    `json:"spool"`
	Drops  []report.Drop   `json:"drops"`
}

// Status asks the node.
func (s *Sluice) Status() Status {
	s.t.Helper()
	return Get[Status](s, "/status")
}

// AwaitHealth waits until a kind of dependency has a problem that holds some text or, for "", is well.
func (s *Sluice) AwaitHealth(kind, problem string) {
	s.t.Helper()
	Until(s.t, fmt.Sprintf("the %s says %q", kind, problem), func() bool {
		return slices.ContainsFunc(s.Status().Health, func(h report.Health) bool {
			return h.Kind == kind && h.OK == (problem == "") && strings.Contains(h.Detail, problem)
		})
	})
}
