// Package ros2 turns MQTT payloads into the samples and tokens of a ROS 2 node under rmw_zenoh.
package ros2

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/text"
)

// ErrNotROS means that a key is not one on which rmw_zenoh carries data.
var ErrNotROS = errors.New("not an rmw_zenoh data key")

const (
	humbleHash = "TypeHashNotSupported"
	ddsInfix   = "::msg::dds_::"
)

var distros = []string{"humble", "jazzy", "kilted", "lyrical", "rolling"}

// Options is the [ros2] section of the configuration.
type Options struct {
	DomainID int
	Distro   string // "" is jazzy
	MsgPaths []string
}

// Catalog knows the message types. It is safe for concurrent use.
type Catalog struct {
	domain  string
	library msg.Library
	decoded sync.Map // "type/hash" of a key to its *msg.Type; only matches, so no larger than the library
}

// NewCatalog checks the options. It reads no definition until a row or a sample needs it.
func NewCatalog(options Options) (*Catalog, error) {
	distro := cmp.Or(strings.ToLower(strings.TrimSpace(options.Distro)), "jazzy")
	if !slices.Contains(distros, distro) {
		return nil, fmt.Errorf("unknown distro %q; %s", options.Distro, text.Suggest(distro, distros))
	}
	if options.DomainID < 0 {
		return nil, fmt.Errorf("domain_id %d is negative; use the ROS_DOMAIN_ID of your nodes", options.DomainID)
	}
	c := &Catalog{domain: strconv.Itoa(options.DomainID), library: msg.Library{Humble: distro == "humble"}}
	for _, path := range options.MsgPaths {
		folder, err := filepath.Abs(path)
		if err != nil {
			return nil, fmt.Errorf("msg_paths: %w", err)
		}
		if info, err := os.Stat(folder); err != nil {
			return nil, fmt.Errorf("msg_paths: %w", err)
		} else if !info.IsDir() {
			return nil, fmt.Errorf("msg_paths: %s is a file; name the folder that holds PACKAGE/msg/NAME.msg", folder)
		}
		c.library.Paths = append(c.library.Paths, folder)
	}
	return c, nil
}

// Types lists the built-in and custom types, sorted.
func (c *Catalog) Types() []string { return c.library.Names() }

// wireType is how keys and tokens end: the type's DDS name, and its hash.
func wireType(t *msg.Type, library msg.Library) string {
	name := strings.Replace(t.Name, "/msg/", ddsInfix, 1) + "_/"
	if library.Humble {
		return name + humbleHash
	}
	return name + t.Hash()
}

// Decoded is a ROS sample in readable form.
type Decoded struct {
	Topic, Type string
	Message     json.RawMessage // fields in declaration order; NaN and infinities as strings
}

// Decode reads a sample of any domain and distribution. If only the message cannot be read,
// Topic and Type are set beside the error.
func (c *Catalog) Decode(key string, payload []byte) (Decoded, error) {
	chunks := strings.Split(key, "/")
	if len(chunks) < 4 {
		return Decoded{}, ErrNotROS
	}
	ddsName, hash := chunks[len(chunks)-2], chunks[len(chunks)-1]
	name, isType := msg.FullName(strings.Replace(strings.TrimSuffix(ddsName, "_"), ddsInfix, "/", 1))
	_, domainErr := strconv.ParseUint(chunks[0], 10, 64)
	if domainErr != nil || !isType || hash != humbleHash && !strings.HasPrefix(hash, "RIHS01_") {
		return Decoded{}, ErrNotROS
	}
	decoded := Decoded{Topic: "/" + strings.Join(chunks[1:len(chunks)-2], "/"), Type: name}
	t, err := c.typeOnWire(name, ddsName+"/"+hash)
	if err != nil {
		return decoded, err
	}
	decoded.Message, err = cdr.Decode(t, payload)
	return decoded, err
}

func (c *Catalog) typeOnWire(name, wire string) (*msg.Type, error) {
	if known, ok := c.decoded.Load(wire); ok {
		return known.(*msg.Type), nil
	}
	library := c.library
	library.Humble = strings.HasSuffix(wire, humbleHash)
	t, err := library.Resolve(name)
	if err != nil {
		return nil, err
	}
	if wireType(t, library) != wire {
		return nil, fmt.Errorf("the sender's %s has another hash than the one known here; put its .msg file under [ros2] msg_paths", name)
	}
	c.decoded.Store(wire, t)
	return t, nil
}
