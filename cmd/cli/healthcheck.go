package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/node"
)

func healthcheckCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "healthcheck", Short: "Ask the running process whether it is alive", Args: cobra.NoArgs,
		Example: "  sluice healthcheck\n  sluice healthcheck --ready",
	}
	s := settingsOf(command, httpFlag)
	ready := command.Flags().Bool("ready", false, "ask /readyz, not /healthz")
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			return errors.New(err.Error()) // Docker reserves exit code 2
		}
		probe := "/healthz"
		if *ready {
			probe = "/readyz"
		}
		answer, err := fetch(ctx, node.LocalURL(cfg.HTTP.Listen)+probe, "")
		fmt.Print(string(answer))
		return err
	})
	return command
}
