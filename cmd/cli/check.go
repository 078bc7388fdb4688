package cli

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/node"
)

func checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "check", Short: "Validate the configuration and rows, and try each dependency", Args: cobra.NoArgs,
		Long:    "Prints a line for each thing checked, and exits with 1 if any is an error. It takes no share of live traffic and disturbs no running node.",
		Example: "  sluice check --config sluice.toml\n  sluice check --offline --json",
	}
	s, asJSON := settingsOf(command, brokerFlag, forwardFlag, policiesFlag, zenohConnectFlag, zenohListenFlag, stateFlag), jsonFlag(command)
	offline := command.Flags().Bool("offline", false, "only validate; connect to nothing")
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			if *asJSON {
				_ = printJSON(os.Stdout, []node.Finding{{Level: node.Failure, Subject: "configuration", Detail: err.Error()}})
			}
			return err
		}
		findings := node.Check(ctx, cfg, *offline)
		if *asJSON {
			_ = printJSON(os.Stdout, findings)
		} else {
			for _, finding := range findings {
				say(os.Stdout, "%-7s  %s: %s", finding.Level, finding.Subject, finding.Detail)
			}
		}
		if slices.ContainsFunc(findings, func(f node.Finding) bool { return f.Level == node.Failure }) {
			return errors.New("the check found errors")
		}
		return nil
	})
	return command
}
