package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestEachConnectionFailureNamesItsCauseAndTheNextStep(t *testing.T) {
	t.Parallel()
	ca, tls, mutual := newTestCA(t), rig.FreeAddress(t), rig.FreeAddress(t)
	open, locked := rig.StartMosquitto(t, ca.listener(tls, nil), ca.listener(mutual, ca)), rig.NewMosquitto(t)
	locked.Start(locked.SetPassword("al", "right"), "allow_anonymous false")
	// Mosquitto speaks every version, takes any id, and calls a wrong password "not authorised".
	refusing := func(code byte) string {
		return startFront(t, open.Address, tampering(func(p *mqttPacket) bool {
			if p.kind == kindConnack {
				p.body = []byte{0, code}
			}
			return true
		}))
	}
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer mute.Close()
	// Over its max_keepalive, Mosquitto 2.0.20 rejects the client id. 2.0.11 lets the client in.
	strict := startFront(t, open.Address, func() tamperer {
		var tooLong atomic.Bool
		return func(p *mqttPacket) bool {
			if p.kind == kindConnect {
				tooLong.Store(binary.BigEndian.Uint16(p.body[8:]) > 30)
			} else if p.kind == kindConnack && tooLong.Load() {
				p.body = []byte{0, 0x02}
			}
			return true
		}
	})
	other := newTestCA(t)
	other.issue(other.folder, "client")
	rig.Write(t, other.folder, "locked.key", string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte("sealed")})))
	rig.Write(t, other.folder, "client.der", string(other.certificate.Raw))
	pair := func(certificate, key string) string {
		return fmt.Sprintf("root_cert = %q\nclient_cert = %q\nclient_key = %q", ca.file("ca.pem"), other.file(certificate), other.file(key))
	}
	named, noPath := startALPNFront(t, ca, open.Address), httptest.NewServer(http.NotFoundHandler())
	defer noPath.Close()
	trusting, v4 := fmt.Sprintf("root_cert = %q", ca.file("ca.pem")), "mqtt_ver = 'v4'\n"
	cases := map[string]struct{ server, keys, cause, step string }{
		"closed":       {rig.FreeAddress(t), "", "nothing is listening", "start the broker"},
		"tls port":     {tls, "", "gave no MQTT answer", "for a TLS port write mqtts://"},
		"tls port 4":   {tls, v4, "gave no MQTT answer", "for a TLS port write mqtts://"},
		"mute":         {mute.Addr().String(), "connect_timeout = '300ms'", "gave no MQTT answer", "for a TLS port"},
		"plain port":   {"mqtts://" + open.Address, "", "does not speak TLS", "use the broker's TLS port"},
		"no websocket": {"ws://" + open.Address + "/?token=hunter2", "", "took no WebSocket", "the broker's WebSocket port"},
		"unknown ca":   {"mqtts://" + tls, "", "is not trusted", "set root_cert"},
		"no cert":      {"mqtts://" + mutual, trusting, mutual, "client_cert"},
		"other ca":     {"mqtts://" + tls, fmt.Sprintf("root_cert = %q", other.file("ca.pem")), "is not trusted", "root_cert is not its CA"},
		"other name":   {"mqtts://localhost:" + rig.Port(tls), trusting, "is not trusted", "a name that it lists (127.0.0.1)"},
		"strange cert": {"mqtts://" + mutual, pair("client.pem", "client.key"), mutual, "client_cert"},
		"passphrase":   {"mqtts://" + mutual, pair("client.pem", "locked.key"), "has a passphrase", "openssl pkey"},
		"swapped":      {"mqtts://" + mutual, pair("client.key", "client.pem"), "holds no certificate", "swapped"},
		"other key":    {"mqtts://" + mutual, pair("client.pem", "server.key"), "does not go with client_cert", "give the key"},
		"der":          {"mqtts://" + mutual, pair("client.der", "client.key"), "not in PEM form", "convert"},
		"alpn":         {"mqtts://" + named, trusting + "\nalpn = 'h2'", "no application protocol", "set alpn"},
		"path":         {"ws://" + noPath.Listener.Addr().String(), "", "took no WebSocket", "correct the path"},
		"keepalive":    {strict, v4 + "keepalive = '60s'", "does not allow a keepalive of 1m0s", "max_keepalive"},
		"banned":       {refusing(0x8A), "", "has banned this client", "lift the ban"},
		"will":         {refusing(0x9A), "", "does not take the last_will", "leave out retain"},
		"version":      {refusing(0x01), "", "does not speak this protocol version", `set mqtt_ver = "v4"`},
		"version 4":    {refusing(0x84), v4, "does not speak this protocol version", `set mqtt_ver = "v5"`},
		"id":           {refusing(0x85), "", "rejected the client id sluice-local:id:", "set a client_id_prefix"},
		"id 4":         {refusing(0x02), v4, "rejected the client id", "set a client_id_prefix"},
		"password":     {refusing(0x86), "", "wrong username or password", "correct them"},
		"anonymous":    {locked.Address, "", "not authorised without a login", "set username and password"},
		"login":        {locked.Address, "username = 'al'\npassword = 'hunter2'", "not authorised", "the username or password is wrong"},
		"login 4":      {locked.Address, v4 + "username = 'al'\npassword = 'hunter2'", "not authorised", "the username or password is wrong"},
		"lost file":    {locked.Address, "password_file = 'gone'", "cannot read the bridge's login", "gone"},
	}
	configuration := fmt.Sprintf("zenoh.listen = ['tcp/%s']\n", rig.FreeAddress(t))
	for name, c := range cases {
		configuration += fmt.Sprintf("[[bridges]]\nname = %q\nserver = %q\n%s\n", name, c.server, c.keys)
	}
	sluice := rig.NewSluice(t, "%s", configuration)
	sluice.SetPolicies("a/#")
	sluice.Launch()
	for name, c := range cases {
		var detail string
		rig.Until(t, name+" has been tried", func() bool {
			for _, health := range sluice.Status().Health {
				if health.Kind == report.Broker && health.Name == name && !health.OK {
					detail = health.Detail
				}
			}
			return detail != "" && !strings.HasPrefix(detail, "connecting")
		})
		contains(t, name, detail, c.cause, c.step)
	}
	sluice.AwaitStatus("a/#", policy.Pending, "waiting for the broker")
	equal(t, "readiness", sluice.Ready(), false)
	equal(t, "secrets in the log and status", strings.Count(fmt.Sprint(sluice.Output(), sluice.Status()), "hunter2"), 0)
}

