// Package app wires the parts together, and starts and stops them in order.
package app

import (
	"io"
	"path/filepath"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/statepub"
)

// Version is set by the build.
var Version = "dev"

// NewLog returns the process's logger. Repeats of a line are thinned out, so that a flood of them cannot slow it.
func NewLog(settings config.Log, out io.Writer) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime, format.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(format)
	if settings.Format == "json" {
		encoder = zapcore.NewJSONEncoder(format)
	}
	level, _ := zapcore.ParseLevel(string(settings.Level))
	return zap.New(zapcore.NewSamplerWithOptions(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(out)), level), time.Second, 50, 0))
}

// Store is the configured policy store.
type Store struct {
	policy.Store
	Supabase *supabase.Store // nil for the file store
	Name     string          // for people
	source   string          // tells one store's last good set from another's
}

// OpenStore reaches nothing yet.
func OpenStore(cfg *config.Config, log *zap.Logger) (Store, error) {
	s := cfg.Supabase
	if s.URL == "" {
		// Only the name: a folder that is moved or mounted elsewhere is the same store.
		return Store{Store: file.New(reconcile.FileOptions(cfg)), Name: cfg.Policies.File, source: "file " + filepath.Base(cfg.Policies.File)}, nil
	}
	store, err := supabase.New(supabase.Options{URL: s.URL, OrgID: cfg.OrgID, Email: s.Email, Key: s.Key.Read, Password: s.Password.Read, Log: log})
	if err != nil {
		return Store{}, cfg.Blame("supabase", err)
	}
	return Store{Store: store, Supabase: store, Name: "Supabase", source: "supabase " + cfg.OrgID}, nil
}

func openBoard(cfg *config.Config) (statepub.Board, error) {
	if !cfg.Redis.URL.Set() {
		return statepub.NewMemory(), nil
	}
	board, err := statepub.NewRedis(cfg.Redis.URL.Read, cfg.OrgID)
	if err != nil {
		return nil, cfg.Blame("redis.url", err)
	}
	return board, nil
}

// meshSide is the way to Zenoh: a client of other routers, or the embedded one.
type meshSide struct {
	mesh.Dialer
	name    string
	enforce func(policy.Audiences)
	close   func()
}

func openMesh(cfg *config.Config) (meshSide, error) {
	z := cfg.Zenoh
	if err := zenoh.CheckFile(z.Config); err != nil {
		return meshSide{}, cfg.Blame("zenoh.config", err)
	}
	if len(z.Listen) == 0 {
		client := &zenoh.Client{Endpoints: z.Connect, File: z.Config}
		return meshSide{client, "zenoh", func(policy.Audiences) {}, client.Close}, nil
	}
	router := &zenoh.Router{Listen: z.Listen, Connect: z.Connect, File: z.Config, UsersFile: z.UsersFile}
	return meshSide{router, "embedded router", func(audiences policy.Audiences) {
		if len(audiences.Restricted) == 0 {
			router.Enforce(nil)
		} else {
			router.Enforce(zenoh.AccessControl(z.Scope, audiences))
		}
	}, router.Close}, nil
}
