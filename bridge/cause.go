package bridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/config"
)

// ErrTakenOver means that another client connected with our id.
var ErrTakenOver = errors.New("another client took our id")

var errIDRejected = errors.New("the broker rejected the client id")

func takeoverAdvice(single bool) string {
	if single {
		return "a bridge with single_connection is for one node, so run no other with this bridge, and give other clients their own login"
	}
	return "give each Sluice process its own node_id, or set single_connection = true if the broker now allows a login one connection"
}

const (
	noShares    = "it has no shared subscriptions, so set shared = false on the bridge, and leave $share/GROUP/ out of entries"
	noWildcards = "it has no wildcard subscriptions, so use exact topics"
)

// Refusal is a filter that the broker did not grant.
type Refusal struct {
	Filter string
	Why    string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("the broker refused the filter %s: %s", r.Filter, r.Why)
}

func refusalFor(filter string, code byte) *Refusal {
	why, known := map[byte]string{
		0x80: "it gave no reason, but this is how it denies access, so allow this exact filter in its ACL",
		0x87: "not authorised, so allow this exact filter in its ACL",
		0x8F: "it does not take this filter, so check its limits on levels and length",
		0x91: "it takes the request for one that is under way, which passes by itself",
		0x97: "a quota is used up, so raise its limit on subscriptions or use fewer rows",
		0x9E: noShares,
		0xA2: noWildcards,
	}[code]
	if !known {
		why = fmt.Sprintf("it answered with code 0x%02X, so see its log", code)
	}
	return &Refusal{filter, why}
}

// webSocketError hides the address, whose query may hold a token.
type webSocketError struct {
	cause  error
	status int // of the HTTP answer, or zero
}

func (e webSocketError) Error() string {
	if inner := (*url.Error)(nil); errors.As(e.cause, &inner) {
		return inner.Err.Error()
	}
	return e.cause.Error()
}

func (e webSocketError) advice() string {
	switch {
	case e.status == http.StatusUnauthorized, e.status == http.StatusForbidden:
		return "the broker or a proxy before it wants a login there, so put its token in the address"
	case e.status == http.StatusNotFound:
		return "correct the path, which is /mqtt unless the address gives one"
	case e.status >= http.StatusInternalServerError:
		return "a proxy cannot reach the broker behind it, so see its log"
	case e.status >= http.StatusMultipleChoices && e.status < http.StatusBadRequest:
		return "it redirects, so give the address that it leads to, perhaps with wss://"
	}
	return "check that it is the broker's WebSocket port, and the path"
}

func (e webSocketError) Unwrap() error { return e.cause }

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func isTimeout(err error) bool {
	var network net.Error
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &network) && network.Timeout()
}

// dialCause explains a failure to open the byte stream.
func dialCause(settings config.Bridge, err error) error {
	var (
		lookup    *net.DNSError
		notTLS    tls.RecordHeaderError
		webSocket webSocketError
	)
	address := settings.Server.Address
	if cause := tlsCause(settings, err); cause != nil {
		return cause
	}
	switch {
	case errors.As(err, new(fileError)):
		return err
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing is listening on %s: start the broker, or correct the bridge's server", address)
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("there is no route to %s: check that its host is up, and this host's network", address)
	case errors.Is(err, syscall.EMFILE):
		return errors.New("this process may open no more sockets: raise its limit on open files")
	case errors.As(err, &lookup) && lookup.IsNotFound:
		return fmt.Errorf("the name %s does not resolve: correct the bridge's server", lookup.Name)
	case errors.As(err, &lookup):
		return fmt.Errorf("the name %s does not resolve, because no name server answers: check this host's DNS, or give the broker's IP address", lookup.Name)
	case errors.As(err, &notTLS):
		return fmt.Errorf("%s does not speak TLS: use the broker's TLS port, or an address without TLS", address)
	case isHangUp(err) && settings.Server.Encrypted():
		return fmt.Errorf("%s does not speak TLS, or a proxy there has no broker to reach: use the broker's TLS port, or an address without TLS", address)
	case isTimeout(err):
		return fmt.Errorf("%s does not answer: check the address, and any firewall on the way", address)
	case errors.As(err, &webSocket):
		return fmt.Errorf("%s took no WebSocket (%w): %s", address, err, webSocket.advice())
	}
	return fmt.Errorf("cannot connect to %s: %w", address, err)
}

