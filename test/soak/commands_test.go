package soak

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

const (
	ordersTopic = "cmd/orders" // puts, which must all arrive while a node listens
	doorsTopic  = "cmd/doors"  // confirmed publishes, which must arrive if they were confirmed, and never twice
	bellsTopic  = "cmd/bells"  // likewise, but sent without waiting, so that a fault finds some under way
	movesTopic  = "cmd/moves"  // puts of the time, which must not arrive late

	// oldestMove is the row's max_age_ms, with a second for the broker's whole seconds and one for a busy machine.
	oldestMove = 3 * time.Second
)

var commandRows = []string{
	`{"pattern": "cmd/orders", "direction": "out", "qos": "1"}`,
	`{"pattern": "cmd/doors", "direction": "out"}`,
	`{"pattern": "cmd/bells", "direction": "out"}`,
	`{"pattern": "cmd/moves", "direction": "out", "priority": "high", "max_age_ms": 1000}`,
}

// commands is what flows from the mesh to a robot, and the record of it.
type commands struct {
	orders, doors, bells *stream
	robot                *bridge.Conn

	mutex     sync.Mutex
	moves     int
	lateMoves []string
	confirmed map[*stream][]int // the numbers that have yet to be seen to have arrived
}

// startCommands sends them until the test ends.
func (w *world) startCommands(senders *sync.WaitGroup) {
	c, ctx, peer := &w.commands, w.t.Context(), rig.Join(w.t, w.router.address)
	c.orders, c.doors = &stream{topic: ordersTopic, qos: 1, ordered: true}, &stream{topic: doorsTopic, qos: 1, ordered: true}
	c.bells, c.confirmed = &stream{topic: bellsTopic, qos: 1}, map[*stream][]int{}
	w.connectRobot()
	repeat := func(send func()) {
		senders.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if w.publishing.TryRLock() {
					w.publishing.RUnlock()
					send()
				}
			}
		})
	}
	put := func(key, payload string) {
		samples := mesh.One(key, []byte(payload), nil, nil)
		samples.Stamp(&samples.List[0], time.Now().UnixNano())
		_ = peer.Put(samples, zenoh.Manner{Class: mesh.Class{Reliable: true}, Express: true, Slow: time.Hour}, new(uint32))
	}
	repeat(func() {
		put(ordersTopic, strconv.FormatInt(c.orders.sent.Load(), 10))
		c.orders.sent.Add(1)
		put(movesTopic, strconv.FormatInt(time.Now().UnixNano(), 10))
	})
	ask := func(s *stream) {
		number := int(s.sent.Add(1) - 1)
		asking, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		_ = peer.Ask(asking, s.topic, []byte(strconv.Itoa(number)), func([]byte) {
			c.mutex.Lock()
			defer c.mutex.Unlock()
			c.confirmed[s] = append(c.confirmed[s], number)
		})
	}
	repeat(func() { ask(c.doors) })
	// Bells are for a change of publisher. A kill with queries under way can stall the router for five seconds,
	// and a lone node then has no prompter command by which to tell the age of its first ones.
	if len(w.nodes) > 1 {
		repeat(func() { senders.Go(func() { ask(c.bells) }) })
	}
}

// connectRobot resumes the robot's session.
func (w *world) connectRobot() {
	session := bridge.Session{ClientID: "robot", Expiry: time.Hour}
	conn, err := bridge.Connect(context.Background(), rig.Settings(w.t, w.Broker.Address, "keepalive", "0"), session, func(batch *message.Batch) {
		for i := range batch.Messages {
			w.receiveCommand(&batch.Messages[i])
		}
	})
	rig.Must(w.t, err)
	w.t.Cleanup(conn.Close)
	_, err = conn.Subscribe(context.Background(), bridge.Filter{Text: "cmd/#", QoS: 1})
	rig.Must(w.t, err)
	w.commands.robot = conn
}

func (w *world) receiveCommand(m *message.Message) {
	c, f := &w.commands, w.fault.Load()
	switch sample := (zenoh.Received{Payload: m.Payload}); string(m.Topic) {
	case ordersTopic:
		c.orders.arrive(sample, f.may(repeatAll|repeatBelowQoS2), f.name)
	case doorsTopic:
		// One that was not confirmed may still be on a stalled link, and so come after the next.
		c.doors.mutex.Lock()
		c.doors.ordered = !f.may(delay)
		c.doors.mutex.Unlock()
		c.doors.arrive(sample, m.Repeated, f.name)
	case bellsTopic:
		c.bells.arrive(sample, m.Repeated, f.name)
	case movesTopic:
		sent, _ := strconv.ParseInt(string(m.Payload), 10, 64)
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.moves++
		if age := time.Since(time.Unix(0, sent)); age > oldestMove && !f.may(delay) {
			c.lateMoves = append(c.lateMoves, fmt.Sprintf("%s came after %v during %q", movesTopic, age, f.name))
		}
	}
}

// awaitCommands waits until orders, doors and moves flow again. Orders that no node was there to take are forgiven.
func (w *world) awaitCommands() {
	c := &w.commands
	order, door := c.orders.sent.Load(), c.doors.sent.Load()
	c.mutex.Lock()
	moves := c.moves
	c.mutex.Unlock()
	rig.Until(w.t, "commands flow again", func() bool {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		return c.orders.reached(order) && c.doors.reached(door) && c.moves > moves
	})
	if w.fault.Load().may(miss) {
		c.orders.forgive()
	}
}

// missing counts the messages of a stream that were confirmed and have not arrived.
func (c *commands) missing(s *stream) int {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.confirmed[s] = slices.DeleteFunc(c.confirmed[s], s.has)
	return len(c.confirmed[s])
}

func (w *world) allStreams() []*stream {
	return append(slices.Collect(maps.Values(w.streams)), w.commands.orders, w.commands.doors, w.commands.bells)
}
