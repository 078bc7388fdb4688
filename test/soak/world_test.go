package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

const (
	movingTopic   = "soak/moving/x"
	fleetingTopic = "soak/fleeting" // at QoS 0
	mixedTopic    = "soak/mixed"    // at QoS 0 and 1
)

var (
	brokerSettings = []string{rig.Roomy, "persistence true", "max_inflight_messages 65534", "log_dest none"}
	steadyRows     = []string{
		"soak/plain", "ballast", fleetingTopic, mixedTopic,
		`{"pattern": "soak/exact", "qos": "0/1/2"}`,
		`{"pattern": "soak/urgent", "priority": "high"}`,
		`{"pattern": "soak/wide", "ordered": false}`,
		`{"pattern": "soak/capped", "max_hz": 20}`,
		`{"pattern": "soak/bursts", "max_hz": 5}`,
	}
	// Each of these covers movingTopic.
	movingRows = [][]string{
		{"soak/#"},
		{"soak/#", "soak/moving/#"},
		{"soak/#", `{"pattern": "soak/moving/#", "priority": "high"}`, movingTopic},
		{`{"pattern": "soak/+/x", "ordered": false}`},
		{"soak/moving/+", "+/+/+"},
	}
)

// world is the real servers, with streams flowing through them.
type world struct {
	*rig.Stack // the node that the next fault strikes
	nodes      []*rig.Stack
	t          *testing.T
	random     *rand.Rand
	router     *router
	disk       *rig.SmallDisk
	streams    map[string]*stream
	commands   commands
	fault      atomic.Pointer[fault]
	struck     []string // the names of the faults so far
	longest    time.Duration
	rows       []string // the policies as they are meant

	publishing sync.RWMutex // held for writing while the streams pause
	device     *rig.Device
}

// A setting is how a world differs from the others.
type setting struct {
	longest  time.Duration // that a fault lingers
	embedded bool          // Sluice is its own router, and a subscriber keeps the record
	cluster  bool          // there are three nodes
	ackEarly bool          // something between Sluice and the broker acknowledges QoS 1 on arrival
}

// newWorld starts the streams.
func newWorld(t *testing.T, seed uint64, setting setting) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), streams: map[string]*stream{}, longest: setting.longest, disk: rig.NewSmallDisk(t, 256<<20)}
	w.fault.Store(&fault{name: "the start", effects: miss})
	for _, s := range []*stream{
		{topic: "soak/plain", qos: 1, ordered: true},
		{topic: "soak/exact", qos: 2, ordered: true},
		{topic: "soak/urgent", qos: 1, ordered: true},
		{topic: "soak/wide", qos: 1},
		{topic: "soak/capped", qos: 1, newestOnly: true},
		{topic: "soak/bursts", qos: 1, newestOnly: true, rest: 400 * time.Millisecond},
		{topic: mixedTopic, qos: 1, mixed: true, ordered: true},
		{topic: movingTopic, qos: 1},
		{topic: fleetingTopic},
	} {
		s.covered = setting.cluster
		w.streams[s.topic] = s
	}
	w.startServers(setting)
	w.device = w.Device("keepalive", "0")

	ctx := t.Context()
	var publishers sync.WaitGroup
	for _, s := range w.streams {
		publishers.Go(func() {
			for ctx.Err() == nil {
				w.publishing.RLock()
				err := s.publish(w.device.Conn)
				w.publishing.RUnlock()
				time.Sleep(max(s.rest, time.Millisecond))
				if err != nil && ctx.Err() == nil {
					t.Errorf("publishing on %s: %v", s.topic, err)
					return
				}
			}
		})
	}
	w.startCommands(&publishers)
	w.awaitCommands()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last faults were %q", w.struck[max(0, len(w.struck)-5):])
		}
		w.Broker.Kill()
		publishers.Wait()
	})
	return w
}

func (w *world) startServers(setting setting) {
	t := w.t
	w.router = &router{t: t, address: rig.FreeAddress(t), receive: w.receive}
	w.Stack = &rig.Stack{Broker: rig.StartMosquitto(t, brokerSettings...), MeshLink: rig.StartProxy(t, w.router.address)}
	broker := w.Broker.Address
	if setting.ackEarly {
		broker = startEarlyAcker(t, broker)
	}
	w.BrokerLink = rig.StartProxy(t, broker)
	// connect_timeout outlasts every freeze: after a CONNECT that was given up, Mosquitto
	// can send again a QoS 2 message that it has released, which is outside the promise.
	const bridge = "keepalive = '2s'\nreconnect_interval = '200ms'\nconnect_timeout = '20s'"
	top := fmt.Sprintf("state_dir = '%s/state'\n", w.disk.Path)
	w.Sluice = rig.NewSluice(t, "%s", w.Configuration(rig.StackOptions{Top: top + "replay_delay = '200ms'", Bridge: bridge}))
	w.nodes = []*rig.Stack{w.Stack}
	for id := 2; setting.cluster && id <= 3; id++ {
		w.nodes = append(w.nodes, w.AddNode(id, rig.StackOptions{Top: "replay_delay = '200ms'", Bridge: bridge}))
	}
	w.editPolicies()
	if !setting.embedded {
		w.router.start()
		for _, node := range w.nodes {
			node.Start()
		}
		return
	}
	rig.Write(t, w.Folder, "zenoh.json5", "{transport: {link: {tx: {lease: 3000}}}}")
	w.Configure("%s[[bridges]]\nserver = %q\n%s\n[zenoh]\nlisten = ['tcp/%s']\nconfig = 'zenoh.json5'", top, w.BrokerLink.Address, bridge, w.router.address)
	w.Start()
	subscriber := rig.Join(t, w.router.address)
	rig.Must(t, subscriber.Session.Subscribe("soak/**", zenoh.Live, w.receive))
	subscriber.Sync()
}

