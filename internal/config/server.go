package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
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
	transports = map[string]string{"mqtt": TCP, "tcp": TCP, "mqtts": TLS, "tls": TLS, "ssl": TLS, "ws": WebSocket, "wss": WebSocketTLS}
	// printedForms turns what ss, netstat, lsof, ip and docker print into the host and port of a URL, in this order.
	printedForms = []struct {
		form *regexp.Regexp
		as   string
	}{
		{regexp.MustCompile(`(?i)->\d+/tcp(,.*)?$| \(listen\)$`), ""},                    // 0.0.0.0:1883->1883/tcp
		{regexp.MustCompile(`:mqtt$`), ":1883"},                                          // a service's name
		{regexp.MustCompile(`:(secure-mqtt|mqtts)$`), ":8883"},                           // likewise
		{regexp.MustCompile(`^(\*|\d+(?:\.\d+){3})\.(\d+)$`), "$1:$2"},                   // 127.0.0.1.1883, as on BSD
		{regexp.MustCompile(`^(?:\*(:|$)|(:)(\d+$))`), "localhost$1$2$3"},                // *:1883 and :1883
		{regexp.MustCompile(`^(\d+(?:\.\d+){3})(?:%[\w.-]+|/\d\d?$)`), "$1"},             // 10.0.0.5%eth0:1883 and 10.0.0.5/24
		{regexp.MustCompile(`^(::1?):(\d+)$`), "[$1]:$2"},                                // :::1883 and ::1:1883
		{regexp.MustCompile(`^([[:xdigit:]]*:[[:xdigit:]]*:[\w:.%-]*)(/\d+)?$`), "[$1]"}, // fd00::5/64
		{regexp.MustCompile(`^\[(.*)\](%[\w.-]+)`), "[$1$2]"},                            // [fe80::1]%eth0:1883
		{regexp.MustCompile(`^(\[[^%\]]*)%(?:25\B)?`), "$1%25"},                          // a URL escapes the zone
	}
	defaultPorts = map[string]string{TCP: "1883", TLS: "8883", WebSocket: "80", WebSocketTLS: "443"}
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Server) UnmarshalText(data []byte) error {
	written := strings.TrimSpace(string(data))
	if strings.Contains(written, "@") {
		return errors.New("it must not hold a login: set username and password instead")
	}
	scheme, rest, found := strings.Cut(written, "://")
	if !found {
		scheme, rest = TCP, written
	}
	path := ""
	if slash := strings.IndexAny(rest, "/?"); slash >= 0 && strings.HasPrefix(strings.ToLower(scheme), WebSocket) {
		rest, path = rest[:slash], rest[slash:]
	}
	parsed, err := url.Parse(scheme + "://" + asInURL(rest) + path)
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

func asInURL(address string) string {
	for _, printed := range printedForms {
		address = printed.form.ReplaceAllString(address, printed.as)
	}
	return address
}

// String leaves out the path, whose query may hold a token.
func (s Server) String() string { return s.Transport + "://" + s.Address }

// Encrypted reports whether the transport uses TLS.
func (s Server) Encrypted() bool { return s.Transport == TLS || s.Transport == WebSocketTLS }
