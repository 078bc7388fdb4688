package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A flow is a steady stream of stamped messages on one topic.
type flow struct {
	topic string
	class mesh.Class
	size  int
	gap   time.Duration
}

// flows is a heavy one that a bad subscriber takes too, and three that it does not.
var flows = []flow{
	{"n/bulk", mesh.Class{Reliable: true}, 4000, time.Millisecond},
	{"stop", mesh.Class{Reliable: true, High: true}, 120, 50 * time.Millisecond},
	{"state", mesh.Class{Reliable: true}, 120, 20 * time.Millisecond},
	{"pose", mesh.Class{}, 120, 10 * time.Millisecond},
}

const stallTime = 14 * time.Second

// sendFlows sends every flow for stallTime.
func sendFlows(send func(f flow, payload []byte)) {
	var senders sync.WaitGroup
	for _, f := range flows {
		senders.Go(func() {
			for n, began := time.Duration(0), time.Now(); n < stallTime; n += f.gap {
				// It carries the time at which it was due, so that a sender that is held up counts as late.
				due := began.Add(n)
				time.Sleep(time.Until(due))
				send(f, append(stampAt(due), make([]byte, f.size-120)...))
			}
		})
	}
	senders.Wait()
}

// runPlain is plain Zenoh publishers with stock settings. Like Sluice, they have one session for each class of traffic.
func runPlain(router string) {
	sessions := map[mesh.Class]*zenoh.Session{}
	for _, f := range flows {
		if sessions[f.class] == nil {
			sessions[f.class] = must(zenoh.Open("", zenoh.Setting{Key: "mode", Value: "client"},
				zenoh.Setting{Key: "connect/endpoints", Value: []string{router}}, zenoh.Setting{Key: "scouting/multicast/enabled", Value: false}))
		}
	}
	sendFlows(func(f flow, payload []byte) {
		samples := mesh.Samples{Borrowed: payload}
		samples.List = []mesh.Sample{{Key: samples.Extend([]byte(f.topic)), Payload: mesh.Span{Length: uint32(len(payload))}, Flags: mesh.Borrowed}}
		_ = sessions[f.class].Put(&samples, zenoh.Manner{Class: f.class, Slow: time.Hour}, new(uint32))
	})
	fmt.Println("done")
	time.Sleep(time.Hour)
}

// A stalledMesh starts a router and the senders for it. It returns the router's address, and what sends the flows.
type stalledMesh func(t rig.T) (address string, send func())

func plainPublishers(t rig.T) (string, func()) {
	router := rig.StartRouter(t)
	return router.Address, func() {
		process := startSelf(t, "plain", "tcp/"+router.Address)
		rig.Until(t, "the plain publishers are done", func() bool { return process.Output() != "" })
	}
}

func sluiceInto(t rig.T, zenohKeys string) func() {
	broker := rig.StartMosquitto(t, rig.Roomy, "log_dest none")
	node := rig.NewSluice(t, "[[bridges]]\n%s[zenoh]\n%s", serverAt(broker.Address), zenohKeys)
	node.SetPolicies("n/#", "state", "pose", `{"pattern": "stop", "priority": "high"}`)
	node.Start()
	devices := map[string]*rig.Device{}
	for _, f := range flows {
		devices[f.topic] = rig.NewDevice(t, broker.Address)
	}
	return func() {
		sendFlows(func(f flow, payload []byte) {
			publication := bridge.Publication{Topic: f.topic, Payload: payload}
			if f.class.Reliable {
				publication.QoS = 1
			}
			_ = devices[f.topic].Publish(context.Background(), publication) // a failure shows as a missing message
		})
	}
}

func stockRouter(t rig.T) (string, func()) {
	router := rig.StartRouter(t)
	return router.Address, sluiceInto(t, connectTo("tcp/"+router.Address))
}

// composeRouter has the settings of the compose stack's router.
func composeRouter(t rig.T) (string, func()) {
	router := rig.NewRouter(t)
	router.Config = filepath.Join(rig.Root(), "docker", "router", "zenoh.json5")
	router.Runtime = strings.TrimSpace(strings.SplitN(string(must(os.ReadFile(filepath.Join(rig.Root(), "docker", "router", "runtime.env")))), "ZENOH_RUNTIME=", 2)[1])
	router.Start()
	return router.Address, sluiceInto(t, connectTo("tcp/"+router.Address))
}

func embeddedRouter(t rig.T) (string, func()) {
	address := rig.FreeAddress(t)
	return address, sluiceInto(t, fmt.Sprintf("listen = [\"tcp/%s\"]", address))
}

// stalls measures how long a healthy subscriber waits while another, of one heavy flow, is frozen or on a slow link.
func stalls(r *results) {
	for _, fault := range []string{"a frozen subscriber", "a subscriber on 1 Mbit/s"} {
		for _, c := range []struct {
			name  string
			start stalledMesh
		}{{"plain publishers, stock router", plainPublishers}, {"Sluice, stock router", stockRouter}, {"Sluice, the compose stack's router", composeRouter}, {"Sluice, embedded router", embeddedRouter}} {
			if name := fault + ": " + c.name; strings.Contains(name, *caseName) {
				scoped(func(t rig.T) { r.add(name, "%s", measureStall(t, c.start, strings.Contains(fault, "frozen"))) })
			}
		}
	}
}

func measureStall(t rig.T, start stalledMesh, frozen bool) string {
	address, send := start(t)
	peer, ages := rig.Join(t, address), map[string]*latencies{}
	for _, f := range flows {
		ages[f.topic] = &latencies{}
	}
	rig.Must(t, peer.Session.Subscribe("**", zenoh.Live, func(sample zenoh.Received) { ages[string(sample.Key)].add(sample.Payload) }))
	peer.Sync()
	link := rig.StartProxy(t, address)
	subscriber := rig.StartSubscriber(t, link.Address, "n/**")
	time.Sleep(warmUp)
	if frozen {
		subscriber.Freeze()
	} else {
		link.Throttle(125_000)
	}
	send()
	time.Sleep(2 * time.Second)
	var parts []string
	for i, name := range []string{"`high`", "other QoS 1", "QoS 0"} {
		f := flows[i+1]
		arrived := ages[f.topic].take()
		part := fmt.Sprintf("%s waits up to %s ms", name, round(arrived.quantile(1)/1000))
		if missing := int(stallTime/f.gap) - len(arrived); missing > 0 {
			part += fmt.Sprintf(", and %d of %d have not come", missing, stallTime/f.gap)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "; ")
}
