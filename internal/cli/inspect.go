package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/app"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
)

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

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
				_ = printJSON(os.Stdout, []app.Finding{{Level: app.Failure, Subject: "configuration", Detail: err.Error()}})
			}
			return err
		}
		findings := app.Check(ctx, cfg, *offline)
		if *asJSON {
			_ = printJSON(os.Stdout, findings)
		} else {
			for _, finding := range findings {
				say(os.Stdout, "%-7s  %s: %s", finding.Level, finding.Subject, finding.Detail)
			}
		}
		if slices.ContainsFunc(findings, func(f app.Finding) bool { return f.Level == app.Failure }) {
			return errors.New("the check found errors")
		}
		return nil
	})
	return command
}

func explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "explain TOPIC [PAYLOAD]", Short: "Show what would become of a message", Args: cobra.RangeArgs(1, 2),
		Long:    "Runs a message through the code that forwards, and sends nothing. With a payload, ROS 2 outputs are encoded too.",
		Example: `  sluice explain robots/r1/state` + "\n" + `  sluice explain uagv/v2/acme/r1/state '{"batteryState": {"batteryCharge": 80}}' --json`,
	}
	s, asJSON := settingsOf(command, forwardFlag, policiesFlag), jsonFlag(command)
	var question report.Question
	command.Flags().StringVar(&question.Bridge, "bridge", "", "the bridge's `name` (default: the first)")
	command.Flags().StringVar(&question.Username, "username", "", "the publisher's `name`, where the broker stamps it on messages")
	command.Flags().StringVar(&question.ClientID, "client-id", "", "the publisher's client `id`, likewise")
	command.RunE = does(func(_ context.Context, args []string) error {
		workspace, err := s.workspace()
		if err != nil {
			return err
		}
		if question.Topic = args[0]; len(args) == 2 {
			question.Payload = &args[1]
		}
		explanation, err := workspace.Explain(question)
		switch {
		case err != nil:
			return usageError{err}
		case *asJSON:
			return printJSON(os.Stdout, explanation)
		}
		printExplanation(explanation)
		return nil
	})
	return command
}

func printExplanation(x report.Explanation) {
	say(os.Stdout, "%s is %s", x.Topic, x.Why)
	table := newTable()
	for _, match := range x.Matches {
		say(table, "  row\t%s: %s", match.Pattern, match.Why)
	}
	for _, line := range [][2]string{{"access", x.ACL}, {"rewrite", x.Rewrite}, {"renamed", x.Renamed}, {"key", x.Key}, {"dropped", x.Reason}} {
		if line[1] != "" {
			say(table, "  %s\t%s", line[0], line[1])
		}
	}
	for _, output := range x.ROS2 {
		say(table, "  ros2\t%s %s", output.Topic, output.Type)
		if output.Error != "" {
			say(table, "  \tnot published: %s", output.Error)
		} else if output.Message != nil {
			say(table, "  \t%s", string(output.Message))
		}
	}
	_ = table.Flush()
	for _, entry := range x.Entries {
		fmt.Print("\nBy an entry, which forwards on its own: ")
		printExplanation(entry)
	}
}

func aclCommand() *cobra.Command {
	export := &cobra.Command{
		Use: "export", Short: "Print the access_control block for your own Zenoh router", Args: cobra.NoArgs,
		Long:    "Prints a Zenoh configuration that holds only access_control. Merge it into the router's, restart the router, and do so again whenever a subscribers list changes.",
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
		workspace, err := app.LoadWorkspace(ctx, cfg, store)
		if err != nil {
			return err
		}
		for _, status := range workspace.Plan().Statuses {
			if status.State == policy.Error && status.Kind != policy.KindRewrite {
				say(os.Stderr, "left out, since it is in error: %s: %s", workspace.Names()[status.ID], status.Detail)
			}
		}
		fmt.Printf("{\"access_control\": %s}\n", zenoh.AccessControl(cfg.Zenoh.Scope, workspace.Audiences))
		return nil
	})
	return group("acl", "Work with access lists", export)
}
