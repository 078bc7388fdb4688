package bridge

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"syscall"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/config"
)

// ErrTakenOver means that another client connected with our id.
var ErrTakenOver = errors.New("another client took our id")

const takeoverAdvice = "give each Sluice process its own node_id"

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
		0x97: "a quota is used up, so raise its limit on subscriptions or use fewer rows",
		0x9E: "it has no shared subscriptions, so set shared = false on the bridge",
		0xA2: "it has no wildcard subscriptions, so use exact topics",
	}[code]
	if !known {
		why = fmt.Sprintf("it answered with code 0x%02X, so see its log", code)
	}
	return &Refusal{filter, why}
}

// webSocketError hides the address, whose query may hold a token.
type webSocketError struct{ cause error }

func (e webSocketError) Error() string {
	if inner := (*url.Error)(nil); errors.As(e.cause, &inner) {
		return inner.Err.Error()
	}
	return e.cause.Error()
}

func (e webSocketError) Unwrap() error { return e.cause }

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func isTimeout(err error) bool {
	var network net.Error
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &network) && network.Timeout()
}

// dialCause words a failure to open the byte stream.
func dialCause(settings config.Bridge, err error) error {
	var (
		lookup   *net.DNSError
		distrust *tls.CertificateVerificationError
		notTLS   tls.RecordHeaderError
	)
	address := settings.Server.Address
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing is listening on %s: start the broker, or correct the bridge's server", address)
	case errors.As(err, &lookup):
		return fmt.Errorf("the name %s does not resolve: correct the bridge's server", lookup.Name)
	case errors.As(err, &distrust):
		return fmt.Errorf("the certificate of %s is not trusted (%w): set root_cert to its CA, and use a host name that it lists", address, distrust.Err)
	case errors.As(err, &notTLS), isHangUp(err) && settings.Server.Encrypted():
		return fmt.Errorf("%s does not speak TLS: use the broker's TLS port, or an address without TLS", address)
	case isTimeout(err):
		return fmt.Errorf("%s does not answer: check the address, and any firewall on the way", address)
	case errors.As(err, new(webSocketError)):
		return fmt.Errorf("%s took no WebSocket (%w): check that it is the broker's WebSocket port, and the path", address, err)
	}
	return fmt.Errorf("cannot connect to %s: %w", address, err)
}

// connectCause words a failure between CONNECT and CONNACK.
func connectCause(settings config.Bridge, clientID string, err error) error {
	var (
		refused wire.Refused
		remote  *net.OpError
	)
	address := settings.Server.Address
	switch {
	case errors.As(err, &refused):
		return refusedCause(settings, clientID, refused)
	case errors.As(err, &remote) && remote.Op == "remote error":
		return fmt.Errorf("%s turned down our TLS (%w): set client_cert and client_key to a certificate that it trusts", address, remote.Err)
	case !isHangUp(err) && !isTimeout(err) && !errors.Is(err, wire.ErrNotMQTT):
		return fmt.Errorf("cannot connect to %s: %w", address, err)
	case settings.Server.Encrypted():
		return fmt.Errorf("%s gave no MQTT answer: it may want a client_cert, or be no MQTT port", address)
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
		return fmt.Errorf("the broker rejected the client id %s: set a client_id_prefix that it accepts", clientID)
	case 0x04, 0x86:
		return errors.New("wrong username or password: correct them on the bridge")
	case 0x05, 0x87:
		if !settings.Username.Set() {
			return errors.New("not authorised without a login: set username and password on the bridge")
		}
		return errors.New("not authorised: the username or password is wrong, or the broker bars this user or client id")
	case 0x03, 0x88, 0x89, 0x97, 0x9F:
		return fmt.Errorf("%w: it is busy or at a limit, so wait or raise its limits", refused)
	}
	return fmt.Errorf("%w: see its log", refused)
}

// lossCause words the end of a connection that was up.
func lossCause(clientID string, err error) error {
	var dismissed wire.Dismissed
	switch {
	case err == nil:
		return nil
	case errors.As(err, &dismissed) && dismissed.Code == 0x8E:
		return fmt.Errorf("%w %s: %s", ErrTakenOver, clientID, takeoverAdvice)
	case errors.As(err, &dismissed):
		return fmt.Errorf("%w: see its log", err)
	case errors.Is(err, wire.ErrSilent):
		return fmt.Errorf("%w for longer than the keepalive allows: check the network and the broker", err)
	case isHangUp(err):
		return hungUp{err}
	}
	return err
}

type hungUp struct{ error }

func (hungUp) Error() string { return "the broker closed the connection: see its log" }
