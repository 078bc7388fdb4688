package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/statepub/view"
	"github.com/sluice-bridge/sluice/test/rig"
)

type listedRow struct {
	ID, Pattern, Status string
	Detail              string `json:"status_detail"`
	ReadOnly            bool   `json:"read_only"`
	Counters            *report.Account
}

func (s *site) rows(query string) (lines []string) {
	s.Helper()
	for _, row := range decoded[[]listedRow](s, "GET /policies"+query, "") {
		lines = append(lines, strings.TrimSpace(row.Pattern+" "+row.Status+" "+row.Detail))
	}
	return lines
}

func said(row policy.Row, state policy.State, detail string) policy.Status {
	return policy.Status{Kind: policy.KindPolicy, ID: row.ID, Rev: row.Rev, Bridge: "main", State: state, Detail: detail}
}

func TestWritesShowAtOnce(t *testing.T) {
	s := newSite(t)
	row := decoded[policy.Row](s, "POST /policies", "\uFEFF"+`{"pattern": " a/# ", "qos": 1}`)
	check(t, "before it is in force", s.rows(""), []string{"a/# pending"})
	s.inForce.Store(&policy.Snapshot{Rows: []*policy.Row{new(policy.NewRow("from/before/the/write"))}})
	check(t, "once an older snapshot has come into force", s.rows(""), []string{"a/# pending"})

	s.answers(token, "POST /policies", `[{"pattern": "a/#", "retained": "cache"}, {"pattern": "b"}]`, http.StatusOK, `"cache"`)
	check(t, "found by a topic that it matches", s.rows("?q=a/r17/state"), []string{"a/# pending"})
	asGiven := s.as(token, "GET /policies/"+row.ID, "").Body.String()
	s.answers(token, "PUT /policies/"+row.ID, strings.Replace(asGiven, "a/#", "c/#", 1), http.StatusOK, `"cache"`)
	check(t, "after the edits", s.rows(""), []string{"c/# pending", "b pending"})
	s.answers(token, "DELETE /policies/"+row.ID, "", http.StatusNoContent, "")
	check(t, "after the delete", s.rows(""), []string{"b pending"})
}

func TestBadRequestsNameTheCauseAndWriteNothing(t *testing.T) {
	s := newSite(t)
	decoded[policy.Row](s, "POST /policies", `{"pattern": "taken"}`)
	configured := policy.NewRow("entry/#")
	configured.ID = "entry"
	s.local.Store(&statepub.Report{NodeID: 1, Configured: []*policy.Row{&configured}})
	before, _ := os.ReadFile(s.path)
	for _, c := range []struct {
		line, body string
		status     int
		text       string
	}{
		{"POST /policies", `{"pattern": "taken", "qos": 0}`, 409, "already exists"},
		{"POST /policies", `{}`, 400, "pattern is required"},
		{"POST /policies", `{"patern": "a"}`, 400, `did you mean \"pattern\"`},
		{"POST /policies", `[{"pattern": "fine"}, {"pattern": "a/#/b"}]`, 400, "row 2: pattern may have #"},
		{"POST /policies", `{"pattern": "a"} {"pattern": "b"}`, 400, "more than one"},
		{"POST /policies", `{"pattern": `, 400, "not the JSON"},
		{"POST /policies", `null`, 400, "must be an object"},
		{"POST /policies", ``, 400, "no body"},
		{"PUT /policies/unknown", `{"pattern": "a"}`, 404, "does not exist"},
		{"PUT /policies/entry", `{"pattern": "a"}`, 400, "part of the configuration"},
		{"DELETE /policies/entry", ``, 400, "part of the configuration"},
		{"PUT /access", `{"publishers": ["*"]}`, 400, "part of the configuration"},
		{"GET /policies?staus=error", ``, 400, `did you mean \"status\"`},
		{"GET /policies?status=red", ``, 400, "use one of"},
		{"GET /topics?limit=-1", ``, 400, "whole number"},
		{"GET /topics?only=big", ``, 400, "use one of"},
		{"GET /topics?filter=a%23", ``, 400, "filter may have #"},
		{"GET /topics/detail?topic=never", ``, 404, "no message"},
		{"GET /clients?bridge=mian", ``, 400, `did you mean \"main\"`},
		{"GET /explain", ``, 400, "topic is required"},
		{"POST /explain", `{"topic": "` + strings.Repeat("x", 2<<20) + `"}`, 413, "2.0 MiB"},
		{"POST /publish", `{"topic": "a/#"}`, 400, "wildcards are for subscribing"},
		{"POST /publish", `{"topic": "a", "qos": 3}`, 400, "0, 1 or 2"},
		{"POST /publish", `{"topic": "a", "payload": {}}`, 400, "payload cannot be a JSON object"},
		{"POST /publish", `{"topic": "a", "retian": true}`, 400, "unknown field"},
		{"POST /publish", `{"topic": "a", "payload": "` + strings.Repeat("x", maxPublished+1) + `"}`, 413, "sluice pub"},
		{"POST /publish", `{"topic": "a"}`, 503, "nothing was done"},
		{"POST /scan", `{"filter": ""}`, 400, "filter is required"},
		{"POST /clients/kick", `{"ids": []}`, 400, "from 1 to"},
		{"POST /clients/kick", `{"ids": [""]}`, 400, "empty id"},
		{"POST /publish", `{"topic": "a", "properties": {"response_topic": "b/#"}}`, 400, "response_topic"},
		{"POST /publish", `{"topic": "a", "properties": {"user": [{"name": "a", "value": "\n"}]}}`, 400, "control characters"},
		{"POST /publish", `{"topic": "a", "properties": {"content_type": "\uffff"}}`, 400, "noncharacters"},
		{"GET /trace?filter=a%23", ``, 400, "filter may have #"},
		{"GET /trace?filter=a&id=b", ``, 400, "leave it out"},
		{"GET /nothing", ``, 404, "no such path"},
		{"PATCH /policies", ``, 405, "GET, POST"},
	} {
		s.answers(token, c.line, c.body, c.status, c.text)
	}
	after, _ := os.ReadFile(s.path)
	check(t, "the file", string(after), string(before))
	check(t, "the configured row is read-only", decoded[listedRow](s, "GET /policies/entry", "").ReadOnly, true)
}

