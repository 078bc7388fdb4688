package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/policy/file"
)

func applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "apply FILE", Short: "Add or replace the rows of a JSON file, or of standard input with -", Args: cobra.ExactArgs(1),
		Long:    "Each row replaces the one with its pattern and bridge, or is added. Other rows stay, unless --prune is given.\nIf any row would end in error, none is written.",
		Example: "  sluice policy apply fleet.json --wait\n  sluice policy apply fleet.json --prune --dry-run\n" + `  echo '[{"pattern": "robots/#"}]' | sluice policy apply - --dry-run`,
	}
	e := editingOf(command)
	prune := command.Flags().Bool("prune", false, "delete the rows that the file lacks, so that the store equals it")
	wait := command.Flags().Bool("wait", false, "wait until the rows are in force, and fail if one ends in error")
	timeout := command.Flags().Duration("timeout", time.Minute, "how long --wait waits")
	command.MarkFlagsMutuallyExclusive("dry-run", "wait")
	command.RunE = does(func(ctx context.Context, args []string) error {
		return e.run(func(session editSession) error {
			request, err := readRows(args[0])
			if err != nil {
				return err
			}
			request.Prune = *prune
			outcome, err := session.Write(ctx, request)
			if err != nil {
				return err
			}
			if *wait {
				err = awaitRows(ctx, session, outcome.Effects[:len(request.Saves)], *timeout)
			}
			return errors.Join(e.print(outcome, *wait), err)
		})
	})
	return command
}

// readRows reads a file of rows. Their ids and revisions are dropped, so that one store's list applies to another.
func readRows(name string) (edit.Request, error) {
	source := os.Stdin
	if name != "-" {
		opened, err := os.Open(name)
		if err != nil {
			return edit.Request{}, err
		}
		defer opened.Close()
		source = opened
	}
	rows, err := file.Parse(source.Name(), source)
	request := edit.Request{Source: source.Name()}
	for i := range rows {
		rows[i].ID, rows[i].Rev = "", 0
		request.Saves = append(request.Saves, rows[i])
	}
	return request, err
}

// awaitRows follows the saved rows until none is pending.
func awaitRows(ctx context.Context, session editSession, effects []edit.Effect, timeout time.Duration) error {
	for deadline, pause := time.Now().Add(timeout), 20*time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		rows, err := rowsWithStatus(ctx, session.config, session.store)
		byID := make(map[string]*policy.Row, len(rows))
		for _, row := range rows {
			byID[row.ID] = row
		}
		counts := map[policy.State]int{}
		for _, effect := range effects {
			saved := effect.Record.(*policy.Row)
			if now, found := byID[saved.ID]; found { // read after the save, so it is that or a later one
				*saved = *now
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
