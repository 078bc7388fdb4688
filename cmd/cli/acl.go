package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
)

func aclCommand() *cobra.Command {
	export := &cobra.Command{
		Use: "export", Short: "Print the access_control block for your own Zenoh router", Args: cobra.NoArgs,
		Long:    "Prints a Zenoh configuration that holds only access_control. Merge it into the router's, restart the router, and do so again whenever a subscribers list, or the publishers list of a command row, changes. Until then the rows with a list are pending.",
		Example: "  sluice acl export --config sluice.toml > access.json5",
	}
	s := settingsOf(export, policiesFlag)
	jsonFlag(export) // it always is
	export.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, store, err := s.openStore()
		if err != nil {
			return err
		}
		cfg.Zenoh.SubscriberACL = config.ExternalACL // the export comes first, and the declaration after it
		workspace, err := node.LoadWorkspace(ctx, cfg, store)
		if err != nil {
			return err
		}
		if workspace.Blocker != nil {
			return fmt.Errorf("the block could leave topics unguarded, because %w", workspace.Blocker)
		}
		for _, status := range workspace.Statuses() {
			if status.State == policy.Error && status.Kind != policy.KindRewrite {
				say(os.Stderr, "left out, since it is in error: %s: %s", workspace.Names()[status.ID], status.Detail)
			}
		}
		block, _ := zenoh.AccessControl(cfg.Zenoh.Scope, zenoh.User(cfg.Zenoh.Config), workspace.Table)
		fmt.Printf("{\"access_control\": %s}\n", block)
		return nil
	})
	return group("acl", "Work with access lists", export)
}
