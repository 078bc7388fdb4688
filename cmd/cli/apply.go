package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
)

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

// awaitChanges follows the saved rows until none is pending.
func awaitChanges(ctx context.Context, cfg *config.Config, store node.Store, changes []change, timeout time.Duration) error {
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
