package cli

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node"
)

type server func(context.Context, *config.Config, *zap.Logger, io.Writer) error

func serves(s *settings, serve server) func(*cobra.Command, []string) error {
	return does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			return err
		}
		return serve(ctx, cfg, node.NewLog(cfg.Log, os.Stderr), os.Stdout)
	})
}

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "run", Short: "Run a node, which bridges its brokers and the mesh", Args: cobra.NoArgs,
		Example: `  sluice run --config sluice.toml
  sluice run --broker 127.0.0.1:1883 --forward 'robots/#'
  sluice run --forward 'robots/#' --zenoh-listen tcp/127.0.0.1:7447`,
	}
	s := settingsOf(command, brokerFlag, forwardFlag, policiesFlag, zenohConnectFlag, zenohListenFlag, httpFlag, stateFlag, nodeFlag)
	adopt := command.Flags().Bool("adopt", false, "take this node id's sessions at the broker, whoever made them, and drop what no row forwards")
	command.RunE = serves(s, func(ctx context.Context, cfg *config.Config, log *zap.Logger, out io.Writer) error {
		cfg.Adopt = *adopt
		return node.Run(ctx, cfg, log, out)
	})
	return command
}

func consoleCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "console", Short: "Serve the console alone, from the policy store and Redis", Args: cobra.NoArgs,
		Example: "  sluice console --config sluice.toml --http 127.0.0.1:8081",
	}
	command.RunE = serves(settingsOf(command, policiesFlag, httpFlag), node.RunConsole)
	return command
}
