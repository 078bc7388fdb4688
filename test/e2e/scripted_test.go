package e2e

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A script is how a scripted broker behaves. It is a small broker of MQTT 5, for those that cannot run in the tests.
// It sends nothing twice, and gives every member of a share its own copy.
type script struct {
	connack packets.Properties
	// subscribe may answer in the broker's place: with a code from 0x80, with hangUp or with ignore.
	subscribe func(options packets.SubOptions, held bool) (code int)
	// replayBatch is how many stored values are sent before each replayPause.
	replayBatch int
	replayPause time.Duration
	// maxQueue is how many messages an absent session keeps. The oldest are dropped, and counted as EMQX does.
	maxQueue int
	// lateCopy sends a filter's last message again as it is unsubscribed, without its identifier.
	lateCopy bool
	// grantsSharesOnly never serves one, and exactReplayOnly replays nothing to a wildcard.
	grantsSharesOnly, exactReplayOnly bool
	// oneConnection refuses a second with the code for a quota.
	oneConnection bool
}

const hangUp, ignore = -1, -2

// likeEMQX is what version 5.8.9 was seen to do with stock settings, at a tenth of the sizes.
func likeEMQX() script {
	return script{
		connack:     packets.Properties{TopicAliasMaximum: new(uint16(65535)), MaximumPacketSize: new(uint32(1 << 20)), ReceiveMaximum: new(uint16(32))},
		replayBatch: 100, replayPause: time.Second, maxQueue: 100, lateCopy: true,
	}
}

type scriptedBroker struct {
	address string

	mutex sync.Mutex
	script
	sessions map[string]*scriptedSession
	retained map[string]string
	dropped  map[string]int // by client id
}

type scriptedSession struct {
	id      string
	conn    net.Conn
	filters map[string]*scriptedFilter
	queue   []*packets.Publish
	lastID  uint16
}

type scriptedFilter struct {
	packets.SubOptions
	id   *int
	last *packets.Publish
}

func startScripted(t *testing.T, s script) *scriptedBroker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	b := &scriptedBroker{address: listener.Addr().String(), script: s, sessions: map[string]*scriptedSession{}, retained: map[string]string{}, dropped: map[string]int{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go b.serve(conn)
		}
	}()
	return b
}

// with changes or reads the broker under its lock.
func (b *scriptedBroker) with(act func()) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	act()
}

func (b *scriptedBroker) serve(conn net.Conn) {
	var s *scriptedSession
	replays := make(chan func(), 1000) // one after another, apart from the requests
	defer b.with(func() {
		close(replays)
		_ = conn.Close()
		if s != nil && s.conn == conn {
			s.conn = nil
		}
	})
	go func() {
		for replay := range replays {
			replay()
		}
	}()
	for open := true; open; {
		packet, err := packets.ReadPacket(conn)
		if err != nil {
			return
		}
		b.with(func() {
			switch p := packet.Content.(type) {
			case *packets.Connect:
				s = b.connect(conn, p)
				open = s != nil
			case *packets.Subscribe:
				open = b.takeSubscribe(s, p, replays)
			case *packets.Unsubscribe:
				if f := s.filters[p.Topics[0]]; f != nil && f.last != nil && b.lateCopy {
					b.send(s, f.last.Topic, string(f.last.Payload), f.last.QoS, false, nil)
				}
				delete(s.filters, p.Topics[0])
				_, _ = (&packets.Unsuback{PacketID: p.PacketID, Reasons: []byte{0}, Properties: &packets.Properties{}}).WriteTo(conn)
			case *packets.Pingreq:
				_, _ = new(packets.Pingresp).WriteTo(conn)
			case *packets.Disconnect:
				s.conn, open = nil, false
			}
		})
	}
}

