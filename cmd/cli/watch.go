package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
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
	s.raw = string(payload)
	if utf8.Valid(payload) {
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
