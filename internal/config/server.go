package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// The ways to reach a broker.
const (
	TCP          = "mqtt"
	TLS          = "mqtts"
	WebSocket    = "ws"
	WebSocketTLS = "wss"
)

// Server is a broker's address.
type Server struct {
	Transport string
	Address   string // host and port
	Path      string // of a WebSocket
}

var (
	transports   = map[string]string{"mqtt": TCP, "tcp": TCP, "mqtts": TLS, "tls": TLS, "ssl": TLS, "ws": WebSocket, "wss": WebSocketTLS}
	defaultPorts = map[string]string{TCP: "1883", TLS: "8883", WebSocket: "80", WebSocketTLS: "443"}
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Server) UnmarshalText(data []byte) error {
	written := strings.TrimSpace(string(data))
	if strings.Contains(written, "@") {
		return errors.New("it must not hold a login: set username and password instead")
	}
	if !strings.Contains(written, "://") {
		written = "mqtt://" + written
	}
	parsed, err := url.Parse(written)
	if err != nil || parsed.Hostname() == "" || transports[parsed.Scheme] == "" {
		shown, _, _ := strings.Cut(string(data), "?") // the query may hold a token
		return fmt.Errorf("%q is not a broker's address: write HOST:PORT, after mqtt://, mqtts://, ws:// or wss:// if you like", shown)
	}
	*s = Server{Transport: transports[parsed.Scheme]}
	port := parsed.Port()
	if port == "" {
		port = defaultPorts[s.Transport]
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return fmt.Errorf("%s is not a port: use one from 1 to 65535", port)
	}
	s.Address = net.JoinHostPort(parsed.Hostname(), port)
	if s.Transport == WebSocket || s.Transport == WebSocketTLS {
		parsed.Path = cmp.Or(parsed.Path, "/mqtt")
		s.Path = parsed.RequestURI()
	}
	return nil
}

// String leaves out the path, whose query may hold a token.
func (s Server) String() string { return s.Transport + "://" + s.Address }

// Encrypted reports whether the transport uses TLS.
func (s Server) Encrypted() bool { return s.Transport == TLS || s.Transport == WebSocketTLS }
