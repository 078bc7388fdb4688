package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A trial is one way through the message path.
type trial struct {
	load
	rows      []string
	transport string // mqtt if empty
	nodes     int
	embedded  bool
	redis     bool
	program   string // another build of Sluice
	// bridge and sections are pieces of sluice.toml.
	bridge, sections string
	// received counts what Sluice takes in, for a trial that is meant to drop most.
	received bool
	// settling is further warm-up, for a trial whose first seconds go into listing or declaring its topics.
	settling time.Duration
}

func fleetTopic(n int) string {
	mixed := (uint64(n) + *seed) * 0x9E3779B97F4A7C15
	return fmt.Sprintf("fleet/site%d/r%05x%d/%s", n%10, mixed>>44, n, [...]string{"state", "pose", "battery", "diag"}[mixed>>20%4])
}

func usual(qos byte) trial {
	return trial{load: load{qos: qos, topics: 5000, topic: fleetTopic, payload: payload(120)}, rows: []string{`{"pattern": "fleet/#", "qos": "0/1/2"}`}}
}

func payload(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte('a' + random.IntN(26))
	}
	return data
}

// openRouter runs a router in the benchmark's own process, which is another than the one measured.
// It is never closed: zenoh-c 1.7.2 can abort if a router closes while a client is leaving.
func openRouter(t rig.T) (session *zenoh.Session, endpoint string) {
	endpoint = "tcp/" + rig.FreeAddress(t)
	session, err := zenoh.OpenRouter("", []string{endpoint})
	rig.Must(t, err)
	return session, endpoint
}

func count(t rig.T, session *zenoh.Session) func() uint64 {
	counter, err := session.Count("**")
	rig.Must(t, err)
	return counter.Load
}

// openSource returns the source, and the keys of a bridge that reaches it.
func (c trial) openSource(t rig.T) (*source, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	keys := fmt.Sprintf("server = \"%s://%s\"\n", cmp.Or(c.transport, "mqtt"), listener.Addr())
	switch c.transport {
	case "mqtts":
		issuer := httptest.NewTLSServer(nil) // only for its certificate
		issuer.Close()
		certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})
		keys += fmt.Sprintf("root_cert = %q\n", rig.Write(t, t.TempDir(), "ca.pem", string(certificate)))
		listener = tls.NewListener(listener, &tls.Config{Certificates: issuer.TLS.Certificates})
	case "ws":
		listener = acceptWebSockets(listener)
	}
	s := newSource(listener, c.load)
	t.Cleanup(s.close)
	return s, keys
}

type webSockets struct {
	net.Listener
	conns chan net.Conn
}

func acceptWebSockets(listener net.Listener) net.Listener {
	w := webSockets{listener, make(chan net.Conn)}
	go func() {
		defer close(w.conns)
		_ = http.Serve(listener, http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
			if socket, err := websocket.Accept(response, request, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}}); err == nil {
				w.conns <- websocket.NetConn(context.Background(), socket, websocket.MessageBinary)
			}
		}))
	}()
	return w
}

