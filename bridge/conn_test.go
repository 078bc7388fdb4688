package bridge_test

import (
	"context"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/test/rig"
)

// The packets that wire hands through are decoded by the client libraries, where a panic would end the process.
func TestMalformedControlPacketsEndOnlyTheConnection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer listener.Close()
	random := rand.New(rand.NewPCG(1, 2))
	for version, connack := range map[string][]byte{"v5": {0x20, 3, 0, 0, 0}, "v4": {0x20, 2, 0, 0}} {
		settings := rig.Settings(t, listener.Addr().String(), "mqtt_ver", version)
		for range 600 {
			// Small values reach deepest: they pass for packet id 1, for lengths and for properties.
			packet := []byte{byte(random.IntN(16) << 4), 0, 0, 1}[:2+2*random.IntN(2)]
			for range random.IntN(6) {
				packet = append(packet, byte(random.IntN([]int{3, 0x2B, 256}[random.IntN(3)])))
			}
			packet[1] = byte(len(packet) - 2)
			go answerWith(listener, connack, packet)
			conn, err := bridge.Visit(context.Background(), settings, "test", nil)
			rig.Must(t, err)
			_, _ = conn.Subscribe(context.Background(), bridge.Filter{Text: "a"})
			<-conn.Done()
			if conn.Err() == nil {
				t.Fatalf("after % x, the connection ended with no cause", packet)
			}
			conn.Close()
		}
	}
}

// answerWith sends each packet in answer to one from the client, and hangs up.
func answerWith(listener net.Listener, packets ...[]byte) {
	client, err := listener.Accept()
	if err != nil {
		return
	}
	defer client.Close()
	for _, packet := range packets {
		_, _ = client.Read(make([]byte, 1024))
		_, _ = client.Write(packet)
	}
}
