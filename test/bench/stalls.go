package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// run sends until stallTime is over or a send fails.
func (f flow) run(send func(payload []byte) error) {
	for due, end := time.Now(), time.Now().Add(stallTime); due.Before(end); due = due.Add(f.gap) {
		time.Sleep(time.Until(due))
		// It carries the time at which it was due, so that a sender that is held up counts as late.
		if send(append(stampAt(due), make([]byte, f.size-120)...)) != nil {
			break
		}
	}
}

// runPlain is a plain Zenoh publisher, with a session of its own and stock settings.
func runPlain(router, topic string) {
	f := flows[slices.IndexFunc(flows, func(f flow) bool { return f.topic == topic })]
	session := must(zenoh.Open("", zenoh.Setting{Key: "mode", Value: "client"}, zenoh.Setting{Key: "connect/endpoints", Value: []string{router}},
		zenoh.Setting{Key: "scouting/multicast/enabled", Value: false}))
	var samples mesh.Samples
	f.run(func(payload []byte) error {
		samples.Reset(payload)
		samples.List = append(samples.List, mesh.Sample{Key: samples.Extend([]byte(topic)), Payload: mesh.Span{Length: uint32(len(payload))}, Flags: mesh.Borrowed})
		_ = session.Put(&samples, zenoh.Manner{Class: f.class, Slow: time.Hour}, new(uint32))
		return nil
	})
	fmt.Println("done")
	time.Sleep(time.Hour)
}

// A stalledMesh starts a router and the senders for it. It returns the router's address, and what sends a flow.
type stalledMesh func(t rig.T) (address string, send func(flow))

func plainPublishers(t rig.T) (string, func(flow)) {
	router := rig.StartRouter(t)
	var starting sync.Mutex
	return router.Address, func(f flow) {
		starting.Lock()
		process := startSelf(t, "plain", "tcp/"+router.Address, f.topic)
		starting.Unlock()
		for began := time.Now(); process.Output() == "" && time.Since(began) < 3*stallTime; {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func sluiceInto(t rig.T, zenohKeys string) func(flow) {
	broker := rig.StartMosquitto(t, rig.Roomy, "log_dest none")
	node := rig.NewSluice(t, "[[bridges]]\n%s[zenoh]\n%s", serverAt(broker.Address), zenohKeys)
	node.SetPolicies("n/#", "state", "pose", `{"pattern": "stop", "priority": "high"}`)
	node.Start()
	devices := map[string]*rig.Device{}
	for _, f := range flows {
		devices[f.topic] = rig.NewDevice(t, broker.Address)
	}
	return func(f flow) {
		publication := bridge.Publication{Topic: f.topic}
		if f.class.Reliable {
			publication.QoS = 1
		}
		f.run(func(payload []byte) error {
			publication.Payload = payload
			return devices[f.topic].Publish(context.Background(), publication)
		})
	}
}

func stockRouter(t rig.T) (string, func(flow)) {
	router := rig.StartRouter(t)
	return router.Address, sluiceInto(t, connectTo("tcp/"+router.Address))
}

// composeRouter has the settings of the compose stack's router.
func composeRouter(t rig.T) (string, func(flow)) {
	router := rig.NewRouter(t)
	router.Config = filepath.Join(rig.Root(), "docker", "router", "zenoh.json5")
	router.Runtime = strings.TrimSpace(strings.SplitN(string(must(os.ReadFile(filepath.Join(rig.Root(), "docker", "router", "runtime.env")))), "ZENOH_RUNTIME=", 2)[1])
	router.Start()
	return router.Address, sluiceInto(t, connectTo("tcp/"+router.Address))
}

func embeddedRouter(t rig.T) (string, func(flow)) {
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
	var senders sync.WaitGroup
	for _, f := range flows {
		senders.Go(func() { send(f) })
	}
	senders.Wait()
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