// startALPNFront serves MQTT over TLS only to a client that names it, as a broker on port 443 does.
func startALPNFront(t *testing.T, ca *testCA, broker string) (address string) {
	pair, err := tls.LoadX509KeyPair(ca.file("server.pem"), ca.file("server.key"))
	rig.Must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"mqtt"}, VerifyConnection: func(state tls.ConnectionState) error {
		if state.NegotiatedProtocol == "" {
			return errors.New("no protocol was named")
		}
		return nil
	}})
	rig.Must(t, err)
	return serveFront(t, listener, broker, tampering(func(*mqttPacket) bool { return true }))
}

func TestALPN(t *testing.T) {
	t.Parallel()
	ca := newTestCA(t)
	server := "mqtts://" + startALPNFront(t, ca, rig.StartMosquitto(t).Address)
	equal(t, "a connection without it", bridge.TryTwo(t.Context(), rig.Settings(t, server, "root_cert", ca.file("ca.pem"))) == nil, false)
	rig.Must(t, bridge.TryTwo(t.Context(), rig.Settings(t, server, "root_cert", ca.file("ca.pem"), "alpn", "other, mqtt")))
}

func TestAnotherClientWithOurID(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "a/#")
	ids := regexp.MustCompile(`sluice-local:main:ingress:any:1000:\d`).FindAllString(s.Broker.Output(), -1)
	id := ids[len(ids)-1] // the earlier ones are the claim's looks
	// A Mosquitto that only hangs up has to do so several times before that means anything.
	rig.Until(t, "the status names the takeover", func() bool {
		s.Run("sub", "x", "--client-id", id, "--timeout", "300ms")
		return strings.Contains(s.Status().Health[0].Detail, "another client took our id "+id+": give each Sluice process its own node_id")
	})
}

