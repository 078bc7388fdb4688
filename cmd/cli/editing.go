package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
)

// editing is the flags that every command which writes policies has.
type editing struct {
	*settings
	asJSON, dryRun, force *bool
}

func editingOf(command *cobra.Command) editing {
	return editing{
		settingsOf(command, storeFlags...), jsonFlag(command),
		command.Flags().Bool("dry-run", false, "check and show what would change, and write nothing"),
		command.Flags().Bool("force", false, "write it even if something would end in error"),
	}
}

// An editSession is an editor on the configured store.
type editSession struct {
	edit.Editor
	config *config.Config
	store  node.Store
}

// run opens the editor for some work, and adds the next step to its error.
func (e editing) run(work func(editSession) error) error {
	cfg, store, err := e.openStore()
	if err != nil {
		return err
	}
	running, noNode := localAPI(cfg)
	if noNode == nil {
		cfg.Policies.Forward = running.Forward
	}
	editor, closeEditor, err := node.OpenEditor(cfg, store)
	if err != nil {
		return usageError{err}
	}
	defer closeEditor()
	editor.Author, editor.DryRun, editor.Force = author(), *e.dryRun, *e.force
	if noNode == nil {
		editor.LiveTopics = liveTopicsAt(running)
	}
	err = work(editSession{editor, cfg, store})
	var refusal *policy.Refusal
	switch {
	case errors.Is(err, policy.ErrForbidden):
		return fmt.Errorf("%w: sign in as an admin, with --email, --password-file and, if it has a second factor, --code", err)
	case errors.As(err, &refusal) && refusal.Forcible:
		return fmt.Errorf("%w\nNothing was written. --force writes it anyway", err)
	}
	return err
}

// author is who runs the command, for the file store's history. Supabase goes by the login.
func author() string {
	name := "uid " + strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv("SUDO_USER"), name) + "@" + host
}

func liveTopicsAt(running api) edit.TopicLister {
	return func(ctx context.Context, filter string, limit int) (topics []report.Topic, err error) {
		query := url.Values{"filter": {filter}, "limit": {strconv.Itoa(limit)}}
		err = running.get(ctx, "/topics?"+query.Encode(), &topics)
		return topics, err
	}
}

// A printedEffect is an effect in JSON. Policy is the row itself, and is left out for rules and lists.
type printedEffect struct {
	edit.Effect
	Policy *policy.Row `json:"policy,omitempty"`
}

func (e editing) print(outcome edit.Outcome, withStatus bool) error {
	for _, warning := range outcome.Warnings {
		for line := range strings.Lines("warning: " + warning) {
			say(os.Stderr, "%s", strings.TrimSuffix(line, "\n"))
		}
	}
	if *e.asJSON {
		printed := make([]printedEffect, len(outcome.Effects))
		for i, effect := range outcome.Effects {
			printed[i].Effect = effect
			printed[i].Policy, _ = effect.Record.(*policy.Row)
		}
		return printJSON(os.Stdout, printed)
	}
	table := newTable()
	for _, effect := range outcome.Effects {
		if row, isRow := effect.Record.(*policy.Row); isRow && withStatus && effect.Change != edit.Deleted {
			say(table, "%s\t%s\t%s\t%s", effect.Change, effect.Name, shownStatus(row), row.StatusDetail)
		} else {
			say(table, "%s\t%s", effect.Change, effect.Name)
		}
		printDetails(table, effect)
	}
	switch {
	case *e.dryRun:
		say(table, "That was a dry run: nothing is written.")
	case outcome.Change != 0:
		say(table, `That is change %s. "sluice policy rollback %[1]s" undoes it.`, fmt.Sprint(outcome.Change))
	case len(outcome.Effects) == 0:
		say(table, "There was nothing to change.")
	}
	return table.Flush()
}

// printDetails writes an effect's fields and topics in a table's second column.
func printDetails(table io.Writer, effect edit.Effect) {
	for _, field := range effect.Fields {
		switch {
		case effect.Change == edit.Changed:
			say(table, "\t  %s: %s -> %s", field.Field, shownValue(field.Before), shownValue(field.After))
		case !slices.Contains([]string{"pattern", "bridge", "source_topic", "dest_topic"}, field.Field): // the name has those
			say(table, "\t  %s: %s", field.Field, shownValue(slices.Concat(field.Before, field.After)))
		}
	}
	for _, live := range effect.Topics {
		say(table, "\t  topic %s on %s", live.Topic.Topic, live.Bridge)
		say(table, "\t    was %s", live.Before)
		say(table, "\t    now %s", live.After)
	}
	if more := effect.TopicCount - len(effect.Topics); more > 0 {
		say(table, "\t  and %s more live topics", strconv.Itoa(more))
	}
}

func shownValue(value json.RawMessage) string {
	var line bytes.Buffer
	if json.Compact(&line, value) != nil {
		return "not set"
	}
	return line.String()
}