func TestStatusIsTheWorstOfLiveNodesForTheCurrentRevision(t *testing.T) {
	s := newSite(t)
	rows := decoded[[]policy.Row](s, "POST /policies", `[{"pattern": "a"}, {"pattern": "b"}, {"pattern": "c"}]`)
	outdated := said(rows[2], policy.Active, "")
	outdated.Rev--
	account := []report.Account{{PolicyID: rows[0].ID, Received: 5, Dropped: map[string]uint64{"acl": 2}}}
	s.local.Store(&statepub.Report{NodeID: 1, Accounts: account, Statuses: []policy.Status{said(rows[0], policy.Active, ""), said(rows[1], policy.Active, ""), outdated}})
	s.runPeer(statepub.Report{NodeID: 1, Statuses: []policy.Status{said(rows[0], policy.Error, "the backend's stale copy")}})
	s.runPeer(statepub.Report{NodeID: 2, Accounts: account, Statuses: []policy.Status{said(rows[0], policy.Active, ""), said(rows[1], policy.Error, "refused")}})
	rig.Until(t, "node 2 shows", func() bool { return len(decoded[statusAnswer](s, "GET /status", "").Nodes) == 2 })

	check(t, "rows", s.rows(""), []string{"a active", "b error node 2: refused", "c pending"})
	check(t, "by status", s.rows("?status=error"), []string{"b error node 2: refused"})
	check(t, "by text", s.rows("?q=REFUSED"), []string{"b error node 2: refused"})
	check(t, "by text with a space", s.rows("?q=refused+"), []string{"b error node 2: refused"})
	check(t, "a page", s.rows("?offset=2&limit=5"), []string{"c pending"})
	check(t, "the total", s.as(token, "GET /policies?limit=1", "").Header().Get("X-Total-Count"), "3")
	counters := decoded[listedRow](s, "GET /policies/"+rows[0].ID, "").Counters
	check(t, "counters", fmt.Sprint(counters.Received, counters.Dropped), "10 map[acl:4]")

	decoded[policy.Row](s, "PUT /policies/"+rows[0].ID, `{"pattern": "a", "enabled": false}`)
	check(t, "a disabled row", s.rows("?status=disabled"), []string{"a active"})
	check(t, "counts", decoded[policySummary](s, "GET /policies/summary", "").Counts, map[string]int{"active": 0, "pending": 1, "error": 1, "disabled": 1})
}

func TestARevisionIsGreenOnlyOnceEveryLiveNodeHasIt(t *testing.T) {
	s := newSite(t)
	rows := decoded[[]policy.Row](s, "POST /policies", `[{"pattern": "edited"}, {"pattern": "new", "action": "deny"}]`)
	own := policy.NewRow("of/node/1/alone")
	own.ID = "entry"
	outdated := said(rows[0], policy.Active, "")
	outdated.Rev--
	current := []policy.Status{said(rows[0], policy.Active, ""), said(rows[1], policy.Active, ""), said(own, policy.Active, "")}
	s.local.Store(&statepub.Report{NodeID: 1, Configured: []*policy.Row{&own}, Statuses: current})
	s.runPeer(statepub.Report{NodeID: 2, Statuses: []policy.Status{outdated}})
	s.runPeer(statepub.Report{NodeID: 3, Statuses: current[:2]})
	rig.Until(t, "the nodes show", func() bool { return len(decoded[statusAnswer](s, "GET /status", "").Nodes) == 3 })
	const waiting = " pending waiting for node 2: if that lasts, give it the same policy file and settings"
	check(t, "rows", s.rows(""), []string{"edited" + waiting, "new" + waiting, "of/node/1/alone active"})
}