func (w *world) receive(sample zenoh.Received) {
	s, f := w.streams[string(sample.Key)], w.fault.Load()
	allowed := f.may(repeatAll) || f.may(repeatBelowQoS2) && s.qos < 2 || f.may(repeatMoved) && s.topic == movingTopic
	s.arrive(sample, allowed && s.qos > 0, f.name)
}

// linger mostly waits a moment, and sometimes for longer than every timeout.
func (w *world) linger() {
	limit := 400 * time.Millisecond
	if w.random.IntN(20) == 0 {
		limit = w.longest
	}
	time.Sleep(time.Duration(w.random.Int64N(int64(limit))))
}

func (w *world) healMesh() {
	w.MeshLink.Cut()
	w.MeshLink.Restore()
}

func (w *world) stopSluice() {
	if code := w.Stop(); code != 0 {
		w.t.Fatalf("Sluice ended with code %d", code)
	}
}

// flood sends more than the socket buffers on the way to a frozen subscriber hold.
func (w *world) flood() {
	for range 12 {
		w.device.Send("ballast", strings.Repeat("x", 1<<20))
	}
}

func (w *world) editPolicies() {
	w.rows = slices.Concat(steadyRows, commandRows, movingRows[w.random.IntN(len(movingRows))])
	for _, node := range w.nodes {
		node.SetPolicies(w.rows...)
	}
}

// restartBroker pauses the streams, since what Mosquitto takes for an unordered row before Sluice has
// subscribed again is outside the promise. So is what it holds when it is killed, so that is drained first.
func (w *world) restartBroker(kill bool) {
	w.publishing.Lock()
	defer w.publishing.Unlock()
	if kill {
		w.awaitArrivals(rig.Patience)
		w.Broker.Kill()
		rig.Write(w.t, w.Broker.Folder, "mosquitto.db", "") // an older copy would bring back old messages
	} else {
		w.Broker.Stop()
	}
	w.AwaitStatus("soak/plain", policy.Active, "the broker is away")
	w.linger()
	w.Broker.Start(brokerSettings...)
	w.connectRobot()
	for _, node := range w.nodes {
		node.AwaitHealth(report.Broker, "")
	}
	w.device = w.Device("keepalive", "0")
}

// awaitArrivals waits for all that has been sent so far, and returns how much of it does not come.
func (w *world) awaitArrivals(patience time.Duration) (lost map[string]int) {
	marks, orders := map[string]int{}, int(w.commands.orders.sent.Load())
	for topic, s := range w.streams {
		marks[topic] = int(s.sent.Load())
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		c := &w.commands
		lost = map[string]int{ordersTopic: c.orders.missing(orders), doorsTopic: c.missing(c.doors), bellsTopic: c.missing(c.bells)}
		maps.DeleteFunc(lost, func(_ string, count int) bool { return count == 0 })
		for topic, s := range w.streams {
			if missing := s.missing(marks[topic]); missing > 0 {
				lost[topic] = missing
			}
		}
		if len(lost) == 0 || time.Now().After(deadline) {
			return lost
		}
	}
}

// settle waits until a fault is over, and returns what it lost. The last wait is with the streams paused, so that nothing is in flight.
func (w *world) settle(patience time.Duration) map[string]int {
	defer func() {
		for i := 0; w.t.Failed() && i < len(w.nodes); i++ {
			w.t.Logf("node %d says:\n%s", i+1, w.nodes[i].Run("policy", "list").Stdout)
		}
	}()
	for _, node := range w.nodes {
		rig.Until(w.t, "every row is in force, and every node in sight", func() bool {
			peers := slices.Collect(maps.Values(node.Peers()))
			return node.Ready() && node.InForce() && slices.Equal(peers, slices.Repeat([]string{"running"}, len(w.nodes)-1))
		})
		node.AwaitHealth(report.Broker, "")
		node.AwaitHealth(report.Mesh, "")
	}
	fleeting := w.streams[fleetingTopic]
	next := fleeting.sent.Load()
	rig.Until(w.t, "QoS 0 flows again", func() bool { return fleeting.reached(next) })
	w.awaitCommands()
	for range 2 { // what is sent after the first has arrived comes behind every repeat
		if lost := w.awaitArrivals(patience); len(lost) > 0 {
			return lost
		}
		time.Sleep(20 * time.Millisecond)
	}
	w.publishing.Lock()
	defer w.publishing.Unlock()
	for _, node := range w.nodes {
		rig.Until(w.t, "nothing is queued", func() bool {
			return node.Status().Spool.Messages == 0 && !slices.ContainsFunc(node.Rows(), func(row rig.Row) bool { return row.Counters.Queued > 0 })
		})
	}
	return w.awaitArrivals(patience)
}
