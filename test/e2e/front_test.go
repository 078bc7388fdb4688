package e2e

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/sluice-bridge/sluice/test/rig"
)

// mqttPacket is a packet's first byte and its body.
type mqttPacket struct {
	kind byte
	body []byte
}

const (
	kindConnect     = 0x10
	kindConnack     = 0x20
	kindPublish     = 0x30
	kindSubscribe   = 0x82
	kindUnsubscribe = 0xA2
)

// A tamperer changes a packet that passes either way, or returns false to hang up.
type tamperer func(*mqttPacket) bool

// startFront stands before a real broker, for what Mosquitto never does. Each connection gets its own tamperer.
func startFront(t *testing.T, broker string, newTamperer func() tamperer) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	return serveFront(t, listener, broker, newTamperer)
}

func serveFront(t *testing.T, listener net.Listener, broker string, newTamperer func() tamperer) (address string) {
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(to, from net.Conn, tamper tamperer) {
		defer to.Close()
		defer from.Close()
		for in := bufio.NewReader(from); ; {
			kind, _ := in.ReadByte()
			length, err := binary.ReadUvarint(in)
			p := mqttPacket{kind, make([]byte, length)}
			if _, short := io.ReadFull(in, p.body); err != nil || short != nil || !tamper(&p) {
				return
			}
			_, _ = to.Write(append(binary.AppendUvarint([]byte{p.kind}, uint64(len(p.body))), p.body...))
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", broker); err == nil {
				tamper := newTamperer()
				go relay(server, client, tamper)
				go relay(client, server, tamper)
			}
		}
	}()
	return listener.Addr().String()
}

func tampering(tamper tamperer) func() tamperer { return func() tamperer { return tamper } }

// testCA signs certificates for the loopback address.
type testCA struct {
	t           *testing.T
	folder      string
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// newTestCA writes ca.pem, server.pem and server.key into a folder of its own.
func newTestCA(t *testing.T) *testCA {
	ca := &testCA{t: t, folder: t.TempDir()}
	ca.certificate, ca.key = ca.issue(ca.folder, "ca")
	ca.issue(ca.folder, "server")
	return ca
}

func (ca *testCA) file(name string) string { return filepath.Join(ca.folder, name) }

// issue writes NAME.pem and NAME.key.
func (ca *testCA) issue(folder, name string) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(ca.t, err)
	certificate := &x509.Certificate{
		Subject: pkix.Name{CommonName: name + rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: ca.key == nil, BasicConstraintsValid: true,
	}
	parent, signer := ca.certificate, ca.key
	if certificate.IsCA {
		parent, signer = certificate, key
	}
	signed, err := x509.CreateCertificate(rand.Reader, certificate, parent, key.Public(), signer)
	rig.Must(ca.t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(ca.t, err)
	rig.Write(ca.t, folder, name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})))
	rig.Write(ca.t, folder, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	return certificate, key
}

// listener is Mosquitto's settings for a TLS port that, given a CA for clients, asks for their certificates.
func (ca *testCA) listener(address string, clients *testCA) string {
	settings := fmt.Sprintf("listener %s 127.0.0.1\ncertfile %s\nkeyfile %s\n", rig.Port(address), ca.file("server.pem"), ca.file("server.key"))
	if clients != nil {
		settings += "require_certificate true\ncafile " + clients.file("ca.pem") + "\n"
	}
	return settings
}

// startWebSocketBroker serves ws:// and wss:// from a Mosquitto that has them or, where none is installed, from a front before one.
func startWebSocketBroker(t *testing.T, ca *testCA) (broker *rig.Mosquitto, plain, secure string) {
	broker, plain, secure = rig.NewMosquitto(t), rig.FreeAddress(t), rig.FreeAddress(t)
	const protocol = "socket_domain ipv4\nprotocol websockets"
	if startFullMosquitto(t, broker, "listener "+rig.Port(plain)+" 127.0.0.1", protocol, ca.listener(secure, nil), protocol) {
		broker.AwaitListening(t, secure)
		return broker, plain, secure
	}
	t.Log("no Mosquitto with WebSocket is installed, so a front stands in for its listener")
	broker.Start()
	front := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}})
		if err != nil {
			return
		}
		client := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
		defer client.Close()
		if server, err := net.Dial("tcp", broker.Address); err == nil {
			defer server.Close()
			go func() { _, _ = io.Copy(client, server) }()
			_, _ = io.Copy(server, client)
		}
	})
	ws, wss := &http.Server{Addr: plain, Handler: front}, &http.Server{Addr: secure, Handler: front}
	t.Cleanup(func() { _, _ = ws.Close(), wss.Close() })
	go func() { _ = ws.ListenAndServe() }()
	go func() { _ = wss.ListenAndServeTLS(ca.file("server.pem"), ca.file("server.key")) }()
	broker.AwaitListening(t, plain)
	broker.AwaitListening(t, secure)
	return broker, plain, secure
}

// startFullMosquitto runs a broker as the system's build, which has WebSocket and plugins, if there is one.
func startFullMosquitto(t *testing.T, broker *rig.Mosquitto, settings ...string) bool {
	program := filepath.Join(rig.Root(), ".deps", "bin", "mosquitto-websocket")
	if _, err := os.Stat(program); err != nil {
		return false
	}
	// The user counts only if the test runs as root, whose files no other user could read.
	conf := fmt.Sprintf("user root\nallow_anonymous true\nlistener %s 127.0.0.1\n%s\n", rig.Port(broker.Address), strings.Join(settings, "\n"))
	broker.Process = rig.Start(t, exec.Command(program, "-c", rig.Write(t, broker.Folder, "mosquitto.conf", conf)))
	broker.AwaitListening(t, broker.Address)
	return true
}

// newNodeOn prepares Sluice on a broker's address and a new router, and listens there. Keys follow [[bridges]].
func newNodeOn(t *testing.T, server, keys string, rows ...string) (*rig.Sluice, *rig.Peer) {
	router := rig.StartRouter(t)
	sluice := rig.NewSluice(t, "%s\nzenoh.connect = ['tcp/%s']\n[[bridges]]\nserver = %q\n%s", quickReplay, router.Address, server, keys)
	sluice.SetPolicies(rows...)
	return sluice, rig.Join(t, router.Address)
}
