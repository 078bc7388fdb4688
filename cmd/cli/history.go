package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
)

// changeNumber reads an optional argument. Zero stands for none.
func changeNumber(args []string) (int64, error) {
	if len(args) == 0 {
		return 0, nil
	}
	number, err := strconv.ParseInt(args[0], 10, 64)
	if err != nil || number < 1 {
		return 0, usagef(`a change is named by its number, not %q: see "sluice policy history"`, args[0])
	}
	return number, nil
}

func historyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "history [CHANGE]", Short: "List the latest changes, or show all of one", Args: cobra.MaximumNArgs(1),
		Example: "  sluice policy history\n  sluice policy history 12 --json",
	}
	s, asJSON := settingsOf(command, storeFlags...), jsonFlag(command)
	limit := command.Flags().Int("limit", 20, "how many changes to list")
	offset := command.Flags().Uint32("offset", 0, "how many of the newest to skip")
	command.RunE = does(func(ctx context.Context, args []string) error {
		number, err := changeNumber(args)
		if err != nil {
			return err
		}
		_, store, err := s.openStore()
		if err != nil {
			return err
		}
		changes, total := make([]edit.Change, 1), 1
		if number != 0 {
			changes[0], err = edit.Find(ctx, store, number)
		} else {
			changes, total, err = edit.History(ctx, store, int(*offset), *limit)
		}
		switch {
		case errors.As(err, new(*policy.Refusal)):
			return usageError{err}
		case err != nil:
			return err
		case *asJSON:
			return printJSON(os.Stdout, changes)
		}
		return printHistory(changes, total, int(*offset))
	})
	return command
}

func printHistory(changes []edit.Change, total, offset int) error {
	table := newTable()
	for _, change := range changes {
		number, undoes := fmt.Sprint(change.Number), ""
		if change.Undoes != 0 {
			undoes = fmt.Sprint(", undoing change ", change.Undoes)
		}
		say(table, "change %s, %s, by %s%s", number, change.At.Local().Format(time.DateTime+" MST"), change.Author, undoes)
		for _, effect := range change.Effects {
			say(table, "  %s\t%s", effect.Change, effect.Name)
			printDetails(table, effect.Effect)
		}
		if more := change.Count - len(change.Effects); more > 0 {
			say(table, `  and %s more: see "sluice policy history %s"`, strconv.Itoa(more), number)
		}
	}
	if shown := offset + len(changes); total == 0 {
		say(table, "No change has been recorded yet.")
	} else if shown < total {
		say(table, "%s more are older: add --offset %s.", strconv.Itoa(total-shown), strconv.Itoa(shown))
	}
	return table.Flush()
}

func rollbackCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "rollback [CHANGE]", Short: "Undo the last change, or the one with a number", Args: cobra.MaximumNArgs(1),
		Long:    "Puts back what that one change replaced, as a new change. It is refused if one of its rows has changed again since, unless it is forced.",
		Example: "  sluice policy rollback\n  sluice policy rollback 12 --dry-run",
	}
	e := editingOf(command)
	command.RunE = does(func(ctx context.Context, args []string) error {
		number, err := changeNumber(args)
		if err != nil {
			return err
		}
		return e.run(func(session editSession) error {
			outcome, err := session.Undo(ctx, number)
			if errors.Is(err, policy.ErrUncertain) { // with no number, a second try could undo this one
				return fmt.Errorf("%w\nTo try again, name the change: sluice policy rollback %d", err, outcome.Undoes)
			}
			if err != nil {
				return err
			}
			return e.print(outcome, false)
		})
	})
	return command
}
