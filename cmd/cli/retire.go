package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/node"
)

func retireCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "retire", Short: "Drain a stopped node's sessions and end them for good", Args: cobra.NoArgs,
		Long: `This is for a node that has died, or stopped with a spool, and will not return. It connects
in its name, unsubscribes, forwards what the broker and its spool still hold, and ends its sessions.

Run it on the node's own state folder if you can. With --node-id it works from any node,
but cannot reach the spool, nor filters of rows that were removed since the node stopped.`,
		Example: "  sluice retire --config sluice.toml\n  sluice retire --config sluice.toml --node-id 3",
	}
	s, asJSON := settingsOf(command, brokerFlag, forwardFlag, policiesFlag, zenohConnectFlag, stateFlag), jsonFlag(command)
	id := command.Flags().Int("node-id", 0, "the `number` of the node, if it is not the configured one")
	timeout := command.Flags().Duration("timeout", 10*time.Minute, "give up after this long")
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			return err
		}
		if command.Flags().Changed("node-id") && *id != cfg.NodeID {
			// A folder that lasts, since what is spooled there has been acknowledged.
			cfg.NodeID = *id
			if !command.Flags().Changed(stateFlag.name) {
				cfg.StateDir = filepath.Join(cfg.StateDir, "retire-"+strconv.Itoa(*id))
			}
		}
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		forwarded, err := node.Retire(ctx, cfg, node.NewLog(cfg.Log, os.Stderr))
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(os.Stdout, map[string]uint64{"node_id": uint64(cfg.NodeID), "forwarded": forwarded})
		}
		fmt.Printf("Node %d is retired. %d messages were left, and are forwarded.\n", cfg.NodeID, forwarded)
		return nil
	})
	return command
}
