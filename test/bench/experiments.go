package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

const emulatedDevices = 10_000

// experiments times a whole "sluice test", and weighs a fleet of "sluice emulate".
func experiments(r *results) {
	scoped(func(t rig.T) {
		s := rig.NewSluice(t, "")
		s.SetPolicies("robots/#", `{"pattern": "robots/+/cmd", "direction": "out", "max_age_ms": 2000}`)
		var file strings.Builder
		file.WriteString("[[devices]]\non = 'robots/+/cmd'\npublish = {topic = 'robots/$1/ack', payload = '${payload}'}\n")
		for n := range 50 {
			fmt.Fprintf(&file, "[[steps]]\npublish = {mesh = 'robots/r%d/cmd', payload = '%[1]d'}\n[[steps]]\nexpect = {mesh = 'robots/r%[1]d/ack', payload = '%[1]d'}\n", n)
		}
		args := []string{"test", "--mosquitto", rig.Tool(t, "mosquitto"), rig.Write(t, s.Folder, "steps.toml", file.String())}
		s.Run("version") // so that building it is not timed
		r.add("`sluice test` with 100 steps, start and stop included", "%s", timed(5, func() {
			if result := s.Run(args...); result.Code != 0 {
				t.Fatalf("%+v", result)
			}
		}).in("ms"))
	})
	for _, qos := range []int{0, 1} {
		scoped(func(t rig.T) {
			broker := rig.StartMosquitto(t, rig.Roomy)
			var heard atomic.Uint64
			counter := must(bridge.Visit(context.Background(), rig.Settings(t, broker.Address), "bench", func(batch *message.Batch) { heard.Add(uint64(len(batch.Messages))) }))
			t.Cleanup(counter.Close)
			must(counter.Subscribe(context.Background(), bridge.Filter{Text: "sensors/#"}))
			s := rig.NewSluice(t, "bridges = [{server = %q}]", broker.Address)
			fleet := fmt.Sprintf("[[devices]]\ncount = %d\nevery = '1s'\npublish = {topic = 'sensors/${n}', payload = '{\"seq\": ${seq}, \"at\": \"${now}\"}', qos = %d}", emulatedDevices, qos)
			emulator := rig.Start(t, s.Command("emulate", rig.Write(t, s.Folder, "fleet.toml", fleet)))
			measured := watch(t, heard.Load, emulator)
			share := measured.rate.median() * measured.cpu.median() / float64(time.Second.Microseconds())
			r.add(fmt.Sprintf("10,000 emulated devices at one message a second, QoS %d", qos), "%s: %.1f%% of a core, in %.0f MiB", measured, 100*share, measured.peak)
		})
	}
}