func (b *scriptedBroker) connect(conn net.Conn, p *packets.Connect) *scriptedSession {
	s := b.sessions[p.ClientID]
	if s != nil && s.conn != nil {
		_, _ = (&packets.Disconnect{ReasonCode: 0x8E, Properties: &packets.Properties{}}).WriteTo(s.conn)
		_ = s.conn.Close()
		s.conn = nil
	}
	if b.oneConnection && slices.ContainsFunc(slices.Collect(maps.Values(b.sessions)), func(other *scriptedSession) bool { return other.conn != nil }) {
		_, _ = (&packets.Connack{ReasonCode: 0x97, Properties: &packets.Properties{}}).WriteTo(conn)
		return nil
	}
	present := s != nil && !p.CleanStart
	if !present {
		s = &scriptedSession{id: p.ClientID, filters: map[string]*scriptedFilter{}}
	}
	b.sessions[s.id], s.conn = s, conn
	_, _ = (&packets.Connack{SessionPresent: present, Properties: &b.connack}).WriteTo(conn)
	for _, queued := range s.queue {
		_, _ = queued.WriteTo(conn)
	}
	s.queue = nil
	if p.CleanStart { // Sluice asks for no expiry with it, so nothing of the session is to last
		delete(b.sessions, s.id)
		b.sessions[fmt.Sprintf("%p", s)] = s
	}
	return s
}

func (b *scriptedBroker) takeSubscribe(s *scriptedSession, p *packets.Subscribe, replays chan<- func()) (open bool) {
	options, code := p.Subscriptions[0], 0
	if b.subscribe != nil {
		code = b.subscribe(options, s.filters[options.Topic] != nil)
	}
	if code < 0 {
		return code != hangUp
	}
	_, _ = (&packets.Suback{PacketID: p.PacketID, Reasons: []byte{max(byte(code), options.QoS)}, Properties: &packets.Properties{}}).WriteTo(s.conn)
	if code > 0 {
		return true
	}
	f := &scriptedFilter{SubOptions: options, id: p.Properties.SubscriptionIdentifier}
	s.filters[f.Topic] = f
	if f.RetainHandling == 2 || strings.HasPrefix(f.Topic, "$share/") || b.exactReplayOnly && topic.Wildcards(f.Topic) > 0 {
		return true
	}
	stored := maps.Clone(b.retained)
	maps.DeleteFunc(stored, func(name, _ string) bool { return !b.matches(f.Topic, name) })
	batch, pause := b.replayBatch, b.replayPause
	replays <- func() {
		for i, name := range slices.Sorted(maps.Keys(stored)) {
			if batch > 0 && i > 0 && i%batch == 0 {
				time.Sleep(pause)
			}
			b.with(func() { b.send(s, name, stored[name], 0, true, f.id) })
		}
	}
	return true
}

func (b *scriptedBroker) matches(filter, name string) bool {
	prefix, pattern := topic.SplitPrefix([]byte(filter))
	return (len(prefix) == 0 || !b.grantsSharesOnly) && topic.Covers(string(pattern), name)
}

func (b *scriptedBroker) send(s *scriptedSession, name, payload string, qos byte, retain bool, id *int) *packets.Publish {
	p := &packets.Publish{Topic: name, Payload: []byte(payload), QoS: qos, Retain: retain, Properties: &packets.Properties{SubscriptionIdentifier: id}}
	if qos > 0 {
		s.lastID = s.lastID%65535 + 1
		p.PacketID = s.lastID
	}
	if s.conn != nil {
		_, _ = p.WriteTo(s.conn)
		return p
	}
	s.queue = append(s.queue, p)
	if b.maxQueue > 0 && len(s.queue) > b.maxQueue {
		s.queue = s.queue[1:]
		b.dropped[s.id]++
	}
	return p
}

// publish is a device's message at QoS 1.
func (b *scriptedBroker) publish(name, payload string, retain bool) {
	b.with(func() {
		if retain {
			b.retained[name] = payload
		}
		for _, s := range b.sessions {
			for _, f := range s.filters {
				if b.matches(f.Topic, name) {
					f.last = b.send(s, name, payload, min(f.QoS, 1), retain && f.RetainAsPublished, f.id)
				}
			}
		}
	})
}

func (b *scriptedBroker) count(name string, first, end int) {
	for n := first; n < end; n++ {
		b.publish(name, strconv.Itoa(n), false)
	}
}

// holds reports whether any session has a filter that ends with some text.
func (b *scriptedBroker) holds(suffix string) (found bool) {
	b.with(func() {
		for _, s := range b.sessions {
			found = found || slices.ContainsFunc(slices.Collect(maps.Keys(s.filters)), func(text string) bool { return strings.HasSuffix(text, suffix) })
		}
	})
	return found
}
