package wire

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-bridge/sluice/internal/message"
)

// holding opens a connection that stays up, and holds each message's acknowledgement.
func holding(t *testing.T, journal Journal, stream ...[]byte) (*Conn, *socket, chan message.Receipt) {
	s := &socket{stream: welcomed(stream...), piece: func() int { return 1 }, stay: make(chan struct{})}
	receipts := make(chan message.Receipt, len(stream))
	conn := Open(s, Options{MQTT5: true, MaxPayload: 10, Journal: journal, Receive: func(batch *message.Batch) {
		batch.Receipt.Hold()
		receipts <- batch.Receipt
	}})
	t.Cleanup(func() {
		close(s.stay)
		conn.Wait()
	})
	return conn, s, receipts
}

func TestAcksGoOutInOrderAndNeverEarly(t *testing.T) {
	const count = 200
	random := rand.New(rand.NewPCG(9, 10))
	var stream, acks [][]byte
	for id := range byte(count) {
		qos := byte(random.IntN(3))
		// Some are oversize, and are acknowledged like the others.
		stream = append(stream, encode(packets.Publish{Topic: "a", QoS: qos, PacketID: 256 + uint16(id), Payload: make([]byte, random.IntN(20))}))
		acks = append(acks, [][]byte{nil, {0x40, 2, 1, id}, {0x50, 2, 1, id}}[qos])
	}
	conn, s, arrivals := holding(t, nil, append(stream, encode(packets.Publish{Topic: "end"}))...)
	var receipts []message.Receipt
	for range count + 1 { // by the last, the reader has let go of all before it
		receipts = append(receipts, <-arrivals)
	}
	settled, due := make([]bool, count), 0
	for _, i := range random.Perm(count) {
		receipts[i].Settle()
		for settled[i] = true; due < count && (settled[due] || acks[due] == nil); {
			due++
		}
		conn.flush()
		same(t, "the acks", string(s.sent()), string(slices.Concat(acks[:due]...)))
	}
}

// notes is a Journal that records each change, with how much had been written by then.
type notes struct {
	socket  func() []byte
	changes chan [3]int
	fault   error
}

func (*notes) Begin([]message.Message) error { return nil }
func (*notes) Clear() error                  { return nil }

func (n *notes) Advance(done, released []uint16) error {
	n.changes <- [3]int{len(done), len(released), len(n.socket())}
	return n.fault
}

func TestQoS2IsJournalledBeforeItIsAcknowledged(t *testing.T) {
	for _, fault := range []error{nil, errors.New("the disk is full")} {
		journal := &notes{changes: make(chan [3]int, 2), fault: fault}
		conn, s, receipts := holding(t, journal, encode(packets.Publish{Topic: "a", QoS: 2, PacketID: 7}))
		journal.socket = s.sent
		(<-receipts).Settle()
		same(t, "done, released and written", <-journal.changes, [3]int{1, 0, 0})
		same(t, "the drain's error", conn.Drain(context.Background()), nil)
		want := "\x50\x02\x00\x07"
		if fault != nil {
			want = ""
		}
		same(t, "the answer", string(s.sent()), want)
		if !errors.Is(conn.Err(), fault) {
			t.Errorf("the connection's error is %v, want %v", conn.Err(), fault)
		}
	}
}

func TestAReleaseIsCompleted(t *testing.T) {
	conn, s, receipts := holding(t, nil, []byte{pubrel, 2, 0, 7}, encode(packets.Publish{Topic: "end"}))
	<-receipts
	conn.flush()
	same(t, "the answer", s.sent(), []byte{0x70, 2, 0, 7})
}
