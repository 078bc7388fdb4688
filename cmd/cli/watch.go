package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/experiment/watch"
)

// watcher prints watch.Observations until it has seen enough.
type watcher struct {
	*client
	asJSON  *bool
	mesh    bool
	history bool
	count   int
	timeout time.Duration
	want    watch.Want

	observed chan watch.Observation
}

func watcherOf(command *cobra.Command) *watcher {
	w := &watcher{client: clientOf(command, zenohConnectFlag, policiesFlag), asJSON: jsonFlag(command), observed: make(chan watch.Observation, 256)}
	command.Flags().BoolVar(&w.mesh, "mesh", false, "listen in Zenoh, not on the broker; ROS 2 samples are decoded")
	return w
}

func (w *watcher) see(ctx context.Context, s watch.Observation) {
	if w.want.Miss(s) == "" {
		select {
		case w.observed <- s:
		case <-ctx.Done():
		}
	}
}

var errTimedOut = errors.New("timed out")

func (w *watcher) watch(ctx context.Context, filters []string) error {
	if err := checkFilters(filters); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	if w.timeout > 0 {
		defer time.AfterFunc(w.timeout, func() { stop(errTimedOut) }).Stop()
	}
	listen := w.listenOnBroker
	if w.mesh {
		listen = w.listenInMesh
	}
	// Printing starts at once, since stored values can arrive before the last filter is granted.
	listened := make(chan struct{})
	go func() {
		defer close(listened)
		stop(listen(ctx, filters))
	}()
	defer func() {
		stop(nil)
		<-listened
	}()
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	for seen := 0; w.count == 0 || seen < w.count; seen++ {
		select {
		case s := <-w.observed:
			w.print(out, s)
			if len(w.observed) == 0 && out.Flush() != nil {
				return nil // nobody is reading
			}
		case <-ctx.Done():
			return w.verdict(context.Cause(ctx), seen, filters)
		}
	}
	return nil
}

func (w *watcher) verdict(cause error, seen int, filters []string) error {
	interrupted := errors.Is(cause, context.Canceled)
	switch {
	case !interrupted && !errors.Is(cause, errTimedOut):
		return cause
	case w.count == 0:
		return nil
	case interrupted:
		return errors.New("interrupted")
	}
	return fmt.Errorf("timed out after %v, with %d of %d messages on %s", w.timeout, seen, w.count, strings.Join(filters, " "))
}

func (w *watcher) print(out *bufio.Writer, s watch.Observation) {
	name := cmp.Or(s.Key, s.Topic)
	switch {
	case *w.asJSON:
		_ = printJSON(out, s)
	case s.Deleted:
		say(out, "%s (deleted)", name)
	case s.Type != "":
		say(out, "%s %s %s", s.Topic, s.Type, s.Content())
	default:
		say(out, "%s %s", name, s.Content())
	}
}
