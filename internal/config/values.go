package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"

	"github.com/sluice-bridge/sluice/internal/text"
)

// Text is a string whose spaces count. Other strings are trimmed.
type Text string

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(data []byte) error {
	*t = Text(data)
	return nil
}

// Word is one of a few choices, in any letter case.
type Word string

// UnmarshalText implements encoding.TextUnmarshaler.
func (w *Word) UnmarshalText(data []byte) error {
	*w = Word(squeeze(data))
	return nil
}

func squeeze(data []byte) string { return strings.ToLower(strings.TrimSpace(string(data))) }

// Duration is written as "500ms", "20s", "5m" or "1d".
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(data []byte) error {
	parsed, err := str2duration.ParseDuration(strings.ReplaceAll(squeeze(data), " ", ""))
	if err != nil || parsed < 0 {
		return fmt.Errorf(`%q is not a duration: give a number with its unit, such as "500ms", "20s" or "5m"`, data)
	}
	*d = Duration(parsed)
	return nil
}

// Std is the duration as the standard library takes it.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// Size is a number of bytes, written as 4096, "1M" or "16 MiB". K, M and G count in 1024s, as in rmqtt.
type Size int64

var decimalUnit = regexp.MustCompile(`([kmgt])b?$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(data []byte) error {
	parsed, err := humanize.ParseBytes(decimalUnit.ReplaceAllString(squeeze(data), "${1}ib"))
	if err != nil || parsed > 1<<50 || strings.Contains(string(data), ",") {
		return fmt.Errorf(`%q is not a size: write it as 4096, "1.5M" or "16MiB"`, data)
	}
	*s = Size(parsed)
	return nil
}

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

// Secret is a value that is given in place, or by the key's _file form. It never prints.
type Secret struct {
	value *string // a pointer, so that not even %#v shows it
	file  string
}

// NewSecret returns a secret that is given in place.
func NewSecret(value string) Secret {
	if value == "" {
		return Secret{}
	}
	return Secret{value: &value}
}

var variable = regexp.MustCompile(`\$\{ENV:(\w+)\}`)

// UnmarshalText replaces ${ENV:NAME} with that variable, as rmqtt does.
func (s *Secret) UnmarshalText(data []byte) (err error) {
	*s = NewSecret(variable.ReplaceAllStringFunc(string(data), func(reference string) string {
		name := variable.FindStringSubmatch(reference)[1]
		value, set := os.LookupEnv(name)
		if !set {
			err = fmt.Errorf("it refers to the variable %s, which is not set", name)
		}
		return value
	}))
	return err
}

// Set reports whether the secret was given.
func (s Secret) Set() bool { return s != Secret{} }

// Read returns the value, from the file as it is now. Spaces and line breaks around it there are not part of it.
func (s Secret) Read() (string, error) {
	if s.value != nil {
		return *s.value, nil
	}
	if s.file == "" {
		return "", nil
	}
	data, err := text.ReadFile(s.file, 64<<10)
	value := strings.TrimSpace(string(data))
	if err == nil && value == "" {
		err = fmt.Errorf("%s is empty: write the secret into it", s.file)
	}
	return value, err
}

func (Secret) String() string { return "(secret)" }
