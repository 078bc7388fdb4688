package cli

import (
	"context"
	"os"
	"strconv"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/message"
)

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
			s.Properties = append(s.Properties, [2]string{render.ResponseName, value})
		case message.CorrelationData:
			s.Properties = append(s.Properties, [2]string{render.CorrelationName, value})
		}
	}
	return s
}
