package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward"
	"github.com/sluice-bridge/sluice/internal/message"
)

// sighting is a message from the broker or the mesh, as it is printed.
type sighting struct {
	Topic       string          `json:"topic"`
	Key         string          `json:"key,omitempty"`
	Payload     *string         `json:"payload,omitempty"`
	Binary      []byte          `json:"payload_base64,omitempty"`
	QoS         *byte           `json:"qos,omitempty"`
	Retain      bool            `json:"retain,omitempty"`
	Deleted     bool            `json:"deleted,omitempty"`
	ContentType string          `json:"content_type,omitempty"`
	Properties  [][2]string     `json:"properties,omitempty"`
	Type        string          `json:"ros2_type,omitempty"`
	Message     json.RawMessage `json:"message,omitempty"`

	raw string
}

func (s *sighting) setPayload(payload []byte) {
	if s.raw = string(payload); utf8.Valid(payload) {
		s.Payload = &s.raw
	} else {
		s.Binary = []byte(s.raw)
	}
}

// watcher prints sightings until it has seen enough.
type watcher struct {
	*client
	asJSON  *bool
	mesh    bool
	history bool
	count   int
	timeout time.Duration
	wanted  func(sighting) bool

	sightings chan sighting
}

func watcherOf(command *cobra.Command) *watcher {
	w := &watcher{client: clientOf(command, zenohConnectFlag, policiesFlag), asJSON: jsonFlag(command), sightings: make(chan sighting, 256)}
	command.Flags().BoolVar(&w.mesh, "mesh", false, "listen in Zenoh, not on the broker; ROS 2 samples are decoded")
	return w
}

func (w *watcher) see(ctx context.Context, s sighting) {
	if w.wanted == nil || w.wanted(s) {
		select {
		case w.sightings <- s:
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
		case s := <-w.sightings:
			w.print(out, s)
			if len(w.sightings) == 0 && out.Flush() != nil {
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

func (w *watcher) print(out *bufio.Writer, s sighting) {
	name := cmp.Or(s.Key, s.Topic)
	switch {
	case *w.asJSON:
		_ = printJSON(out, s)
	case s.Deleted:
		say(out, "%s (deleted)", name)
	case s.Type != "":
		say(out, "%s %s %s", s.Topic, s.Type, cmp.Or(string(s.Message), s.raw))
	default:
		say(out, "%s %s", name, s.raw)
	}
}

func (w *watcher) listenOnBroker(ctx context.Context, filters []string) error {
	conn, err := w.connect(ctx, func(batch *message.Batch) {
		for _, m := range batch.Messages {
			if w.history || !m.Retain { // the flag is asked for on stored values only
				w.see(ctx, sightingOf(m))
			}
		}
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, filter := range filters {
		granted, err := conn.Subscribe(ctx, bridge.Filter{Text: filter, QoS: byte(w.qos), Replay: w.history})
		if err != nil {
			return err
		}
		say(os.Stderr, "subscribed to %s: the broker granted QoS %s", filter, strconv.Itoa(int(granted)))
	}
	select {
	case <-conn.Done():
		return conn.Err()
	case <-ctx.Done():
		return nil
	}
}

func sightingOf(m message.Message) sighting {
	s := sighting{Topic: string(m.Topic), QoS: &m.QoS, Retain: m.Retain}
	s.setPayload(m.Payload)
	for property := range m.Properties.All {
		switch value := string(property.Value); property.Kind {
		case message.ContentType:
			s.ContentType = value
		case message.UserProperty:
			s.Properties = append(s.Properties, [2]string{string(property.Name), value})
		case message.ResponseTopic:
			s.Properties = append(s.Properties, [2]string{forward.ResponseName, value})
		case message.CorrelationData:
			s.Properties = append(s.Properties, [2]string{forward.CorrelationName, value})
		}
	}
	return s
}

func subCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "sub FILTER...", Short: "Print messages from the broker, or from the mesh", Args: cobra.MinimumNArgs(1),
		Example: `  sluice sub 'robots/#'
  sluice sub --mesh 'robots/+/state' --json
  sluice sub --mesh 'fleet/+/battery' --count 1 --timeout 5s`,
	}
	w := watcherOf(command)
	command.Flags().IntVarP(&w.count, "count", "n", 0, "stop after this many messages")
	command.Flags().DurationVar(&w.timeout, "timeout", 0, "stop after this long, and fail if --count was not reached")
	liveOnly := command.Flags().Bool("no-retained", false, "leave out stored and cached values")
	command.RunE = does(func(ctx context.Context, filters []string) error {
		w.history = !*liveOnly
		return w.watch(ctx, filters)
	})
	return command
}

func waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "wait FILTER", Short: "Wait for one live message, and print it", Args: cobra.ExactArgs(1),
		Long: "Stored retained values do not count. The exit code is 1 if the time runs out.",
		Example: `  sluice wait 'robots/+/online' --payload true --timeout 30s
  sluice wait --mesh robots/r1/state --match '"docked": *true'`,
	}
	w := watcherOf(command)
	command.Flags().DurationVar(&w.timeout, "timeout", time.Minute, "give up after this long; 0 waits for ever")
	exact := command.Flags().String("payload", "", "only a payload of exactly this `text`")
	pattern := command.Flags().String("match", "", "only a payload in which this regular `expression` is found")
	command.RunE = does(func(ctx context.Context, filters []string) error {
		expression, err := regexp.Compile(*pattern)
		if err != nil {
			return usagef("--match: %w", err)
		}
		mustEqual := command.Flags().Changed("payload")
		w.count, w.wanted = 1, func(s sighting) bool {
			payload := cmp.Or(string(s.Message), s.raw)
			return (!mustEqual || payload == *exact) && expression.MatchString(payload)
		}
		return w.watch(ctx, filters)
	})
	return command
}
