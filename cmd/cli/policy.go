package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
)

// storeFlags let an admin sign in, since the configured user is the bridge's and cannot write.
var storeFlags = []settingFlag{
	policiesFlag, stateFlag,
	{name: "email", path: "supabase.email", usage: "sign in to Supabase with this `address`"},
	{name: "password-file", path: "supabase.password_file", usage: "a `file` with that user's password"},
	{name: "code", path: "supabase.code", usage: "the `code` from that user's authenticator app, if it has one"},
}

func policyCommand() *cobra.Command {
	return group("policy", "List, change and roll back policies, in the file or in Supabase",
		listCommand(), applyCommand(), deleteCommand(), historyCommand(), rollbackCommand())
}

func deleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "delete PATTERN|ID...", Short: "Delete policies", Args: cobra.MinimumNArgs(1),
		Example: "  sluice policy delete 'robots/+/debug'\n  sluice policy delete 'yard/#' --bridge yard --dry-run",
	}
	e := editingOf(command)
	bridge := command.Flags().String("bridge", "", "the rows that name this bridge, not those for every bridge")
	command.RunE = does(func(ctx context.Context, args []string) error {
		return e.run(func(session editSession) error {
			snapshot, err := session.store.Load(ctx)
			if err != nil {
				return err
			}
			doomed, err := rowsNamed(snapshot.Rows, args, *bridge)
			if err != nil {
				return err
			}
			outcome, err := session.Write(ctx, edit.Request{Deletes: doomed})
			if err != nil {
				return err
			}
			return e.print(outcome, false)
		})
	})
	return command
}

// rowsNamed finds the rows for some patterns or ids, each of which must have one.
func rowsNamed(rows []*policy.Row, args []string, bridge string) (refs []edit.Ref, err error) {
	var names []string
	found := map[string]bool{}
	for _, row := range rows {
		if slices.Contains(args, row.ID) || row.Bridge == bridge && slices.Contains(args, row.Pattern) {
			refs = append(refs, edit.Ref{Kind: policy.KindPolicy, ID: row.ID})
			found[row.ID], found[row.Pattern] = true, true
		}
		names = append(names, row.Name())
	}
	for _, arg := range args {
		if !found[arg] {
			return nil, fmt.Errorf("nothing was deleted, because there is no policy %q: %s", arg, adviseName(arg, names))
		}
	}
	return refs, nil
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
