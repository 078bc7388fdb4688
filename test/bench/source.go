package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// load is what a source sends.
type load struct {
	qos        byte
	topics     int
	topic      func(n int) string
	payload    []byte
	properties []byte
	retain     bool
	everNew    bool          // each lap of the ring has new topics
	pause      time.Duration // after each write
}

// urgentTopic gets a message with the time in it every two milliseconds, if it is subscribed to.
const urgentTopic = "urgent"

const urgentCommand = "stop"

// source stands in for a broker that is never the limit: it replays ready-made packets as fast as they are taken, and acknowledges what it is sent.
type source struct {
	load
	listener  net.Listener
	started   chan struct{}
	stopped   atomic.Bool
	sent, fed atomic.Uint64
	taken     atomic.Uint64 // messages that were published to it
	urgent    latencies     // of those on urgentCommand
	building  sync.WaitGroup
}

func newSource(listener net.Listener, l load) *source {
	s := &source{load: l, listener: listener, started: make(chan struct{})}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go (&session{source: s, conn: conn, window: 65535, acked: nudge.New()}).serve()
		}
	}()
	return s
}

// start returns once every subscriber's packets are made, and are flowing.
func (s *source) start() {
	close(s.started)
	s.building.Wait()
}

func (s *source) close() {
	s.stopped.Store(true)
	_ = s.listener.Close()
}

type session struct {
	*source
	conn     net.Conn
	writing  sync.Mutex
	mqtt5    bool
	feed     bool // it keeps the cache current, and so gets no more than the rows do
	visitor  bool // it tries shares or loads stored values, and is sent nothing
	window   int64
	inFlight atomic.Int64
	acked    nudge.Chan
	filters  []string
	ids      [][]byte // each filter's subscription id, as a property
}

func (c *session) write(data []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.conn.Write(data)
	return err
}

func (c *session) serve() {
	defer c.conn.Close()
	in := bufio.NewReaderSize(c.conn, 64<<10)
	var body, replies []byte
	for {
		kind, _ := in.ReadByte()
		length, err := binary.ReadUvarint(in)
		body = append(body[:0], make([]byte, length)...)
		if _, short := io.ReadFull(in, body); err != nil || short != nil {
			return
		}
		switch kind >> 4 {
		case 3: // PUBLISH
			name, rest, _ := message.CutString(body)
			if string(name) == urgentCommand {
				c.urgent.add(rest[len(rest)-len(stamp()):])
			}
			if kind&6 != 0 {
				replies = append(replies, 0x40, 2, rest[0], rest[1])
			}
			c.taken.Add(1)
		case 4, 7: // PUBACK, PUBCOMP
			c.inFlight.Add(-1)
		case 5: // PUBREC
			replies = append(replies, 0x62, 2, body[0], body[1])
		case 14: // DISCONNECT, after which a client waits for the broker to hang up
			return
		default:
			c.answer(kind>>4, body)
		}
		if in.Buffered() == 0 {
			if len(replies) > 0 {
				go c.write(replies) //nolint:errcheck // the reads fail too
				replies = nil
			}
			c.acked.Send()
		}
	}
}

func (c *session) answer(kind byte, body []byte) {
	reply := func(first byte, head []byte, code ...byte) {
		if c.mqtt5 {
			head = append(bytes.Clone(head), 0)
		}
		packet := append(append([]byte{first, byte(len(head) + len(code))}, head...), code...)
		go c.write(packet) //nolint:errcheck // the reads fail too
	}
	switch kind {
	case 1:
		c.mqtt5, c.feed = body[6]&0x7F == 5, bytes.Contains(body, fmt.Appendf(nil, ":%d:1", bridge.FeedPool))
		c.visitor = bytes.Contains(body, []byte(":trial:")) || bytes.Contains(body, []byte(":retained:"))
		if c.mqtt5 {
			if at := bytes.IndexByte(body[11:][:body[10]], 0x21); at >= 0 { // Receive Maximum
				c.window = cmp.Or(int64(binary.BigEndian.Uint16(body[12+at:])), c.window) // Mosquitto's bridge says 0 for no limit
			}
		}
		reply(0x20, []byte{0, 0})
	case 8:
		rest, id := body[2:], []byte(nil)
		if c.mqtt5 {
			id, rest = bytes.Clone(rest[1:][:rest[0]]), rest[1+rest[0]:]
		}
		_, filter := topic.SplitPrefix(rest[2 : len(rest)-1])
		if !c.visitor && string(filter) != bridge.DroppedTopic && c.subscribed(string(filter), id) == 1 {
			c.building.Add(1)
			go c.stream()
		}
		reply(0x90, body[:2], rest[len(rest)-1]&3)
	case 10:
		if c.mqtt5 {
			reply(0xB0, body[:2], 0)
		} else {
			reply(0xB0, body[:2])
		}
	case 12:
		go c.write([]byte{0xD0, 0}) //nolint:errcheck // the reads fail too
	}
}

