package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
)

func explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "explain TOPIC [PAYLOAD]", Short: "Show what would become of a message", Args: cobra.RangeArgs(1, 2),
		Long: "Runs a message through the code that forwards, and sends nothing. With a payload, ROS 2 outputs are encoded too.\n" +
			"For a row that takes ROS 2 messages to the broker, the payload is such a message as JSON.",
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
		question.Topic = args[0]
		if len(args) == 2 {
			question.Payload = &args[1]
		}
		explanation, err := workspace.Explain(question)
		switch {
		case err != nil:
			return usageError{err}
		case *asJSON:
			return printJSON(os.Stdout, explanation)
		}
		printExplanation(os.Stdout, explanation)
		return nil
	})
	return command
}

func printExplanation(out io.Writer, x report.Explanation) {
	say(out, "%s is %s", x.Topic, x.Why)
	table := tableOn(out)
	for _, match := range x.Matches {
		say(table, "  row\t%s: %s", match.Pattern, match.Why)
	}
	outcome := "dropped"
	if x.Reason == message.PolicyError.String() {
		outcome = "parked"
	}
	for _, line := range [][2]string{{"access", x.ACL}, {"rewrite", x.Rewrite}, {"renamed", x.Renamed}, {"key", x.Key}, {"command", x.Command}, {"answer", x.Answer}, {outcome, x.Reason}} {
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
		} else if output.Payload != nil {
			say(table, "  \tbecomes %s", *output.Payload)
		}
	}
	_ = table.Flush()
	for _, entry := range x.Entries {
		fmt.Fprint(out, "\nBy an entry, which forwards on its own: ")
		printExplanation(out, entry)
	}
}