// connectCause explains a failure between CONNECT and CONNACK.
func connectCause(settings config.Bridge, clientID string, err error) error {
	var refused wire.Refused
	address := settings.Server.Address
	if cause := tlsCause(settings, err); cause != nil {
		return cause
	}
	switch {
	case errors.As(err, &refused):
		return refusedCause(settings, clientID, refused)
	case !isHangUp(err) && !isTimeout(err) && !errors.Is(err, wire.ErrNotMQTT):
		return fmt.Errorf("cannot connect to %s: %w", address, err)
	case settings.Server.Encrypted() && strings.HasSuffix(address, ":443") && settings.Server.Transport == config.TLS && len(settings.ALPN) == 0:
		return fmt.Errorf("%s gave no MQTT answer: on port 443, set alpn to the protocol that the broker names, or write wss://", address)
	case settings.Server.Encrypted() && settings.ClientCert == "":
		return fmt.Errorf("%s gave no MQTT answer: it may want a client_cert, or be no MQTT port", address)
	case settings.Server.Encrypted():
		return fmt.Errorf("%s gave no MQTT answer: see whether it accepts this client_cert and the client id %s, and is an MQTT port", address, clientID)
	case isTimeout(err):
		return fmt.Errorf("%s gave no MQTT answer in time: see whether the broker is frozen or overloaded, and for a TLS port write mqtts://", address)
	case !settings.MQTT5():
		return fmt.Errorf("%s gave no MQTT answer: for a TLS port write mqtts://, for WebSocket ws://, and otherwise see the broker's log", address)
	}
	return fmt.Errorf(`%s gave no MQTT answer: for a TLS port write mqtts://, for WebSocket ws://, and for a broker without MQTT 5 set mqtt_ver = "v4"`, address)
}

func refusedCause(settings config.Bridge, clientID string, refused wire.Refused) error {
	switch refused.Code {
	case 0x01, 0x84:
		other := "v5"
		if settings.MQTT5() {
			other = "v4"
		}
		return fmt.Errorf("the broker does not speak this protocol version: set mqtt_ver = %q", other)
	case 0x02, 0x85:
		advice := "set a client_id_prefix that it accepts"
		if settings.SingleConnection {
			advice = "set a client_id that it accepts or, if it is a Mosquitto with max_keepalive, a keepalive within that"
		}
		return fmt.Errorf("%w %s: %s", errIDRejected, clientID, advice)
	case 0x04, 0x86:
		return errors.New("wrong username or password: correct them on the bridge")
	case 0x05, 0x87:
		if !settings.Username.Set() {
			return errors.New("not authorised without a login: set username and password on the bridge")
		}
		return errors.New("not authorised: the username or password is wrong, or the broker bars this user or client id")
	case 0x03:
		return fmt.Errorf("%w: %s", refused, remedies[0x88])
	case 0x90, 0x99, 0x9A, 0x9B:
		return fmt.Errorf("%w: it does not take the last_will, so correct its topic, or lower its qos and leave out retain", refused)
	}
	return fmt.Errorf("%w: %s", refused, remedy(refused.Code))
}

// remedies goes with the codes of MQTT 5 for a connection that is refused or ended.
var remedies = map[byte]string{
	0x87: "it no longer authorises this user, so see its ACL",
	0x88: "it is not in service, so wait, or see its log",
	0x89: "it is busy, so wait, or give it more room",
	0x8A: "it has banned this client, so lift the ban there",
	0x8B: "it is shutting down, so wait for its return",
	0x8C: "it wants a kind of login that Sluice lacks, so allow a password or a certificate",
	0x8D: "it has missed our pings, so raise keepalive if the link or this host stalls",
	0x95: "a packet was too large for it, so raise its limit on packet size",
	0x96: "the rate of messages is too high for it, so raise that limit",
	0x97: "a quota is used up, so raise its limits on connections and sessions, or lower concurrent_client_limit",
	0x98: "an administrator has disconnected it",
	0x9C: "it says to use another server, so correct the bridge's server",
	0x9D: "it has moved, so correct the bridge's server",
	0x9F: "connections come too fast for it, so raise that limit, or lower concurrent_client_limit",
	0xA0: "it limits how long a connection lasts",
}

func remedy(code byte) string { return cmp.Or(remedies[code], "see its log") }

// lossCause explains the end of a connection that was up.
func lossCause(clientID string, single bool, err error) error {
	var dismissed wire.Dismissed
	switch {
	case err == nil:
		return nil
	case errors.As(err, &dismissed) && dismissed.Code == 0x8E:
		return fmt.Errorf("%w %s: %s", ErrTakenOver, clientID, takeoverAdvice(single))
	case errors.As(err, &dismissed):
		return fmt.Errorf("%w: %s", err, remedy(dismissed.Code))
	case errors.Is(err, wire.ErrSilent):
		return fmt.Errorf("%w for longer than the keepalive allows: check the network and the broker", err)
	case isHangUp(err):
		return hungUp{err}
	}
	return err
}

type hungUp struct{ error }

func (hungUp) Error() string { return "the broker closed the connection: see its log" }
