package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// shownPayload is how many characters of a payload a line of a trace has.
const shownPayload = 60

func traceCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "trace FILTER", Short: "Print what becomes of each message, as it happens", Args: cobra.ExactArgs(1),
		Long:    "Follows the messages that the running nodes receive on a filter. It subscribes to nothing, so a topic that no row covers does not show.",
		Example: "  sluice trace 'robots/r17/#'\n  sluice trace 'robots/#' --count 1 --timeout 30s --json",
	}
	s, address, flags := settingsOf(command, stateFlag), urlFlag(command), command.Flags()
	t := tracer{asJSON: jsonFlag(command), query: url.Values{}, tracing: map[int]bool{}}
	bridge := flags.String("bridge", "", "only the bridge of this `name` (default: all)")
	timeout := flags.Duration("timeout", 0, "end after this long")
	flags.IntVarP(&t.count, "count", "n", 0, "end after this `number` of events, and fail if they do not come")
	command.RunE = does(func(ctx context.Context, args []string) (err error) {
		if err := topic.CheckFilter(args[0]); err != nil {
			return usagef("the filter %q %w", args[0], err)
		}
		if t.count < 0 || *timeout < 0 {
			return usagef("--count and --timeout must not be negative")
		}
		t.config, err = s.load()
		if err != nil {
			return err
		}
		if *timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, *timeout)
			defer cancel()
		}
		t.address, t.query["filter"], t.query["bridge"] = *address, args, []string{*bridge}
		return t.run(ctx)
	})
	return command
}

type tracer struct {
	config  *config.Config
	address string
	query   url.Values
	asJSON  *bool
	count   int

	printed     int
	tracing     map[int]bool // the nodes that have been heard from
	unreachable []int
	broken      bool // the last request failed
}

// run goes on through a restart of the node that it asks, once it has begun.
func (t *tracer) run(ctx context.Context) error {
	for t.count == 0 || t.printed < t.count {
		var part view.Trace
		running, err := findAPI(t.config, t.address) // each time, since a node makes a new token as it starts
		if err == nil {
			err = running.get(ctx, "/trace?"+t.query.Encode(), &part)
		}
		refused, _ := errors.AsType[refusal](err)
		switch {
		case ctx.Err() != nil && t.count > 0:
			return fmt.Errorf("only %d of %d events came: see \"sluice explain\" for whether a row covers the topic", t.printed, t.count)
		case ctx.Err() != nil:
			return nil
		case refused.status == http.StatusBadRequest:
			return usageError{err}
		case err != nil && !t.query.Has("id"):
			return err
		case err != nil:
			t.interrupted(err)
			nudge.Sleep(ctx, time.Second)
		default:
			t.query.Set("id", part.ID)
			if err := t.print(part); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *tracer) interrupted(err error) {
	if !t.broken {
		say(os.Stderr, "The trace is interrupted, and may miss messages: %s", err.Error())
	}
	t.broken = true
	clear(t.tracing)
}

func (t *tracer) print(part view.Trace) error {
	if part.Node != nil && !t.tracing[*part.Node] {
		t.tracing[*part.Node] = true
		say(os.Stderr, "Tracing %s on node %s.", t.query.Get("filter"), strconv.Itoa(*part.Node))
	}
	for _, node := range part.Unreachable {
		if !slices.Contains(t.unreachable, node) {
			delete(t.tracing, node)
			say(os.Stderr, "Node %s cannot be traced: it is away, runs another version, or does not share this Redis.", strconv.Itoa(node))
		}
	}
	t.unreachable, t.broken = part.Unreachable, false
	for _, event := range part.Events {
		if t.count > 0 && t.printed == t.count {
			return nil
		}
		t.printed++
		if !*t.asJSON {
			printEvent(event)
		} else if err := printJSON(os.Stdout, event); err != nil {
			return err
		}
	}
	if part.LeftOut > 0 {
		say(os.Stderr, "%s more on node %s are left out: trace a narrower filter.", strconv.FormatUint(part.LeftOut, 10), strconv.Itoa(*part.Node))
	}
	return nil
}

func printEvent(e view.TraceEvent) {
	fate, payload := e.Fate, e.Message.Value
	if e.Parked {
		fate = "parked"
	}
	if runes := []rune(payload); e.Message.Encoding != "text" || payload == "" {
		payload = fmt.Sprintf("(%d bytes)", e.Message.Size)
	} else if len(runes) > shownPayload || e.Message.Cut {
		payload = fmt.Sprintf("%s... (%d bytes)", string(runes[:min(len(runes), shownPayload)]), e.Message.Size)
	}
	say(os.Stdout, "%s  node %s  %s  %-3s  %-16s  %s  %s", e.At.Local().Format("15:04:05.000"), strconv.Itoa(e.Node), e.Bridge, e.Direction, fate, e.Topic, payload)
	explained := false
	for _, output := range e.Outputs {
		if output.Fate != message.Forwarded.String() && (e.Key == nil || e.Key.Fate != output.Fate) {
			say(os.Stdout, "    %s: %s", output.Type, reasonOf(output.Result))
			explained = true
		}
	}
	if e.Detail != "" && !explained {
		say(os.Stdout, "    %s", e.Detail)
	}
}

func reasonOf(result report.Result) string {
	return strings.TrimSuffix(result.Fate+": "+result.Detail, ": ")
}
