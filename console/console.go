// Package console serves the HTTP API, and the web pages that are built on it.
package console

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// Options describes a console.
type Options struct {
	// Store is the process's own. Those who sign in with a token act through it.
	Store policy.Store
	// Supabase is nil without Supabase.
	Supabase  *supabase.Store
	LiveState transport.Backend
	// Local is this process's own report, which outranks its copy in the live state. It is nil where no node runs.
	Local func() statepub.Report
	// InForce is the last good snapshot. It must be cheap.
	InForce func() policy.Snapshot
	// Routes is the table in force, or nil. It is nil itself where no node runs.
	Routes func() *route.Table
	// Compile is the nodes' compiler, which checks every write.
	Compile edit.Compiler
	// Explain gives a *policy.Refusal for a bad question.
	Explain        func(context.Context, report.Question) (report.Explanation, error)
	ROS2Fields     func(typeName string) ([]report.Field, error)
	ROS2Types      func() []string
	Bridges        config.Bridges
	OrgID, Version string
	// Tokens are the admins' logins.
	Tokens func() []string
	Log    *zap.Logger
}

type console struct {
	Options
	view     *view.View
	auth     *authenticator
	catalog  *catalog
	coverage atomic.Pointer[coverage]
	statuses statusIndexes
	last     lastStatuses
	recent   recentReports
}

// A call is a request from somebody who is signed in.
type call struct {
	*http.Request
	who    identity
	header http.Header  // of the answer
	logged *[]zap.Field // what the record of an admin's request says beside its path
}

func (c call) log(fields ...zap.Field) { *c.logged = append(*c.logged, fields...) }

// An endpoint returns what to encode as JSON, a longList, or nil for an empty answer.
type endpoint func(call) (any, error)

// routeOptions says who may use an endpoint, and how much they may send.
type routeOptions struct {
	admin   bool
	maxBody int64
}

var (
	reading     = routeOptions{maxBody: 2 << 20}
	writing     = routeOptions{admin: true, maxBody: 8 << 20}
	writingMany = routeOptions{admin: true, maxBody: 64 << 20}
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// New returns the handler of everything but the probes and the metrics. docs/api.md describes each route.
func New(options Options) http.Handler {
	c := &console{Options: options, view: view.New(options.LiveState), auth: newAuthenticator(options), catalog: &catalog{options: options}}
	api := http.NewServeMux()
	api.HandleFunc("GET /api/v1/login", c.loginMethods)
	api.HandleFunc("POST /api/v1/session", c.signIn)
	for _, r := range c.routes() {
		method, path, _ := strings.Cut(r.pattern, " ")
		api.Handle(method+" /api/v1"+path, c.serve(r.options, r.endpoint))
	}
	site := http.NewServeMux()
	site.Handle("/api/", refuseInJSON(api))
	site.Handle("/", pages())

	crossSite := http.NewCrossOriginProtection()
	crossSite.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		answer(w, nil, failf(http.StatusForbidden, "requests from other sites are refused: use the console at its own address"))
	}))
	guarded := crossSite.Handler(site)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		guarded.ServeHTTP(w, r)
	})
}

type apiRoute struct {
	pattern  string
	options  routeOptions
	endpoint endpoint
}

func (c *console) routes() []apiRoute {
	return []apiRoute{
		{"GET /session", reading, c.session},
		{"DELETE /session", reading, c.signOut},
		{"GET /status", reading, c.getStatus},
		{"GET /overview", reading, c.overview},
		{"GET /rates", reading, c.getRates},

		{"GET /policies", reading, c.listPolicies},
		{"GET /policies/summary", reading, c.summarizePolicies},
		{"GET /policies/{id}", reading, c.getPolicy},
		{"POST /policies", writingMany, c.writes(c.savePolicies)},
		{"PUT /policies/{id}", writing, c.replace(policy.KindPolicy)},
		{"PATCH /policies/{id}", writing, c.patch(policy.KindPolicy)},
		{"DELETE /policies/{id}", writing, c.remove(policy.KindPolicy)},
		{"GET /rewrites", reading, c.listRewrites},
		{"POST /rewrites", writing, c.writes(addRewrite)},
		{"PUT /rewrites/{id}", writing, c.replace(policy.KindRewrite)},
		{"PATCH /rewrites/{id}", writing, c.patch(policy.KindRewrite)},
		{"DELETE /rewrites/{id}", writing, c.remove(policy.KindRewrite)},
		{"GET /access", reading, c.getAccess},
		{"PUT /access", writing, c.replace(policy.KindAccess)},
		{"PATCH /access", writing, c.patch(policy.KindAccess)},
		{"GET /history", reading, c.listHistory},
		{"GET /history/{number}", reading, c.getChange},
		{"POST /history/{number}/undo", writing, c.writes(c.undoChange)},
		{"GET /explain", reading, c.explain},
		{"POST /explain", reading, c.explain},
		{"GET /ros2/types", reading, c.ros2Types},
		{"GET /ros2/fields", reading, c.ros2Fields},

		{"GET /topics", reading, c.listTopics},
		{"GET /topics/tree", reading, c.topicTree},
		{"GET /topics/detail", reading, c.topicDetail},
		{"POST /topics/dismiss", writing, c.dismiss},
		{"GET /trace", reading, c.trace},
		{"POST /publish", writing, c.publish},
		{"POST /call", writing, c.callDevice},
		{"POST /scan", writing, c.startScan},
		{"DELETE /scan", writing, c.stopScan},
		{"GET /clients", reading, c.listClients},
		{"POST /clients/kick", writing, c.kick},
	}
}

func (c *console) serve(options routeOptions, endpoint endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		who, err := c.auth.authorize(r, options.admin)
		if err != nil {
			answer(w, nil, err)
			return
		}
		if r.ContentLength > options.maxBody {
			answer(w, nil, tooLarge(options.maxBody))
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, options.maxBody)
		logged := []zap.Field{zap.String("request", r.Method+" "+r.URL.EscapedPath()), zap.String("by", who.name)}
		result, err := endpoint(call{r, who, w.Header(), &logged})
		switch {
		case !options.admin:
		case err == nil:
			c.Log.Info("done through the API", logged...)
		case statusOf(err) == http.StatusBadGateway, statusOf(err) == http.StatusGatewayTimeout:
			c.Log.Info("perhaps done through the API", append(logged, zap.Error(err))...)
		}
		answer(w, result, err)
	}
}
