package main

import (
	"context"
	"log"
	"net"
	"strconv"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
)

// The benchmark runs itself as these two peers, so that each has a process to be measured in.

var blocking = zenoh.Manner{Class: mesh.Class{Reliable: true}, Lend: true, Slow: time.Hour}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// runFloor puts ready-made samples in a loop: no bridge can do better.
func runFloor(router, payloadSize, topics string) {
	session := must((&zenoh.Client{Endpoints: []string{router}}).Open())
	samples := mesh.Samples{Borrowed: make([]byte, must(strconv.Atoi(payloadSize)))}
	for n := range must(strconv.Atoi(topics)) {
		samples.List = append(samples.List, mesh.Sample{
			Key: samples.Extend(append(samples.Data, fleetTopic(n)...)), Payload: mesh.Span{Length: uint32(len(samples.Borrowed))}, Flags: mesh.Borrowed,
		})
	}
	for stop := new(uint32); session.Put(&samples, blocking, stop) == nil; {
	}
}

// runPaho is what a user would write instead. It acknowledges without any confirmation.
func runPaho(router, broker string) {
	session := must((&zenoh.Client{Endpoints: []string{router}}).Open())
	var samples mesh.Samples
	stop := new(uint32)
	client := paho.NewClient(paho.ClientConfig{
		Conn: must(net.Dial("tcp", broker)),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			p := received.Packet
			samples.Reset(p.Payload)
			samples.List = append(samples.List, mesh.Sample{
				Key: samples.Extend(append(samples.Data, p.Topic...)), Payload: mesh.Span{Length: uint32(len(p.Payload))}, Flags: mesh.Borrowed,
			})
			return true, session.Put(&samples, blocking, stop)
		}},
	})
	ctx := context.Background()
	must(client.Connect(ctx, &paho.Connect{ClientID: "paho", CleanStart: true}))
	must(client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "#", QoS: 2}}}))
	log.Print("subscribed")
	<-client.Done()
}