// startStrictBroker grants only the filters below open/, by Mosquitto's dynamic security plugin where that is installed.
func startStrictBroker(t *testing.T) (broker *rig.Mosquitto, address string) {
	broker = rig.NewMosquitto(t)
	security := rig.Write(t, broker.Folder, "security.json", `{
		"defaultACLAccess": {"publishClientSend": true, "publishClientReceive": true, "subscribe": false, "unsubscribe": true},
		"roles": [{"rolename": "open", "acls": [{"acltype": "subscribePattern", "topic": "$share/sluice-local/open/#", "allow": true}]}],
		"groups": [{"groupname": "all", "roles": [{"rolename": "open"}]}], "anonymousGroup": "all", "clients": []}`)
	plugins, _ := filepath.Glob("/usr/lib/*/mosquitto_dynamic_security.so")
	if plugins != nil && startFullMosquitto(t, broker, "plugin "+plugins[0], "plugin_opt_config_file "+security) {
		return broker, broker.Address
	}
	broker.Start()
	return broker, startFront(t, broker.Address, func() tamperer {
		barred := make(chan bool, 64) // for each SUBSCRIBE that awaits its answer
		return func(p *mqttPacket) bool {
			if p.kind == kindSubscribe {
				barred <- !bytes.Contains(p.body, []byte("open/"))
			} else if p.kind == 0x90 && <-barred {
				p.body[len(p.body)-1] = 0x80
			}
			return true
		}
	})
}

func TestARefusedFilterStopsOnlyItsRow(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{"refused": "", "refused in 3.1.1": "mqtt_ver = 'v4'", "hung up on": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, address := startStrictBroker(t)
			advice := "allow this exact filter in its ACL"
			if name == "hung up on" {
				address, advice = startFront(t, address, tampering(func(p *mqttPacket) bool {
					return p.kind != kindSubscribe || !bytes.Contains(p.body, []byte("barred"))
				})), "it hangs up when asked for it"
			}
			sluice, peer := newNodeOn(t, address, keys, "barred/#", "open/#")
			sluice.Start()
			contains(t, "the row", sluice.AwaitStatus("barred/#", policy.Error, advice).Detail, "refused the filter $share/sluice-local/barred/#")
			sluice.AwaitHealth(report.Broker, "")
			sluice.AwaitStatus("open/#", policy.Active, "")
			samples := peer.Collect("**", zenoh.Live)
			rig.NewDevice(t, broker.Address).Send("open/1", "x")
			equal(t, "the samples", samples.Lines(1), []string{"open/1 x"})
		})
	}
}

func TestAFilterIsNotBlamedForOurOwnFullDisk(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: `reconnect_interval = "50ms"`}, `{"pattern": "n", "qos": "0/1/2"}`)
	samples := listen(s)
	s.BrokerLink.Delay(20 * time.Millisecond) // so that each connection fails with its SUBSCRIBE under way
	s.FillDisk()
	s.Device().Count("n", 2, 0, 20)
	rig.Until(t, "Sluice has tried many times", func() bool { return strings.Count(s.Broker.Output(), " as sluice-local:main:ingress:any:1000:") > 20 })
	s.FreeDisk()
	numbered(t, samples, "n", 20)
	equal(t, "rows in error on the way", strings.Count(s.Output(), "not in force"), 0)
}

func TestAFilterThatTheBrokerHungUpOnIsTriedAgain(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	broker := rig.StartMosquitto(t)
	link := rig.StartProxy(t, startFront(t, broker.Address, tampering(func(p *mqttPacket) bool {
		return mended.Load() || p.kind != kindSubscribe || !bytes.Contains(p.body, []byte("unlucky"))
	})))
	sluice, peer := newNodeOn(t, link.Address, `reconnect_interval = "50ms"`, "unlucky")
	sluice.Start()
	sluice.AwaitStatus("unlucky", policy.Error, "it hangs up when asked for it")
	mended.Store(true)
	sluice.AwaitStatus("unlucky", policy.Active, "")

	// Once granted, it is in the session, whose messages are not dropped on such a doubt.
	samples := peer.Collect("**", zenoh.Live)
	mended.Store(false)
	link.Cut()
	sluice.AwaitStatus("unlucky", policy.Pending, "it hangs up when asked for it")
	rig.NewDevice(t, broker.Address).Count("unlucky", 1, 0, 10)
	numbered(t, samples, "unlucky", 10)
}

