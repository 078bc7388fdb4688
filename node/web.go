package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/console"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// web is the HTTP server: the probes, and whatever is mounted beside them.
type web struct {
	config   *config.Config
	log      *zap.Logger
	listener net.Listener
	url      string
	routes   *http.ServeMux
	ready    func() bool
	// generated are the tokens that this process made: the local API's and, if none is configured, the operator's.
	generated []string
}

func listen(cfg *config.Config, log *zap.Logger, out io.Writer) (*web, error) {
	if _, err := cfg.HTTP.Token.Read(); err != nil {
		return nil, cfg.Blame("http.token_file", err)
	}
	listener, err := net.Listen("tcp", cfg.HTTP.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%s is in use: pick another address, with --http or under [http]", cfg.HTTP.Listen)
	}
	if err != nil {
		return nil, cfg.Blame("http.listen", err)
	}
	w := &web{config: cfg, log: log, listener: listener, url: LocalURL(listener.Addr().String()), routes: http.NewServeMux(), generated: []string{rand.Text()}}
	if !cfg.HTTP.Token.Set() {
		token := rand.Text()
		w.generated = append(w.generated, token)
		fmt.Fprintf(out, "Console: %s/#token=%s\nThat token also opens the API. It is shown only now; set http.token to choose one.\n", w.url, token)
	}
	w.routes.HandleFunc("GET /healthz", func(response http.ResponseWriter, _ *http.Request) { fmt.Fprintln(response, "ok") })
	w.routes.HandleFunc("GET /readyz", func(response http.ResponseWriter, _ *http.Request) {
		if !w.ready() {
			http.Error(response, "not ready: see /api/v1/status or the log", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(response, "ready")
	})
	return w, nil
}

// LocalURL is how this machine reaches a server that listens on an address.
func LocalURL(address string) string {
	host, port, _ := net.SplitHostPort(address)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}

func (w *web) localAPI() state.LocalAPI {
	return state.LocalAPI{URL: w.url, Token: w.generated[0], Forward: w.config.Policies.Forward}
}

// tokens reads the configured token each time, so that its file can be replaced.
func (w *web) tokens() []string {
	if token, _ := w.config.HTTP.Token.Read(); strings.TrimSpace(token) != "" {
		return append([]string{strings.TrimSpace(token)}, w.generated...)
	}
	return w.generated
}

func (w *web) mount(f *follower, backend transport.Backend, local func() statepub.Report, inForce func() policy.Snapshot,
	routes func() *route.Table, explain func(context.Context, report.Question) (report.Explanation, error),
) {
	v := validator{directory{w.config, f.store, view.New(backend), f.cluster}, f.compiler.Catalog, f.accessInForce}
	w.routes.Handle("/", console.New(console.Options{
		Store: f.store.Store, Supabase: f.store.Supabase, LiveState: backend, Local: local, InForce: inForce, Routes: routes, Compile: v.compile, Explain: explain,
		ROS2Types: f.compiler.Catalog.Types, ROS2Fields: f.compiler.Catalog.Fields,
		Bridges: w.config.Bridges, OrgID: w.config.OrgID, Version: Version, Tokens: w.tokens, Log: w.log,
	}))
}

func (w *web) serve(ctx context.Context) {
	server := &http.Server{
		Handler: w.routes, ErrorLog: zap.NewStdLog(w.log), MaxHeaderBytes: 128 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(w.listener); !errors.Is(err, http.ErrServerClosed) {
		w.log.Error("the HTTP server has stopped", zap.Error(err))
	}
}