func (c *session) subscribed(filter string, id []byte) int {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.filters, c.ids = append(c.filters, filter), append(c.ids, id)
	return len(c.filters)
}

func (c *session) appendPacket(dst []byte, name string, payload []byte, number int, id []byte) []byte {
	head := append(binary.BigEndian.AppendUint16(nil, uint16(len(name))), name...)
	if c.qos > 0 {
		head = binary.BigEndian.AppendUint16(head, uint16(number%65535+1))
	}
	if c.mqtt5 {
		head = append(append(binary.AppendUvarint(head, uint64(len(id)+len(c.properties))), id...), c.properties...)
	}
	flags := 0x30 | c.qos<<1
	if c.retain {
		flags |= 1
	}
	return append(append(binary.AppendUvarint(append(dst, flags), uint64(len(head)+len(payload))), head...), payload...)
}

// build makes a ring of packets for the topics that this session's filters match, and returns where each starts.
func (c *session) build(index *topic.Index, lap int) (ring []byte, starts []int) {
	count := max(c.topics, min(65535, max(8, 32<<20/len(c.payload))))
	if count > 65535 {
		count += 65535 - count%65535 // so that packet ids follow on from lap to lap
	}
	for n, misses := 0, 0; len(starts) < count && misses <= c.topics; n++ {
		name := c.topic(n%c.topics + lap*c.topics)
		if position := index.Best([]byte(name)); position == topic.None {
			misses++
		} else {
			starts, misses = append(starts, len(ring)), 0
			ring = c.appendPacket(ring, name, c.payload, len(starts)-1, c.ids[position])
		}
	}
	return ring, append(starts, len(ring))
}

func (c *session) stream() {
	<-c.started
	c.writing.Lock()
	index := topic.NewIndex(c.filters)
	c.writing.Unlock()
	ring, starts := c.build(index, 0)
	c.building.Done()
	if position := index.Best([]byte(urgentTopic)); len(ring) == 0 {
		for n := 0; position != topic.None && !c.stopped.Load() && c.write(c.appendPacket(nil, urgentTopic, stamp(), n, c.ids[position])) == nil; n++ {
			time.Sleep(2 * time.Millisecond)
		}
		return
	}
	count := len(starts) - 1
	perWrite, window := max(1, (64<<10)*count/len(ring)), min(c.window, int64(count))
	for next, lap := 0, 0; !c.stopped.Load(); {
		n := min(perWrite, count-next)
		if c.feed && c.fed.Load() > c.sent.Load() {
			time.Sleep(time.Millisecond)
			continue
		}
		if c.qos > 0 {
			n = min(n, int(window-c.inFlight.Load()))
			if n <= 0 {
				select {
				case <-c.acked:
				case <-time.After(100 * time.Millisecond):
				}
				continue
			}
			c.inFlight.Add(int64(n))
		}
		if c.write(ring[starts[next]:starts[next+n]]) != nil {
			return
		}
		if c.feed {
			c.fed.Add(uint64(n))
		} else {
			c.sent.Add(uint64(n))
		}
		next = (next + n) % count
		if next == 0 && c.everNew {
			lap++
			ring, starts = c.build(index, lap)
		}
		time.Sleep(c.pause)
	}
}

// stamp is a payload from which age tells how long ago it was made, also in another process.
func stamp() []byte { return stampAt(time.Now()) }

func stampAt(at time.Time) []byte {
	return binary.LittleEndian.AppendUint64(make([]byte, 0, 120), uint64(at.UnixNano()))[:120]
}

func age(payload []byte) time.Duration {
	return time.Since(time.Unix(0, int64(binary.LittleEndian.Uint64(payload))))
}
