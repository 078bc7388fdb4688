package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy"
)

// storeFlags let an admin sign in, since the configured user is the bridge's and cannot write.
var storeFlags = []settingFlag{
	policiesFlag, stateFlag,
	{name: "email", path: "supabase.email", usage: "sign in to Supabase with this `address`"},
	{name: "password-file", path: "supabase.password_file", usage: "a `file` with that user's password"},
}

func policyCommand() *cobra.Command {
	return group("policy", "List, apply and delete policies, in the file or in Supabase", listCommand(), applyCommand(), deleteCommand())
}

func listCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the policies with their status", Args: cobra.NoArgs, Example: "  sluice policy list\n  sluice policy list --json > policies.json"}
	s, asJSON := settingsOf(command, storeFlags...), jsonFlag(command)
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, store, err := s.openStore()
		if err != nil {
			return err
		}
		rows, err := rowsWithStatus(ctx, cfg, store)
		if errors.Is(err, errNoNode) {
			say(os.Stderr, "No node is running on %s, so no row is active.", cfg.StateDir)
		} else if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(os.Stdout, append([]policy.Row{}, rows...))
		}
		table := newTable()
		say(table, "STATUS\tPATTERN\tACTION\tQOS\tRETAINED\tBRIDGE\tDETAIL")
		for _, row := range rows {
			say(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s", shownStatus(row), row.Pattern, row.Action, row.QoS, row.Retained, cmp.Or(row.Bridge, "all"), row.StatusDetail)
		}
		return table.Flush()
	})
	return command
}

// A change is what a command does, or would do, to one row.
type change struct {
	Change string     `json:"change"` // added, changed, unchanged or deleted
	Policy policy.Row `json:"policy"`
}

func printChanges(changes []change, asJSON, dryRun, withStatus bool) error {
	if asJSON {
		return printJSON(os.Stdout, append([]change{}, changes...))
	}
	table := newTable()
	for _, c := range changes {
		if withStatus {
			say(table, "%s\t%s\t%s\t%s", c.Change, c.Policy.Name(), shownStatus(c.Policy), c.Policy.StatusDetail)
		} else {
			say(table, "%s\t%s", c.Change, c.Policy.Name())
		}
	}
	if dryRun {
		say(table, "That was a dry run: nothing is written.")
	}
	return table.Flush()
}

func explainWrite(err error) error {
	if errors.Is(err, policy.ErrForbidden) {
		return fmt.Errorf("%w: sign in as an admin, with --email and --password-file", err)
	}
	return err
}

func deleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "delete PATTERN|ID...", Short: "Delete policies", Args: cobra.MinimumNArgs(1),
		Example: "  sluice policy delete 'robots/+/debug'\n  sluice policy delete 'yard/#' --bridge yard --dry-run",
	}
	s, asJSON := settingsOf(command, storeFlags...), jsonFlag(command)
	dryRun := command.Flags().Bool("dry-run", false, "show what would go, and write nothing")
	bridge := command.Flags().String("bridge", "", "the rows that name this bridge, not those for every bridge")
	command.RunE = does(func(ctx context.Context, args []string) error {
		_, store, err := s.openStore()
		if err != nil {
			return err
		}
		snapshot, err := store.Load(ctx)
		if err != nil {
			return err
		}
		var changes []change
		var ids, names []string
		found := map[string]bool{}
		for _, row := range snapshot.Rows {
			if slices.Contains(args, row.ID) || row.Bridge == *bridge && slices.Contains(args, row.Pattern) {
				changes, ids = append(changes, change{"deleted", row}), append(ids, row.ID)
				found[row.ID], found[row.Pattern] = true, true
			}
			names = append(names, row.Name())
		}
		for _, arg := range args {
			if !found[arg] {
				return fmt.Errorf("nothing was deleted, because there is no policy %q: %s", arg, adviseName(arg, names))
			}
		}
		if !*dryRun {
			if err := store.Delete(ctx, ids); err != nil {
				return explainWrite(err)
			}
		}
		return printChanges(changes, *asJSON, *dryRun, false)
	})
	return command
}

func adviseName(wanted string, names []string) string {
	for _, name := range names {
		if bridge, named := strings.CutPrefix(name, wanted+" on "); named {
			return "add --bridge " + bridge
		}
	}
	if nearest := text.Nearest(wanted, names); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return `see "sluice policy list"`
}
