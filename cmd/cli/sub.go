package cli

import (
	"context"
	"regexp"
	"time"

	"github.com/spf13/cobra"
)

func subCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "sub FILTER...", Short: "Print messages from the broker, or from the mesh", Args: cobra.MinimumNArgs(1),
		Example: `  sluice sub 'robots/#'
  sluice sub --mesh 'robots/+/state' --json
  sluice sub --mesh 'fleet/+/battery' --count 1 --timeout 5s`,
	}
	w := watcherOf(command)
	command.Flags().IntVarP(&w.count, "count", "n", 0, "stop after this many messages")
	command.Flags().DurationVar(&w.timeout, "timeout", 0, "stop after this long, and fail if --count was not reached")
	liveOnly := command.Flags().Bool("no-retained", false, "leave out stored and cached values")
	command.RunE = does(func(ctx context.Context, filters []string) error {
		w.history = !*liveOnly
		return w.watch(ctx, filters)
	})
	return command
}

func waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "wait FILTER", Short: "Wait for one live message, and print it", Args: cobra.ExactArgs(1),
		Long: "Stored retained values do not count. The exit code is 1 if the time runs out.",
		Example: `  sluice wait 'robots/+/online' --payload true --timeout 30s
  sluice wait --mesh robots/r1/state --match '"docked": *true'`,
	}
	w := watcherOf(command)
	command.Flags().DurationVar(&w.timeout, "timeout", time.Minute, "give up after this long; 0 waits for ever")
	exact := command.Flags().String("payload", "", "only a payload of exactly this `text`")
	pattern := command.Flags().String("match", "", "only a payload in which this regular `expression` is found")
	command.RunE = does(func(ctx context.Context, filters []string) error {
		expression, err := regexp.Compile(*pattern)
		if err != nil {
			return usagef("--match: %w", err)
		}
		w.count, w.want.Match = 1, expression
		if command.Flags().Changed("payload") {
			w.want.Payload = exact
		}
		return w.watch(ctx, filters)
	})
	return command
}
