package rig

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Command puts a payload on a key.
func (p *Peer) Command(key, payload string) {
	p.t.Helper()
	Must(p.t, p.Send(zenoh.Command{Key: key, Payload: []byte(payload)}))
}

// ErrNoReply is the result of a query that nobody answered.
var ErrNoReply = errors.New("no reply")

// Request sends a query with a payload, and returns the one reply's, or its error.
func (p *Peer) Request(key, payload string) (answer string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	replies := 0
	err = ErrNoReply
	failure := p.Call(ctx, zenoh.Command{Key: key, Payload: []byte(payload)}, func(reply zenoh.Received) {
		replies++
		switch {
		case replies > 1:
			answer, err = "", errors.New("more than one reply")
		case reply.Failed:
			err = errors.New(string(reply.Payload))
		default:
			answer, err = string(reply.Payload), nil
		}
	})
	return answer, errors.Join(failure, err)
}

// Inbox is a client of a broker with what it has received. A sample's key is the topic.
type Inbox struct {
	*Device
	*Samples
	messages []message.Record // under the mutex of Samples
}

// NewInbox subscribes at QoS 2, and passes each message to answer if that is not nil. Its pairs are those of Settings.
func NewInbox(t T, server, filter string, answer func(*Device, *message.Message), pairs ...string) *Inbox {
	t.Helper()
	in := &Inbox{Device: &Device{t: t}, Samples: &Samples{t: t}}
	settings := Settings(t, server, append([]string{"client_id_prefix", "device"}, pairs...)...)
	conn, err := bridge.Visit(context.Background(), settings, "test", func(batch *message.Batch) {
		in.mutex.Lock()
		defer in.mutex.Unlock()
		for i := range batch.Messages {
			m := &batch.Messages[i]
			record := message.Record(m.AppendRecord(nil, time.Now().UnixNano()))
			in.list, in.messages = append(in.list, Sample{Key: string(m.Topic), Payload: string(m.Payload)}), append(in.messages, record)
			if answer != nil {
				var request message.Message
				record.Read(&request)
				go answer(in.Device, &request)
			}
		}
	})
	Must(t, err)
	t.Cleanup(conn.Close)
	in.Conn = conn
	_, err = conn.Subscribe(context.Background(), bridge.Filter{Text: filter, QoS: 2, KeepFlag: true})
	Must(t, err)
	return in
}

// Message returns the one at a position, once it has arrived.
func (in *Inbox) Message(position int) (m message.Message) {
	in.Samples.t.Helper()
	in.Await(position + 1)
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.messages[position].Read(&m)
	return m
}

// Inbox subscribes straight at the broker.
func (s *Stack) Inbox(filter string) *Inbox {
	s.t.Helper()
	return NewInbox(s.t, s.Broker.Address, filter, nil)
}