func TestAConsoleAloneSaysWhatItCannotKnow(t *testing.T) {
	s := newSite(t, func(o *Options) { o.Local = nil })
	rig.Must(t, os.WriteFile(s.path, []byte(`[{"pattern": `), 0o600))
	s.inForce.Store(&policy.Snapshot{Rows: []*policy.Row{new(policy.NewRow("last/good"))}})
	check(t, "rows", s.rows(""), []string{"last/good pending " + noNodeAlive})
	s.answers(token, "GET /policies", "", http.StatusOK, `"counters":null,"rate":null`)
	rig.Until(t, "the store's error shows", func() bool {
		return strings.Contains(decoded[policySummary](s, "GET /policies/summary", "").StoreProblem, "policies.json")
	})
	status := decoded[statusAnswer](s, "GET /status", "")
	check(t, "status", fmt.Sprint(status.Ready, len(status.Nodes), status.Health[0].OK), "false 0 false")
}

func TestTheLocalNodeAnswersWhileRedisIsFrozen(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	backend, err := transport.NewRedis(func() (string, error) { return server.URL, nil }, "local")
	rig.Must(t, err)
	defer backend.Close()
	s := newSite(t, func(o *Options) { o.LiveState = backend })
	server.Freeze()
	row := decoded[policy.Row](s, "POST /policies", `{"pattern": "a"}`)
	s.local.Store(&statepub.Report{NodeID: 1, Ready: true, Statuses: []policy.Status{said(row, policy.Active, "")}})
	check(t, "rows", s.rows(""), []string{"a active"})
	s.answers(token, "GET /policies", "", http.StatusOK, `"rate":null`)
	s.answers(token, "GET /status", "", http.StatusOK, `"ready":true`)
	s.answers(token, "GET /topics", "", http.StatusServiceUnavailable, "Redis at "+server.Address)
}

func TestTopics(t *testing.T) {
	s := newSite(t)
	s.inForce.Store(&policy.Snapshot{Rows: []*policy.Row{new(policy.NewRow("hall/#"))}})
	s.runPeer(statepub.Report{NodeID: 1}).Observe(&message.Batch{Origin: message.Origin{Bridge: "main"}, Arrived: time.Now(), Messages: []message.Message{
		{Topic: []byte("hall/<b>"), Payload: []byte("on"), Size: 2, Retain: true},
		{Topic: []byte("yard/door")},
	}})
	rig.Until(t, "the topics show", func() bool { return len(decoded[[]json.RawMessage](s, "GET /topics", "")) == 2 })
	s.answers(token, "GET /topics?only=not_forwarded&q=door+", "", http.StatusOK, `[{"bridge":"main","topic":"yard/door"`)
	check(t, "rows with hall closed", decoded[view.Tree](s, "GET /topics/tree?closed=hall", "").Total, 3)
	check(t, "the value", decoded[view.Detail](s, "GET /topics/detail?topic=hall/%3Cb%3E", "").Last.Value, "on")
}

func TestQuietTopicsAreJudgedByTheRows(t *testing.T) {
	s := newSite(t)
	rows := decoded[[]policy.Row](s, "POST /policies", `[{"pattern": "a/failed"}, {"pattern": "a/#"}, {"pattern": "a/secret", "action": "deny"},
		{"pattern": "b", "enabled": false}, {"pattern": "c"}, {"pattern": "c", "bridge": "main", "action": "deny"}, {"pattern": "d", "bridge": "other"}]`)
	c := &console{Options: s.options, view: view.New(s.options.LiveState), catalog: &catalog{options: s.options, written: time.Now()}}
	fate := func(topic string) message.Fate {
		judged, _ := c.judge(t.Context())(traffic.TopicName{Bridge: "main", Topic: topic})
		return judged
	}
	s.local.Store(&statepub.Report{Configured: []*policy.Row{new(policy.NewRow("e"))}})
	for topic, want := range map[string]message.Fate{
		"a/failed": message.Forwarded, "a/x": message.Forwarded, "a/secret": message.Denied, "b": message.NoPolicy, "c": message.Denied, "d": message.NoPolicy, "e": message.Forwarded,
	} {
		check(t, topic, fate(topic), want)
	}
	s.local.Store(&statepub.Report{Statuses: []policy.Status{said(rows[0], policy.Error, "refused")}})
	check(t, "under a row in error", fate("a/failed"), message.PolicyError)
}

func TestWithoutRedisANodeShowsItsOwnRates(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	backend, err := transport.NewRedis(func() (string, error) { return server.URL, nil }, "local")
	rig.Must(t, err)
	defer backend.Close()
	s := newSite(t, func(o *Options) { o.LiveState = backend })
	server.Kill()
	row := decoded[policy.Row](s, "POST /policies", `{"pattern": "a"}`)
	s.local.Store(&statepub.Report{NodeID: 1, Rates: &traffic.Rates{Points: []traffic.Point{{At: time.Now(), Span: time.Second, Received: 7}}, ByRow: map[string]float64{row.ID: 7}}})
	for line, text := range map[string]string{"GET /rates": `"received":7`, "GET /overview": `"received":7`, "GET /policies": `"rate":7`} {
		s.answers(token, line, "", http.StatusOK, text)
	}
}
