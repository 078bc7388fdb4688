package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

// conforms runs the suite. Every guarantee has to hold, but for those that have to be reported with some text.
// Any may be reported with one of the texts that are left to chance.
func conforms(t *testing.T, server string, shortfalls map[string]string, byChance ...string) {
	t.Helper()
	b, err := reach(server, nil, usualSizes)
	rig.Must(t, err)
	for _, r := range b.try("") {
		if r.verdict == reported && shortfalls[r.name] == "" && slices.ContainsFunc(byChance, func(text string) bool { return strings.Contains(r.detail, text) }) {
			continue
		}
		want := holds
		if shortfalls[r.name] != "" {
			want = reported
		}
		if r.verdict != want || !strings.Contains(r.detail, shortfalls[r.name]) {
			t.Errorf("%s: got %q with %q, want %q with %q", r.name, r.verdict, r.detail, want, shortfalls[r.name])
		}
	}
}

func TestMosquitto(t *testing.T) {
	t.Parallel()
	conforms(t, rig.StartMosquitto(t, rig.Roomy).Address, nil)
}

func TestALossIsNotPassedAsHolding(t *testing.T) {
	t.Parallel()
	b, err := reach(rig.StartMosquitto(t, "sys_interval 1").Address, nil, sizes{backlog: 1500})
	rig.Must(t, err)
	if r := b.try("backlog")[0]; r.verdict != reported || !strings.Contains(r.detail, "of 1500 arrived") || !strings.Contains(r.detail, "max_queued_messages") {
		t.Errorf("on a stock Mosquitto: %+v", r)
	}
}
