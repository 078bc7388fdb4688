package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
)

func listCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the policies with their status", Args: cobra.NoArgs, Example: "  sluice policy list\n  sluice policy list --json > policies.json"}
	s, asJSON := settingsOf(command, storeFlags...), jsonFlag(command)
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, store, err := s.openStore()
		if err != nil {
			return err
		}
		rows, err := rowsWithStatus(ctx, cfg, store)
		switch {
		case errors.Is(err, errNoNode):
			say(os.Stderr, "No node is running on %s, so no row is active.", cfg.StateDir)
		case errors.Is(err, errNoStatus):
			say(os.Stderr, "The statuses are not known, because %s", err.Error())
			for i := range rows {
				if rows[i].Status != policy.Error {
					rows[i].Status = unknown
				}
			}
		case err != nil:
			return err
		}
		if *asJSON {
			return printJSON(os.Stdout, append([]*policy.Row{}, rows...))
		}
		configured, err := configuredRows(ctx, cfg, rows)
		if err != nil {
			return err
		}
		return printRows(rows, configured)
	})
	return command
}

// unknown is shown for a status that no node could be asked for.
const unknown policy.State = "unknown"

func printRows(stored, configured []*policy.Row) error {
	rows := slices.Concat(stored, configured)
	details, notes := footnote(rows)
	table := newTable()
	say(table, "STATUS\tPATTERN\tACTION\tDIRECTION\tQOS\tRETAINED\tBRIDGE\tDETAIL")
	for i, row := range rows {
		if i >= len(stored) {
			details[i] = strings.TrimSuffix("from the configuration; "+details[i], "; ")
		}
		say(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s", shownStatus(row), row.Pattern, row.Action, shownDirection(row), row.QoS, row.Retained, cmp.Or(row.Bridge, "all"), details[i])
	}
	if err := table.Flush(); err != nil || notes == nil {
		return err
	}
	fmt.Println()
	for i, note := range notes {
		say(os.Stdout, "%s %s", noteMark(i), note)
	}
	return nil
}

func noteMark(position int) string { return fmt.Sprintf("[%d]", position+1) }

// footnote returns each row's detail, with a mark in place of each warning that several rows have, and those warnings.
func footnote(rows []*policy.Row) (details, notes []string) {
	const between = "; "
	warningsOf := func(row *policy.Row) []string {
		if !row.Enabled || row.StatusDetail == "" {
			return nil
		}
		return strings.Split(row.StatusDetail, between)
	}
	counts := map[string]int{}
	for _, row := range rows {
		for _, warning := range warningsOf(row) {
			if row.Status != policy.Error {
				counts[warning]++
			}
		}
	}
	marks := map[string]string{}
	for _, row := range rows {
		warnings := warningsOf(row)
		for i, warning := range warnings {
			if counts[warning] < 2 || row.Status == policy.Error {
				continue
			}
			if marks[warning] == "" {
				marks[warning], notes = noteMark(len(notes)), append(notes, warning)
			}
			warnings[i] = marks[warning]
		}
		details = append(details, strings.Join(warnings, between))
	}
	return details, notes
}

func shownStatus(row *policy.Row) string {
	if !row.Enabled {
		return "disabled"
	}
	return string(row.Status)
}

func shownDirection(row *policy.Row) string {
	switch {
	case row.Action == policy.Deny:
		return policy.Both
	case row.Reply != nil:
		return row.Direction + "+reply"
	}
	return cmp.Or(row.Direction, policy.In)
}

var errNoStatus = errors.New("the running node did not give them")

// liveRow is what a running node says of a row.
type liveRow struct {
	ID       string       `json:"id"`
	Rev      int64        `json:"rev"`
	Status   policy.State `json:"status"`
	Detail   string       `json:"status_detail"`
	ReadOnly bool         `json:"read_only"`
	Pattern  string       `json:"pattern"`
	Action   string       `json:"action"`
	QoS      string       `json:"qos"`
	Retained string       `json:"retained"`
	Bridge   string       `json:"bridge"`
}

// liveRows asks the node on the state folder for the rows of its configuration, or else for those of the store. Its error is errNoNode or errNoStatus.
func liveRows(ctx context.Context, cfg *config.Config, readOnly bool) (rows []liveRow, err error) {
	running, err := localAPI(cfg)
	if err == nil {
		err = running.get(ctx, "/policies", &rows)
	}
	switch {
	case errors.Is(err, errNoNode), errors.Is(err, syscall.ECONNREFUSED):
		return nil, errNoNode
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errNoStatus, err)
	}
	return slices.DeleteFunc(rows, func(row liveRow) bool { return row.ReadOnly != readOnly }), nil
}

// rowsWithStatus returns the rows with what the nodes say of them. The file holds no status,
// so there it asks the running node, and gives the error of liveRows with the rows if that fails.
func rowsWithStatus(ctx context.Context, cfg *config.Config, store node.Store) ([]*policy.Row, error) {
	if store.Supabase != nil {
		snapshot, err := store.Supabase.LoadWithStatus(ctx)
		return snapshot.Rows, err
	}
	snapshot, err := store.Load(ctx)
	if err != nil {
		return nil, err
	}
	said, err := liveRows(ctx, cfg, false)
	live := make(map[string]liveRow, len(said))
	for _, row := range said {
		live[row.ID] = row
	}
	// One row can change another's status, so the node's statuses count only once it has the whole file.
	current := len(live) == len(snapshot.Rows) && !slices.ContainsFunc(snapshot.Rows, func(row *policy.Row) bool { return live[row.ID].Rev != row.Rev })
	rows := slices.Clone(snapshot.Rows)
	for i := range rows {
		row := new(*rows[i]) // the store's must not change
		rows[i] = row
		if s := live[row.ID]; current {
			row.Status, row.StatusDetail = s.Status, s.Detail
		} else if fault := row.Check(); fault != nil {
			row.Status, row.StatusDetail = policy.Error, fault.Error()
		}
	}
	return rows, err
}

// configuredRows returns the entries and the rows of policies.forward: those of the node on the state folder, or else of these settings.
func configuredRows(ctx context.Context, cfg *config.Config, stored []*policy.Row) (rows []*policy.Row, err error) {
	if live, err := liveRows(ctx, cfg, true); err == nil {
		for _, row := range live {
			rows = append(rows, &policy.Row{
				Stored:  policy.Stored{Status: row.Status, StatusDetail: row.Detail},
				Pattern: row.Pattern, Action: row.Action, QoS: row.QoS, Retained: row.Retained, Bridge: row.Bridge, Enabled: true,
			})
		}
		return rows, nil
	}
	if len(cfg.Policies.Forward) == 0 && !slices.ContainsFunc(cfg.Bridges, func(b config.Bridge) bool { return len(b.Entries) > 0 }) {
		return nil, nil
	}
	workspace, err := node.Compile(cfg, policy.Snapshot{Rows: stored})
	if err != nil {
		return nil, err
	}
	for _, row := range workspace.Configured {
		row.Status = unknown
		rows = append(rows, row)
	}
	return rows, nil
}
