package cli

import (
	"context"
	"os"
	"strconv"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/internal/message"
)

func (w *watcher) listenOnBroker(ctx context.Context, filters []string) error {
	conn, err := w.connect(ctx, func(batch *message.Batch) {
		for _, m := range batch.Messages {
			if w.history || !m.Retain { // the flag is asked for on stored values only
				w.see(ctx, watch.OfMessage(m))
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
