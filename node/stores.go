package node

import (
	"path/filepath"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// Store is the configured policy store.
type Store struct {
	policy.Store
	Supabase *supabase.Store // nil for the file store
	Name     string          // for people
	file     *file.Store     // nil for Supabase
	source   string          // tells one store's last good set from another's
}

// OpenStore reaches nothing yet.
func OpenStore(cfg *config.Config, log *zap.Logger) (Store, error) {
	s := cfg.Supabase
	if s.URL == "" {
		options := reconcile.FileOptions(cfg)
		options.StateDir, options.Log = cfg.StateDir, log
		store := file.New(options)
		// Only the name: a folder that is moved or mounted elsewhere is the same store.
		return Store{Store: store, file: store, Name: cfg.Policies.File, source: "file " + filepath.Base(cfg.Policies.File)}, nil
	}
	store, err := supabase.New(supabase.Options{URL: s.URL, OrgID: cfg.OrgID, Email: s.Email, Key: s.Key.Read, Password: s.Password.Read, Code: string(s.Code), Bridges: cfg.Bridges.Names(), Log: log})
	if err != nil {
		return Store{}, cfg.Blame("supabase", err)
	}
	return Store{Store: store, Supabase: store, Name: "Supabase", source: "supabase " + cfg.OrgID}, nil
}

func openLiveState(cfg *config.Config) (transport.Backend, error) {
	if !cfg.Redis.URL.Set() {
		return transport.NewMemory(), nil
	}
	backend, err := transport.NewRedis(cfg.Redis.URL.Read, cfg.OrgID)
	if err != nil {
		return nil, cfg.Blame("redis.url", err)
	}
	return backend, nil
}
