package cli

import (
	"cmp"
	"context"
	"os"

	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
)

func (s *settings) routerClient(cfg *config.Config) *zenoh.Client {
	settings := cfg.Zenoh
	if s.command.Flags().Changed(zenohConnectFlag.name) {
		settings.Listen = nil
	}
	return node.MeshClient(settings)
}

// joinMesh opens a session with the router.
func (s *settings) joinMesh(cfg *config.Config) (_ *zenoh.Session, err error) {
	client := s.routerClient(cfg)
	// The broker's configured login is not for the router, but one on the command line is.
	client.Username = s.loginName()
	if client.Username != "" {
		client.Password, err = cfg.Bridges[0].Password.Read()
		if err != nil {
			return nil, err
		}
	}
	return client.Open()
}

func (s *settings) loginName() string {
	name, _ := s.command.Flags().GetString("username")
	return name
}

// meshWorkspace is workspace for a client of the mesh, which may have no right to read the policies.
func (s *settings) meshWorkspace(ctx context.Context) (node.Workspace, error) {
	cfg, store, err := s.openStore()
	if err != nil {
		return node.Workspace{}, err
	}
	workspace, err := node.LoadWorkspace(ctx, cfg, store)
	if err != nil {
		say(os.Stderr, "no rewrite rule is applied, because %s", err.Error())
		return node.Compile(cfg, policy.Snapshot{})
	}
	return workspace, nil
}

func (w *watcher) listenInMesh(ctx context.Context, filters []string) error {
	workspace, err := w.meshWorkspace(ctx)
	if err != nil {
		return err
	}
	session, err := w.joinMesh(workspace.Config)
	if err != nil {
		return err
	}
	defer session.Close()
	for _, filter := range filters {
		if rule := workspace.Subscribe.Find([]byte(filter)); rule != nil {
			renamed, err := rule.Apply(nil, []byte(filter), policy.Sender{Username: []byte(w.loginName()), ClientID: []byte(w.clientID)})
			if err != nil {
				return usagef("the rewrite rule for %s needs --username or --client-id", rule.SourceTopic)
			}
			filter = string(renamed)
		}
		if err := checkFilters([]string{filter}); err != nil {
			return err
		}
		_, plain := topic.SplitPrefix([]byte(filter)) // the mesh has no groups
		source := watch.Mesh{Session: session, Workspace: workspace}
		if err := cmp.Or(source.Follow(string(plain), w.history, func(s watch.Observation) { w.see(ctx, s) }), session.Sync()); err != nil {
			return err
		}
		say(os.Stderr, "subscribed to %s in the mesh", key.Expression(workspace.Config.Zenoh.Scope, string(plain)))
	}
	<-ctx.Done()
	return nil
}
