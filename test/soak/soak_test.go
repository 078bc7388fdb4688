// Package soak is the proof of the delivery guarantees: numbered messages flow
// through real servers while seeded faults strike, and then the record is checked.
package soak

import (
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-bridge/sluice/test/rig"
)

var (
	faultCount = flag.Int("faults", len(faults), "how many faults strike; each kind comes once before any comes again")
	seed       = flag.Uint64("seed", 1, "which order and timing they have")
)

const faultsPerWorld = 250

func TestFaults(t *testing.T) {
	t.Parallel()
	// A fault is mostly waiting, so a long run is split over worlds that run side by side.
	for first := 0; first < *faultCount; first += faultsPerWorld {
		seed, count := *seed+uint64(first), min(faultsPerWorld, *faultCount-first)
		t.Run(fmt.Sprintf("seed %d, %d faults", seed, count), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed, setting{longest: 12 * time.Second})
			w.endure(faults, count)
			w.checkCounters()
		})
	}
	t.Run("three nodes", func(t *testing.T) {
		t.Parallel()
		newWorld(t, *seed, setting{longest: 15 * time.Second, cluster: true}).endure(clusterFaults, max(len(clusterFaults), *faultCount/5))
	})
	t.Run("the embedded router", func(t *testing.T) {
		t.Parallel()
		newWorld(t, *seed, setting{longest: time.Second, embedded: true}).endure(embeddedFaults, 1+*faultCount/100)
	})
}

func (w *world) endure(faults []fault, count int) {
	t := w.t
	var order []int
	var last effects
	for i := range count {
		if len(order) == 0 {
			order = w.random.Perm(len(faults))
		}
		f := faults[order[0]]
		// The broker may still have the earlier filter of a moved topic, and a restart then repeats what both have queued.
		f.effects, last = f.effects|last&repeatMoved, f.effects
		order = order[1:]
		time.Sleep(time.Duration(10+w.random.IntN(30)) * time.Millisecond)
		w.Stack = w.nodes[w.random.IntN(len(w.nodes))]
		w.fault.Store(&f)
		w.struck = append(w.struck, f.name)
		f.strike(w)
		if lost := w.settle(rig.Patience); len(lost) > 0 {
			t.Fatalf("fault %d, %q, lost %v", i+1, f.name, lost)
		}
		w.checkRecord()
	}
	w.publishing.Lock()
	defer w.publishing.Unlock()
	w.awaitArrivals(rig.Patience)
	for _, s := range w.allStreams() {
		s.mutex.Lock()
		t.Logf("%s: %d sent, %d arrived, %d repeats", s.topic, s.sent.Load(), s.distinct, s.repeats)
		s.mutex.Unlock()
	}
}

func (w *world) checkRecord() {
	w.commands.mutex.Lock()
	late := w.commands.lateMoves
	w.commands.mutex.Unlock()
	if len(late) > 0 {
		w.t.Fatalf("%d commands were past their age, the first: %s", len(late), late[0])
	}
	for _, s := range w.allStreams() {
		s.mutex.Lock()
		wrong := slices.Concat(s.disorder, s.strays)
		s.mutex.Unlock()
		if len(wrong) > 0 {
			w.t.Fatalf("%d messages were out of order or repeated, the first: %s", len(wrong), wrong[0])
		}
	}
	var rows []rig.Row
	for _, node := range w.nodes {
		rows = append(rows, node.Rows()...)
	}
	for _, row := range rows {
		for reason, count := range row.Counters.Dropped {
			if row.Pattern == doorsTopic || row.Pattern == bellsTopic || row.Pattern == movesTopic && reason == "expired" {
				continue
			}
			if reason != "rate" && (reason != "overtaken" || len(w.nodes) == 1) && (reason != "shed" || row.Pattern != fleetingTopic && row.Pattern != mixedTopic) {
				w.t.Fatalf("%s dropped %d as %s during %q", row.Pattern, count, reason, w.fault.Load().name)
			}
		}
	}
}

// checkCounters holds the counters against the test's own, over a run with faults in which no process ends.
func (w *world) checkCounters() {
	counted := func() (sent, received, left map[string]int64) {
		w.publishing.Lock()
		defer w.publishing.Unlock()
		w.awaitArrivals(rig.Patience)
		sent, received, left = map[string]int64{}, map[string]int64{}, map[string]int64{}
		for _, topic := range []string{"soak/plain", "soak/exact", "soak/urgent", "soak/wide", "soak/capped"} {
			account := w.Settled(topic, 0)
			sent[topic], received[topic], left[topic] = w.streams[topic].sent.Load(), int64(account.Received), int64(account.Forwarded+account.Dropped["rate"])
		}
		return sent, received, left
	}
	sentBefore, receivedBefore, leftBefore := counted()
	w.fault.Store(&fault{name: "the count", effects: repeatAll | miss})
	for range 3 {
		w.MeshLink.Silence()
		time.Sleep(300 * time.Millisecond)
		w.healMesh()
		w.settle(rig.Patience)
	}
	sent, received, left := counted()
	for topic := range sent {
		if want := sent[topic] - sentBefore[topic]; want == 0 || received[topic]-receivedBefore[topic] != want || left[topic]-leftBefore[topic] != want {
			w.t.Errorf("%s: %d were sent, and the counters say that %d were received and %d left",
				topic, want, received[topic]-receivedBefore[topic], left[topic]-leftBefore[topic])
		}
	}
}

// A test that cannot fail proves nothing. Here QoS 1 is acknowledged on arrival, as
// other bridges do it, and the same fault and the same check must find the loss.
func TestAnEarlyAckIsCaught(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, setting{longest: time.Second, ackEarly: true})
	w.fault.Store(&fault{name: "an early ack", effects: repeatAll | miss})
	w.FillDisk()
	w.MeshLink.Silence()
	before := w.streams["soak/urgent"].sent.Load()
	rig.Until(t, "some messages are on their way", func() bool { return w.streams["soak/urgent"].sent.Load() > before+100 })
	killOnSilentLink(w)
	if lost := w.settle(3 * time.Second); lost["soak/urgent"] == 0 {
		t.Fatalf("the loss went unnoticed: %v", lost)
	}
}

func startEarlyAcker(t *testing.T, broker string) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", broker); err == nil {
				ackEarly(client, server)
			}
		}
	}()
	return listener.Addr().String()
}

func ackEarly(client, server net.Conn) {
	var writing sync.Mutex
	toServer := func(packet io.WriterTo) {
		writing.Lock()
		defer writing.Unlock()
		_, _ = packet.WriteTo(server)
	}
	relay := func(from io.Reader, each func(*packets.ControlPacket)) {
		defer client.Close()
		defer server.Close()
		for packet, err := packets.ReadPacket(from); err == nil; packet, err = packets.ReadPacket(from) {
			each(packet)
		}
	}
	go relay(io.TeeReader(server, client), func(packet *packets.ControlPacket) {
		if publish, ok := packet.Content.(*packets.Publish); ok && publish.QoS == 1 {
			toServer(&packets.Puback{PacketID: publish.PacketID, Properties: &packets.Properties{}})
		}
	})
	go relay(client, func(packet *packets.ControlPacket) {
		if packet.Type != packets.PUBACK {
			toServer(packet)
		}
	})
}
