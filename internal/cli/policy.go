package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/app"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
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

var errNoNode = errors.New("no node is running on this state folder")

// rowsWithStatus returns the rows with what the nodes say of them. The file holds
// no status, so there it asks the running node, and gives errNoNode with the rows if there is none.
func rowsWithStatus(ctx context.Context, cfg *config.Config, store app.Store) ([]policy.Row, error) {
	if store.Supabase != nil {
		snapshot, err := store.Supabase.LoadWithStatus(ctx)
		return snapshot.Rows, err
	}
	snapshot, err := store.Load(ctx)
	if err != nil {
		return nil, err
	}
	type standing struct {
		ID     string       `json:"id"`
		Rev    int64        `json:"rev"`
		Status policy.State `json:"status"`
		Detail string       `json:"status_detail"`
	}
	var live []standing
	door, err := state.ReadDoor(cfg.StateDir)
	if err == nil {
		var answer []byte
		if answer, err = fetch(ctx, door.URL+"/api/v1/policies", door.Token); err == nil {
			err = json.Unmarshal(answer, &live)
		}
	}
	byID := make(map[string]standing, len(live))
	for _, s := range live {
		byID[s.ID] = s
	}
	for i := range snapshot.Rows {
		row := &snapshot.Rows[i]
		if s := byID[row.ID]; s.Rev == row.Rev {
			row.Status, row.StatusDetail = s.Status, s.Detail
		} else if fault := row.Check(); fault != nil {
			row.Status, row.StatusDetail = policy.Error, fault.Error()
		}
	}
	if err != nil {
		return snapshot.Rows, errNoNode
	}
	return snapshot.Rows, nil
}

func shownStatus(row policy.Row) string {
	if !row.Enabled {
		return "disabled"
	}
	return string(row.Status)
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

func applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "apply FILE", Short: "Add or replace the rows of a JSON file, or of standard input with -", Args: cobra.ExactArgs(1),
		Long:    "Each row replaces the one with its pattern and bridge, or is added. Other rows stay. If any row is bad, none is written.",
		Example: "  sluice policy apply fleet.json --wait\n" + `  echo '[{"pattern": "robots/#"}]' | sluice policy apply - --dry-run`,
	}
	s, asJSON := settingsOf(command, storeFlags...), jsonFlag(command)
	dryRun := command.Flags().Bool("dry-run", false, "show what would change, and write nothing")
	wait := command.Flags().Bool("wait", false, "wait until the rows are in force, and fail if one ends in error")
	timeout := command.Flags().Duration("timeout", time.Minute, "how long --wait waits")
	command.MarkFlagsMutuallyExclusive("dry-run", "wait")
	command.RunE = does(func(ctx context.Context, args []string) error {
		cfg, store, err := s.openStore()
		if err != nil {
			return err
		}
		rows, err := readRows(args[0])
		if err != nil {
			return err
		}
		current, err := store.Load(ctx)
		if _, missing := os.Stat(cfg.Policies.File); err != nil && (store.Supabase != nil || missing == nil) {
			return err
		}
		changes := compare(current.Rows, rows)
		if !*dryRun {
			saved, err := store.Save(ctx, rows)
			if err != nil {
				return explainWrite(err)
			}
			for i := range changes {
				changes[i].Policy = saved[i]
			}
		}
		if *wait {
			err = awaitChanges(ctx, cfg, store, changes, *timeout)
		}
		return errors.Join(printChanges(changes, *asJSON, *dryRun, *wait), err)
	})
	return command
}

// readRows reads and checks a file of rows. Their ids are dropped, so that one store's list applies to another.
func readRows(name string) ([]policy.Row, error) {
	source := os.Stdin
	if name != "-" {
		var err error
		if source, err = os.Open(name); err != nil {
			return nil, err
		}
		defer source.Close()
	}
	rows, err := file.Parse(source.Name(), source)
	seen := map[string]bool{}
	for i := range rows {
		fault := rows[i].Check()
		if fault == nil && seen[rows[i].Name()] {
			fault = fmt.Errorf("%s is given twice: keep one", rows[i].Name())
		}
		if fault != nil {
			err = errors.Join(err, fmt.Errorf("%s: row %d: %w", source.Name(), i+1, fault))
		}
		rows[i].Stored, seen[rows[i].Name()] = policy.Stored{}, true
	}
	return rows, err
}

func compare(current, rows []policy.Row) []change {
	// A database gives a row's JSON back with its keys in another order, so rows are compared decoded.
	decoded := func(row policy.Row) (fields any) {
		row.Stored = policy.Stored{Unreadable: row.Unreadable}
		data, _ := json.Marshal(row)
		_ = json.Unmarshal(data, &fields)
		return fields
	}
	byName := make(map[string]policy.Row, len(current))
	for _, row := range current {
		byName[row.Name()] = row
	}
	changes := make([]change, len(rows))
	for i, row := range rows {
		changes[i] = change{"added", row}
		if old, exists := byName[row.Name()]; exists && reflect.DeepEqual(decoded(old), decoded(row)) {
			changes[i].Change = "unchanged"
		} else if exists {
			changes[i].Change = "changed"
		}
	}
	return changes
}

func explainWrite(err error) error {
	if errors.Is(err, policy.ErrForbidden) {
		return fmt.Errorf("%w: sign in as an admin, with --email and --password-file", err)
	}
	return err
}

// awaitChanges follows the saved rows until none is pending.
func awaitChanges(ctx context.Context, cfg *config.Config, store app.Store, changes []change, timeout time.Duration) error {
	for deadline, pause := time.Now().Add(timeout), 20*time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		rows, err := rowsWithStatus(ctx, cfg, store)
		byID := make(map[string]policy.Row, len(rows))
		for _, row := range rows {
			byID[row.ID] = row
		}
		counts := map[policy.State]int{}
		for i := range changes {
			saved := &changes[i].Policy
			if now, found := byID[saved.ID]; found { // read after the save, so it is that or a later one
				*saved = now
			}
			if saved.Enabled {
				counts[saved.Status]++
			}
		}
		switch {
		case counts[policy.Pending] == 0 && counts[policy.Error] > 0:
			return fmt.Errorf("the rows are saved, but %d ended in error", counts[policy.Error])
		case counts[policy.Pending] == 0:
			return nil
		case time.Now().After(deadline) || ctx.Err() != nil:
			return errors.Join(fmt.Errorf("the rows are saved, but %d are still pending", counts[policy.Pending]), err)
		}
		time.Sleep(pause)
	}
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