func (w webSockets) Accept() (net.Conn, error) {
	if conn, open := <-w.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// startNode runs Sluice as shipped: live state and metrics cannot be turned off.
func (c trial) startNode(t rig.T, node int, source, zenohKeys string) *rig.Sluice {
	sections := c.sections
	if c.redis {
		sections += fmt.Sprintf("\n[redis]\nurl = %q", rig.StartRedis(t).URL)
	}
	sluice := rig.NewSluice(t, "node_id = %d\nreplay_delay = \"0s\"\n[[bridges]]\n%s%s\n[zenoh]\n%s\n%s", node, source, c.bridge, zenohKeys, sections)
	sluice.Program = cmp.Or(c.program, sluice.Program)
	sluice.SetPolicies(c.rows...)
	sluice.Start()
	return sluice
}

func connectTo(endpoint string) string { return fmt.Sprintf("connect = [%q]", endpoint) }

// viaSluice also returns the heap allocations for each message.
func (c trial) viaSluice() (result throughput, allocations float64) {
	scoped(func(t rig.T) {
		source, keys := c.openSource(t)
		var sluice *rig.Sluice
		var delivered func() uint64
		var processes []*rig.Process
		if c.embedded {
			address := rig.FreeAddress(t)
			sluice = c.startNode(t, 1, keys, fmt.Sprintf("listen = [\"tcp/%s\"]", address))
			peer := rig.Join(t, address)
			delivered, processes = count(t, peer.Session), append(processes, sluice.Process)
			peer.Sync()
		} else {
			router, endpoint := openRouter(t)
			delivered = count(t, router)
			for node := range max(c.nodes, 1) {
				sluice = c.startNode(t, node+1, keys, connectTo(endpoint))
				processes = append(processes, sluice.Process)
			}
		}
		if c.received {
			delivered = source.sent.Load
		}
		source.start()
		time.Sleep(c.settling)
		result = watch(t, delivered, processes...)
		before, counted := metric(sluice, "go_memstats_mallocs_total"), delivered()
		time.Sleep(sampleTime / 2)
		allocations = (metric(sluice, "go_memstats_mallocs_total") - before) / float64(delivered()-counted)
	})
	return result, allocations
}

func metric(sluice *rig.Sluice, name string) float64 {
	_, text := sluice.Request(http.MethodGet, "/metrics", "")
	return number(text, name+" ")
}

func startSelf(t rig.T, args ...string) *rig.Process {
	cmd := exec.Command(must(os.Executable()), append([]string{"-seed", strconv.FormatUint(*seed, 10)}, args...)...)
	cmd.Env = append(os.Environ(), "ZENOH_RUNTIME="+rig.StockRuntime)
	return rig.Start(t, cmd)
}

func (c trial) viaFloor() (result throughput) {
	scoped(func(t rig.T) {
		router, endpoint := openRouter(t)
		result = watch(t, count(t, router), startSelf(t, "floor", endpoint, strconv.Itoa(len(c.payload)), strconv.Itoa(c.topics)))
	})
	return result
}

func (c trial) viaPaho() (result throughput) {
	scoped(func(t rig.T) {
		source, _ := c.openSource(t)
		router, endpoint := openRouter(t)
		process := startSelf(t, "paho", endpoint, source.listener.Addr().String())
		rig.Until(t, "paho has subscribed", func() bool { return strings.Contains(process.Output(), "subscribed") })
		source.start()
		result = watch(t, count(t, router), process)
	})
	return result
}

// viaMosquitto is its own bridge. With no subscriber it delivers nothing, and what it takes in is counted.
func (c trial) viaMosquitto(subscriber bool) (result throughput) {
	scoped(func(t rig.T) {
		source, _ := c.openSource(t)
		broker := startMosquittoBridge(t, source.listener.Addr().String())
		delivered := source.sent.Load
		if subscriber {
			var arrived atomic.Uint64
			subscribe(t, broker.Address, c.qos, func(batch *message.Batch) { arrived.Add(uint64(len(batch.Messages))) })
			delivered = arrived.Load
		}
		time.Sleep(warmUp) // for its SUBSCRIBE
		source.start()
		result = watch(t, delivered, broker.Process)
	})
	return result
}

func startMosquittoBridge(t rig.T, source string, more ...string) *rig.Mosquitto {
	return rig.StartMosquitto(t, append([]string{rig.Roomy, "max_inflight_messages 65534", "log_dest none", "connection source",
		"address " + source, "topic fleet/# in 1", "bridge_protocol_version mqttv50", "try_private false", "notifications false"}, more...)...)
}

func subscribe(t rig.T, broker string, qos byte, receive func(*message.Batch)) {
	conn, err := bridge.Visit(context.Background(), rig.Settings(t, broker), "bench", receive)
	rig.Must(t, err)
	t.Cleanup(conn.Close)
	_, err = conn.Subscribe(context.Background(), bridge.Filter{Text: "fleet/#", QoS: qos})
	rig.Must(t, err)
}
