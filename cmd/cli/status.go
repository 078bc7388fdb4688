package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/console"
	"github.com/sluice-bridge/sluice/internal/report"
)

// shownDrops is how many of the recent drops the status has.
const shownDrops = 10

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "status", Short: "Show how the running nodes are doing", Args: cobra.NoArgs,
		Long:    "Prints the console's Overview. The exit code is 1 if forwarding is interrupted, or no node answers.",
		Example: "  sluice status\n  SLUICE_HTTP_TOKEN=... sluice status --url http://10.0.0.5:8080 --json",
	}
	s, address, asJSON := settingsOf(command, stateFlag), urlFlag(command), jsonFlag(command)
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			return err
		}
		running, err := findAPI(cfg, *address)
		if err != nil {
			return err
		}
		var overview console.Overview
		if err := running.get(ctx, "/overview", &overview); err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(os.Stdout, overview)
		} else {
			printOverview(overview)
		}
		if overview.Verdict.Tone == console.Bad {
			return errors.New(strings.ToLower(overview.Verdict.Headline))
		}
		return err
	})
	return command
}

func printOverview(o console.Overview) {
	say(os.Stdout, "%s", o.Verdict.Headline)
	for _, finding := range o.Verdict.Findings {
		say(os.Stdout, "  %s", finding.Text)
	}
	fmt.Println()
	table, counts, spool := newTable(), o.Policies.Counts, o.Status.Spool
	if rate := o.Rate; rate != nil {
		fmt.Fprintf(table, "Messages\t%s received, %s forwarded and %s dropped a second\n", rounded(rate.Received), rounded(rate.Forwarded), rounded(rate.Dropped))
	} else {
		say(table, "Messages\tnot measured")
	}
	if len(o.Status.Nodes) > 0 {
		fmt.Fprintf(table, "Spool\t%s %s, %s of %s\n", humanize.Comma(spool.Messages), english.PluralWord(int(spool.Messages), "message", ""),
			humanize.IBytes(uint64(spool.Bytes)), humanize.IBytes(uint64(spool.Limit)))
	}
	fmt.Fprintf(table, "Policies\t%d active, %d pending, %d in error, %d disabled\n", counts["active"], counts["pending"], counts["error"], counts["disabled"])
	_ = table.Flush()
	printNodes(o)
	printDrops(o.Status.Drops)
}

func rounded(rate float64) string {
	if rate < 10 {
		return humanize.FtoaWithDigits(rate+0.05, 1)
	}
	return humanize.Comma(int64(rate + 0.5))
}

func printNodes(o console.Overview) {
	for _, node := range o.Status.Nodes {
		if slices.Contains(o.Status.Covered, node.NodeID) { // its last report has yet to expire
			continue
		}
		say(os.Stdout, "\nNode %s, up %s, version %s", strconv.Itoa(node.NodeID), node.At.Sub(node.Started).Round(time.Second).String(), node.Version)
		table := newTable()
		for _, health := range node.Health {
			state := "ok"
			if !health.OK {
				state = "down"
			}
			say(table, "  %s\t%s\t%s\t%s", state, health.Kind, health.Name, health.Detail)
		}
		_ = table.Flush()
	}
	for _, node := range o.Status.Unreported {
		say(os.Stdout, "\nNode %s is running, and its figures do not reach this one.", strconv.Itoa(node))
	}
}

// printDrops puts those that a policy intends last.
func printDrops(drops []report.Drop) {
	if len(drops) == 0 {
		return
	}
	byIntent := map[bool][]report.Drop{}
	for _, drop := range drops {
		byIntent[drop.Intended] = append(byIntent[drop.Intended], drop)
	}
	drops = append(byIntent[false], byIntent[true]...)
	say(os.Stdout, "\nRecent drops")
	table := newTable()
	for _, drop := range drops[:min(len(drops), shownDrops)] {
		say(table, "  %s\t%s\t%s\t%s", drop.At.Local().Format(time.DateTime), drop.Reason, drop.Topic, drop.Detail)
	}
	_ = table.Flush()
}
