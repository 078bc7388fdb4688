package rig

import (
	"context"
	"strconv"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
)

// Settings returns a bridge's default settings for a broker, changed by pairs of a key and its value.
func Settings(t T, server string, pairs ...string) config.Bridge {
	t.Helper()
	overrides := []config.Override{{Path: "bridges.0.server", Value: server}}
	for i := 0; i < len(pairs); i += 2 {
		overrides = append(overrides, config.Override{Origin: pairs[i], Path: "bridges.0." + pairs[i], Value: pairs[i+1]})
	}
	cfg, err := config.Load("", nil, overrides...)
	Must(t, err)
	return cfg.Bridges[0]
}

// Device publishes on a broker.
type Device struct {
	*bridge.Conn
	t T
}

// NewDevice connects. Its pairs are those of Settings.
func NewDevice(t T, server string, pairs ...string) *Device {
	t.Helper()
	settings := Settings(t, server, append([]string{"client_id_prefix", "device"}, pairs...)...)
	conn, err := bridge.Visit(context.Background(), settings, "test", nil)
	Must(t, err)
	t.Cleanup(conn.Close)
	return &Device{conn, t}
}

// Post publishes a message, and waits for the broker's acknowledgement if it has one.
func (d *Device) Post(publication bridge.Publication) {
	d.t.Helper()
	Must(d.t, d.Publish(context.Background(), publication))
}

// Send publishes at QoS 1.
func (d *Device) Send(topic, payload string) {
	d.t.Helper()
	d.Post(bridge.Publication{Topic: topic, Payload: []byte(payload), QoS: 1})
}

// Retain publishes a retained message at QoS 1.
func (d *Device) Retain(topic, payload string) {
	d.t.Helper()
	d.Post(bridge.Publication{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true})
}

// Count publishes the numbers from first up to, and not including, end.
func (d *Device) Count(topic string, qos byte, first, end int) {
	d.t.Helper()
	for n := first; n < end; n++ {
		d.Post(bridge.Publication{Topic: topic, Payload: []byte(strconv.Itoa(n)), QoS: qos})
	}
}
