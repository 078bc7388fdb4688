//go:build brokers

package main

import (
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	conforms(t, rig.StartRabbitMQ(t), map[string]string{
		"cache of a wildcard row": "replays only to exact topics",
		"shared subscriptions":    "no shared subscriptions",
		"QoS 2":                   "granted only QoS 1",
	})
}

func TestNATS(t *testing.T) {
	t.Parallel()
	conforms(t, rig.StartNATS(t), map[string]string{"shared subscriptions": "sent nothing under them"}, "behind newer ones")
}