func TestABrokerThatTakesEightFiltersAtATime(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t)
	link := rig.StartProxy(t, startFront(t, broker.Address, tampering(func(p *mqttPacket) bool {
		return p.kind != kindSubscribe || bytes.Count(p.body, []byte("row")) <= 8
	})))
	var rows []string
	for n := range 20 {
		rows = append(rows, fmt.Sprintf("row%d/#", n))
	}
	sluice, peer := newNodeOn(t, link.Address, "mqtt_ver = 'v4'", rows...)
	sluice.Start()
	connections := func() int { return strings.Count(broker.Output(), " as sluice-local:") }
	before := connections()
	open := before - strings.Count(broker.Output(), "Client sluice-local:") // the claim has closed its own
	link.Cut()
	rig.Until(t, "each connection is back", func() bool { return connections() >= before+open })
	sluice.AwaitHealth(report.Broker, "")
	samples, device := peer.Collect("**", zenoh.Live), rig.NewDevice(t, broker.Address)
	for _, row := range rows {
		sluice.AwaitStatus(row, policy.Active, "")
		device.Send(strings.TrimSuffix(row, "#"), "x")
	}
	samples.Await(len(rows))
	equal(t, "the connections made", connections(), before+open)
}

func TestWebSockets(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"v5", "v4"} {
		ca := newTestCA(t)
		broker, plain, secure := startWebSocketBroker(t, ca)
		sluice, peer := newNodeOn(t, "ws://"+plain, fmt.Sprintf("mqtt_ver = %q\n[[bridges]]\nname = 'secure'\nserver = 'wss://%s/mqtt'\nmqtt_ver = %[1]q\nroot_cert = %[3]q",
			version, secure, ca.file("ca.pem")), `{"pattern": "ws", "bridge": "main"}`, `{"pattern": "wss", "bridge": "secure"}`)
		sluice.Start()
		samples, device := peer.Collect("**", zenoh.Live), rig.NewDevice(t, broker.Address)
		// Past the WebSocket library's default limit, and no more: Mosquitto 2.0.11 pauses after each 4 kB.
		large := strings.Repeat("x", 34_000)
		for i, topic := range []string{"ws", "wss"} {
			device.Count(topic, 1, 0, 50)
			numbered(t, samples, topic, 50)
			device.Send(topic, large)
			equal(t, "a large message is whole", samples.Await(51 * (i + 1))[51*i+50].Payload == large, true)
		}
		equal(t, "the exit code", sluice.Stop(), 0)
	}
}

func TestReplacedCredentialsAreUsedWithoutARestart(t *testing.T) {
	t.Parallel()
	ca, secure, broker := newTestCA(t), rig.FreeAddress(t), rig.NewMosquitto(t)
	start := func(password string, clients *testCA) {
		broker.Start(broker.SetPassword("al", password), "persistence true", ca.listener(secure, clients))
		broker.AwaitListening(t, secure)
	}
	sluice, peer := newNodeOn(t, "mqtts://"+secure, `shared = false
		reconnect_interval = "100ms"
		username = "al"
		password_file = "password"
		root_cert = "ca.pem"
		client_cert = "client.pem"
		client_key = "client.key"`, "a")
	root, err := os.ReadFile(ca.file("ca.pem"))
	rig.Must(t, err)
	rig.Write(t, sluice.Folder, "ca.pem", "\uFEFF"+strings.ReplaceAll(string(root), "\n", "\r\n"))
	rig.Write(t, sluice.Folder, "password", "old\n")
	ca.issue(sluice.Folder, "client")
	start("old", ca)
	sluice.Start()
	samples := peer.Collect("**", zenoh.Live)

	newer := newTestCA(t)
	broker.Stop()
	start("new", newer)
	rig.NewDevice(t, broker.Address).Count("a", 1, 0, 100)
	sluice.AwaitHealth(report.Broker, "client_cert")
	newer.issue(sluice.Folder, "client")
	sluice.AwaitHealth(report.Broker, "the username or password is wrong")
	rig.Write(t, sluice.Folder, "password", "\uFEFFnew\r\n")
	equal(t, "the repeats", numbered(t, samples, "a", 100), 0)
	sluice.AwaitHealth(report.Broker, "")
}
