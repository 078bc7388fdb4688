package main

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/meshclient"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

// respond sends a request's payload back as its MQTT 5 response.
func respond(device *rig.Device, m *message.Message) {
	_ = device.Publish(context.Background(), bridge.Publication{
		Topic: string(m.Properties.Value(message.ResponseTopic)), Payload: m.Payload, QoS: 1, CorrelationData: m.Properties.Value(message.CorrelationData),
	})
}

// callAtOnce makes calls to as many devices, and counts those that get their own payload back.
func callAtOnce(peer *rig.Peer, prefix string, count int) (answered int64) {
	var calls sync.WaitGroup
	var own atomic.Int64
	for n := range count {
		calls.Go(func() {
			if answer, _ := peer.Request(prefix+strconv.Itoa(n), strconv.Itoa(n)); answer == strconv.Itoa(n) {
				own.Add(1)
			}
		})
	}
	calls.Wait()
	return own.Load()
}

func calls(r *results) {
	// The two MQTT clients keep their processors while they wait, and the caller needs one too.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 4))
	scoped(func(t rig.T) {
		broker, router := rig.StartMosquitto(t, rig.Roomy, "log_dest none"), rig.StartRouter(t)
		rows := []string{`{"pattern": "door/+", "direction": "out", "reply": {}}`, `{"pattern": "mute/+", "direction": "out", "reply": {"timeout_ms": 2000}}`}
		sluice := trial{rows: rows}.startNode(t, 1, serverAt(broker.Address), connectTo("tcp/"+router.Address))
		rig.NewInbox(t, broker.Address, "door/+", respond)
		answers, peer := make(chan struct{}), rig.Join(t, router.Address)
		client := rig.NewInbox(t, broker.Address, "answers", func(*rig.Device, *message.Message) { answers <- struct{}{} })
		var own, through series
		for range 10 {
			own = append(own, timed(200, func() {
				client.Post(bridge.Publication{Topic: "door/0", Payload: []byte("open"), QoS: 1, ResponseTopic: "answers"})
				<-answers
			})...)
			through = append(through, timed(200, func() {
				must(meshclient.Call(context.Background(), peer.Session, meshclient.Message{Key: "door/0", Payload: []byte("open")}))
			})...)
		}
		r.add("a call, beside an MQTT client's own request", "adds %s ms at p50 and **%s at p99**, to %s and %s",
			round(through.median()-own.median()), round(through.quantile(0.99)-own.quantile(0.99)), round(own.median()), round(own.quantile(0.99)))
		var answered int64
		took := timed(1, func() { answered = callAtOnce(peer, "door/", 10_000) })
		r.add("10,000 calls at once", "%s get their own answers, in %s", humanize.Comma(answered), took.in("ms"))
		var sizes []string
		for range 3 {
			callAtOnce(peer, "mute/", 20_000)
			sizes = append(sizes, round(sluice.Memory("VmHWM")))
		}
		r.add("20,000 calls at once that no device answers, three times", "%s MiB at most", strings.Join(sizes, ", "))
	})
}
