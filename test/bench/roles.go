package main

import (
	"context"
	"encoding/binary"
	"log"
	"net"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
)

// The benchmark runs itself as these peers, so that each has a process to be measured in.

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
	samples := fleetSamples(must(strconv.Atoi(topics)), make([]byte, must(strconv.Atoi(payloadSize))))
	for stop := new(uint32); session.Put(samples, blocking, stop) == nil; {
	}
}

func fleetSamples(topics int, payload []byte) *mesh.Samples {
	samples := &mesh.Samples{Borrowed: payload}
	for n := range topics {
		samples.List = append(samples.List, mesh.Sample{
			Key: samples.Extend(append(samples.Data, fleetTopic(n)...)), Payload: mesh.Span{Length: uint32(len(payload))}, Flags: mesh.Borrowed,
		})
	}
	return samples
}

// runLoop reads a message and puts it, on one thread that never enters Go's scheduler to wait.
// It acknowledges at once. No bridge that sends each message as it comes can cost less.
func runLoop(router, broker string) {
	session := must((&zenoh.Client{Endpoints: []string{router}}).Open())
	conn := must(net.Dial("tcp", broker)).(*net.TCPConn)
	must((&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: "loop", CleanStart: true, Properties: &packets.Properties{ReceiveMaximum: new(uint16(65535))}}).WriteTo(conn))
	must(packets.ReadPacket(conn))
	must((&packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}, Subscriptions: []packets.SubOptions{{Topic: "#", QoS: 1}}}).WriteTo(conn))
	must(packets.ReadPacket(conn))
	socket := uintptr(must(unix.Dup(int(must(conn.File()).Fd()))))
	_ = conn.Close()
	runtime.GC() // closes the file, which takes the socket out of Go's poller
	_ = unix.SetNonblock(int(socket), false)
	log.Print("subscribed")

	buffer, filled, stop := make([]byte, 128<<10), 0, new(uint32)
	var samples mesh.Samples
	for acks := []byte(nil); ; acks = acks[:0] {
		n, _, failure := unix.RawSyscall(unix.SYS_READ, socket, uintptr(unsafe.Pointer(&buffer[filled])), uintptr(len(buffer)-filled))
		if failure != 0 || n == 0 {
			if failure == unix.EINTR {
				continue
			}
			return
		}
		samples.Reset(buffer)
		rest := buffer[:filled+int(n)]
		for len(rest) > 3 {
			length, width := binary.Uvarint(rest[1:])
			end := 1 + width + int(length)
			if end > len(rest) {
				break
			}
			name, body, _ := message.CutString(rest[1+width : end])
			if rest[0]&6 != 0 {
				acks, body = append(acks, 0x40, 2, body[0], body[1]), body[2:]
			}
			payload := body[1:] // past the empty properties
			samples.List = append(samples.List, mesh.Sample{
				Key: samples.Extend(append(samples.Data, name...)), Flags: mesh.Borrowed,
				Payload: mesh.Span{Offset: uint32(cap(buffer) - cap(payload)), Length: uint32(len(payload))},
			})
			rest = rest[end:]
		}
		_ = session.Put(&samples, blocking, stop)
		if len(acks) > 0 {
			_, _, _ = unix.RawSyscall(unix.SYS_WRITE, socket, uintptr(unsafe.Pointer(&acks[0])), uintptr(len(acks)))
		}
		filled = copy(buffer, rest)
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
